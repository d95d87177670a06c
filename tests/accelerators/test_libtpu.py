"""`check --tpu` with the TPU's own compiler: `make tpu-compiler`."""

import json

import pytest

from tests.support.jobs import JOBS, TOO_LARGE, write_job

pytestmark = [pytest.mark.libtpu, pytest.mark.timeout(1800)]


def compiled(cluster, spec):
    done = cluster.command("check", write_job(cluster.folder, spec), "--tpu", "v5e:2x2", "--json")
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("name", JOBS)
def test_the_step_compiles_and_fits(cluster, name):
    status, found = compiled(cluster, JOBS[name])
    assert (status, found["replicas"], found["fits"]) == (0, 4, True)
    assert 0 < found["device_bytes"] < found["capacity_bytes"]


def test_a_job_too_large_for_the_chip_is_reported_as_such(cluster):
    status, found = compiled(cluster, TOO_LARGE)
    assert (status, found["fits"]) == (1, False)
