"""One job on two worker processes, joined over loopback."""

import numpy as np
import pytest

from tests.support import architectures
from tests.support.cluster import ENGINE, is_gone, trainers
from tests.support.programs import assert_isolated
from tests.support.specs import AGREEMENT, ENDLESS, tiny, tiny_classifier, untimed
from tests.support.training import Run
from tests.support.waiting import eventually

PAIR = {"hosts": 2}


@pytest.fixture(autouse=True)
def _jax_is_isolated():
    if ENGINE == "jax":
        assert_isolated()


def test_two_workers_match_one_replica_and_are_cancelled_together(cluster, tmp_path):
    client = cluster.start_server()
    workers = [cluster.start_worker() for _ in range(2)]
    job = client.wait(client.submit(tiny(**AGREEMENT, resources=PAIR)))
    assert (job.state, job.attempt) == ("succeeded", 1)
    assert "Attempt 1: 2 x cpu on 2 hosts, from step 0." in [line.text for line in client.logs(job)]
    alone, shared = Run(tiny(**AGREEMENT), tmp_path / "alone"), client.metrics(job)
    assert alone.column("critic/clipped") == [1.0] * 10
    for name in alone.steps[0].keys() - {"step_ms"}:
        found = [step[name] for step in shared]
        np.testing.assert_allclose(found, alone.column(name), rtol=1e-4, atol=1e-6, err_msg=name)

    job = client.submit(tiny(steps=ENDLESS, resources=PAIR, checkpoints={"every": 10}))
    cluster.reach(job, 30)
    at_work = [trainers(worker)[0] for worker in workers]
    client.cancel(job)
    assert client.wait(job).result.step >= 10
    eventually(lambda: all(map(is_gone, at_work)))
    eventually(lambda: [worker.job for worker in client.workers()] == [None, None])


def test_a_gang_names_a_bad_example_and_trains_on_as_if_it_had_not_looked(cluster, tmp_path):
    points = np.random.default_rng(0).normal(size=(400, 2))
    labels, points[333] = points[:, 0] > 0, [1e9, 1e9]
    labels[333] = False
    np.savez(path := tmp_path / "p.npz", x=points, y=labels)
    client = cluster.start_server()
    for _ in range(2):
        cluster.start_worker()
    spec = tiny_classifier(
        **AGREEMENT | {"steps": 30},
        model={"architecture": "mlp"},
        data={"builtin": None, "path": str(path), "holdout": 0},
        guard={"on_bad_example": "keep"},
    )
    shared, alone = (client.wait(client.submit(spec | more)) for more in ({"resources": PAIR}, {}))
    incidents = [found for found in client.diagnoses(shared) if found.step]
    assert {(it.cause, it.examples[0].index) for it in incidents} == {("data", 333)}
    assert (shared.state, shared.attempt) == ("succeeded", 1)
    found, expected = ([s["model/loss"] for s in client.metrics(job)] for job in (shared, alone))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_gang_runs_uploaded_code_with_batch_normalisation_over_both_hosts(cluster):
    client = cluster.start_server()
    for _ in range(2):
        cluster.start_worker("--allow-code")
    spec = {"task": "classifier", "code": {"path": architectures.__file__}, **AGREEMENT}
    spec |= {"model": {"options": {"kind": "subclassed", "examples": 200}}}
    shared, alone = (client.wait(client.submit(spec | more)) for more in ({"resources": PAIR}, {}))
    assert (shared.state, shared.attempt) == ("succeeded", 1), shared.reason
    for name in ("model/loss", "model/grad_norm", "eval/loss"):
        assert shared.latest[name] == pytest.approx(alone.latest[name], rel=1e-4)


@pytest.mark.skipif(ENGINE != "jax", reason="only JAX shards")
def test_a_sharded_gang_that_loses_either_worker_goes_on_bit_for_bit(cluster, tmp_path):
    client = cluster.start_server()
    workers = {name: cluster.start_worker("--name", name) for name in "ab"}
    spec = tiny_classifier(**AGREEMENT, model={"architecture": "mlp"}, checkpoints={"every": 20})
    sharded = {"resources": PAIR | {"replicas": 4, "sharding": "full"}}
    job = client.submit(spec | sharded | {"steps": ENDLESS})
    for attempt, rank in ((1, 1), (2, 0)):
        now = cluster.reach(job, client.show(job).step + 50, attempt)
        name = next(it.name for it in client.workers() if it.id == now.workers[rank])
        workers[name].kill()
        workers[name + "2"] = cluster.start_worker("--name", name + "2")
    last = cluster.reach(job, now.step + 100, 3).step
    client.wait(client.cancel(job))
    assert client.show(job).attempt == 3
    assert not [it for it in client.alerts(job) if "read its log" in it.message]

    calm = client.wait(client.submit(spec | sharded | {"steps": last}))
    found, expected = (untimed(client.metrics(it))[: last - 50] for it in (job, calm))
    assert (len(found), found) == (last - 50, expected)
    alone = Run(spec, tmp_path / "alone").column("model/loss")
    np.testing.assert_allclose([float(it["model/loss"]) for it in found[:10]], alone, rtol=1e-4)
