"""The `jax` extra alone, through the commands: `make jax`."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from gradrail import GradrailError
from tests.support.cluster import trainers
from tests.support.jobs import JOBS, write_job
from tests.support.specs import ENDLESS, tiny, untimed

GANG = """
import tempfile
from tests.support.cluster import Cluster
from tests.support.specs import tiny_classifier

with Cluster(tempfile.mkdtemp(dir=".")) as cluster:
    client = cluster.start_server()
    cluster.start_worker(), cluster.start_worker()
    print(client.wait(client.submit(tiny_classifier(model="mlp", resources={"hosts": 2}))).state)
"""


def test_a_worker_trains_recovers_samples_and_explains_with_no_tensorflow(cluster, tmp_path):
    assert not find_spec("tensorflow")
    client = cluster.start_server()
    worker = cluster.start_worker(GRADRAIL_ENGINE=None)
    spec = tiny(steps=ENDLESS, checkpoints={"every": 50, "keep": 100}, eval={"every": 10**6})
    job = client.submit(spec)
    first = cluster.reach(job, 120).step
    trainers(worker)[0].kill()
    cluster.reach(job, first + 100, attempt=2)
    job = client.wait(client.cancel(job))
    calm = client.wait(client.submit(spec | {"steps": first + 1}))
    assert (job.engine, calm.state) == ("jax", "succeeded")
    assert untimed(client.metrics(job))[:first] == untimed(client.metrics(calm))[:first]

    there, here = (client.sample(calm, 5, seed=1, on=place) for place in ("worker", "local"))
    assert there.shape == (5, 8, 8, 1)
    np.testing.assert_allclose(there, here, atol=1e-3)
    assert "not exact" not in client.explain(calm, 60).message
    with pytest.raises(GradrailError, match="written by TensorFlow"):
        client.export_model(calm, tmp_path / "model.onnx", "onnx")


@pytest.mark.parametrize(
    ("name", "options"), [("tabular", []), ("transformer", ["--set", "resources.sharding=full"])]
)
def test_check_passes(cluster, name, options):
    done = cluster.command("check", write_job(cluster.folder, JOBS[name]), "--json", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    rehearsal = json.loads(done.stdout)["rehearsal"]
    assert (rehearsal["resumes_exactly"], rehearsal["stages"][-1]) == (True, "sampled")


def test_a_gang_asks_no_metadata_server(traced, pytestconfig):
    program = f"import sys; sys.path.append({str(pytestconfig.rootpath)!r})\n{GANG}"
    done, strays = traced(sys.executable, "-c", program)
    assert (done.stdout.strip(), strays) == ("succeeded", set()), done.stderr
