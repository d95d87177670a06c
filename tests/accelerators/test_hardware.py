"""The replica tests through a real worker: `pytest -m tpu tests/accelerators/test_hardware.py`.

A slice is named by the worker's own variables, such as GRADRAIL_TPU_ADDRESS.
"""

import os

import numpy as np
import pytest

from gradrail._spec.documents import merge
from tests.support.cluster import Cluster
from tests.support.jobs import JOBS, write_job
from tests.support.specs import AGREEMENT
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1800)
KINDS = ["cpu", *(pytest.param(kind, marks=getattr(pytest.mark, kind)) for kind in ("gpu", "tpu"))]


@pytest.fixture(scope="module", params=KINDS)
def devices(request, tmp_path_factory):
    slice_ = {name: value for name, value in os.environ.items() if name.startswith("GRADRAIL_TPU_")}
    with Cluster(tmp_path_factory.mktemp(request.param)) as cluster:
        client = cluster.start_server()
        limit = ("--replicas", 3) if request.param == "cpu" else ()
        process = cluster.start_worker(*limit, accelerator=request.param, **slice_)
        eventually(lambda: client.workers() or process.poll() is not None, 300)
        assert client.workers(), process.log.read_text()
        yield client, client.workers()[0]


@pytest.mark.parametrize("name", ["penalty", "weight_clipping", "lstm", "classifier"])
def test_one_replica_and_all_agree_over_ten_clipped_steps(devices, name, tmp_path):
    client, worker = devices
    assert worker.replicas > 1, "one device has no replicas to compare"
    runs = []
    for replicas in (1, min(worker.replicas, AGREEMENT["batch_size"])):
        spec = merge(JOBS[name], {**AGREEMENT, "resources": {"replicas": replicas}})
        job = client.wait(client.submit(write_job(tmp_path, spec)))
        assert job.state == "succeeded", job.reason
        runs.append(client.metrics(job))
    # An accelerator multiplies float32 matrices with fewer bits.
    tolerance = 1e-4 if worker.accelerator == "cpu" else 3e-2
    compared = [name for name in runs[0][0] if name.endswith(("/loss", "/grad_norm", "/clipped"))]
    assert compared
    for metric in compared:
        alone, shared = ([step[metric] for step in run] for run in runs)
        np.testing.assert_allclose(shared, alone, tolerance, tolerance / 100, err_msg=metric)
        assert not metric.endswith("/clipped") or alone == [1.0] * 10
