"""A real worker trains a finished job on."""

import json

import numpy as np
import pytest

from tests.support.specs import tiny, tiny_classifier, untimed
from tests.support.training import read_arrays


def test_500_steps_extended_by_500_are_1000_steps_bit_for_bit(cluster, tmp_path):
    client, _ = cluster.start_server(), cluster.start_worker()
    optimizer = {"schedule": {"name": "constant", "warmup_steps": 50}}
    whole, half = (client.submit(tiny(steps=n, optimizer=optimizer)) for n in (1000, 500))
    client.wait(half)
    done = cluster.command("extend", half.id, "--steps", 500, "--json")
    extended = client.wait(json.loads(done.stdout)["id"])
    assert (extended.state, extended.result.step) == ("succeeded", 1000)
    assert untimed(client.metrics(extended)) == untimed(client.metrics(whole))
    [ours], [theirs] = (
        client.download(job, tmp_path / job.id, names=["state.safetensors"])
        for job in (extended, whole)
    )
    np.testing.assert_equal(read_arrays(ours.read_bytes()), read_arrays(theirs.read_bytes()))


@pytest.mark.long
def test_a_private_extension_spends_the_rest_of_a_raised_budget(cluster):
    client, _ = cluster.start_server(), cluster.start_worker()
    parent = client.wait(client.submit(tiny_classifier(privacy={"epsilon": 1}, model="mlp")))
    job = client.wait(client.extend(parent, 30, {"privacy.epsilon": 2}))
    spent = [step["privacy/epsilon"] for step in client.metrics(job)]
    assert (job.reason_code, len(spent), spent == sorted(spent)) == ("completed", 50, True)
    assert [spent[19], spent[-1]] == pytest.approx([1, 2], rel=0.01)
