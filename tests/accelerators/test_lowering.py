"""All of `check --tpu` but libtpu: JAX's CPU devices take the place of the TPU's cores."""

import resource

import jax
import pytest

from gradrail import GradrailError
from gradrail.trainer.check.job import JobUnderCheck
from gradrail.trainer.check.tpu import compile_on
from gradrail.trainer.engines.tensorflow.tpu_compiler import lower
from gradrail.trainer.engines.tpu_topologies import shortage
from tests.support.jobs import JOBS, TOO_LARGE, order_for

jax.config.update("jax_num_cpu_devices", 4)
GIB = 2**30


@pytest.mark.parametrize("name", JOBS)
def test_the_step_lowers_to_stablehlo_that_jax_compiles(name, tmp_path):
    found = compile_on(jax.devices("cpu"), order_for(tmp_path, JOBS[name], topology="v5e:2x2"))
    assert (found.replicas, found.fits, found.capacity_bytes) == (4, True, 16 * GIB)
    assert 0 < found.device_bytes < GIB


def test_each_update_has_one_all_reduce_and_the_penalty_is_in_float32(tmp_path):
    job = JobUnderCheck(order_for(tmp_path, JOBS["bfloat16"]))
    lines = lower(job.task, job.spec, job.inputs(1, rows=1), job.batch_rows, 4).splitlines()

    def having(operation):
        return [line for line in lines if f"stablehlo.{operation}" in line]

    assert len(having("all_reduce")) == 3
    assert {"xbf16>" in line for line in having("convolution")} == {True}
    assert {"bf16" in line for line in having("sqrt")} == {False}
    assert not having("custom_call")
    assert not [line for line in lines if "tensor<?" in line]


def test_a_job_too_large_for_the_chip_is_reported_as_such(tmp_path):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = compile_on(jax.devices("cpu"), order_for(tmp_path, TOO_LARGE, topology="v5e:2x2"))
    assert not found.fits
    assert found.device_bytes > found.capacity_bytes
    assert 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) < 2 * GIB


def test_four_micro_batches_need_less_than_half_the_memory(tmp_path_factory):
    spec = TOO_LARGE | {"batch_size": 4096}
    orders = (
        order_for(tmp_path_factory.mktemp("job"), spec | size, topology="v5e:2x2")
        for size in ({}, {"micro_batch_size": 256})  # each of the four replicas has 1,024 examples
    )
    whole, cut = (compile_on(jax.devices("cpu"), order) for order in orders)
    assert cut.device_bytes < whole.device_bytes / 2


def test_more_replicas_than_cores_are_refused(tmp_path):
    order = order_for(tmp_path, JOBS["classifier"], topology="v5e:2x2", replicas=8)
    with pytest.raises(GradrailError, match="has 4 cores"):
        compile_on(jax.devices("cpu"), order)


@pytest.mark.parametrize(
    ("message", "sizes"),
    [
        ("in memory space hbm. Used 20.50G of 15.75G hbm. Exceeded", (20.5 * GIB, 15.75 * GIB)),
        ("HLO temporaries (1.50T) exceeds available HBM (15.75G)", (1536 * GIB, 15.75 * GIB)),
        ("Used 32.42M of 16.00M vmem.", None),
    ],
)
def test_sizes_are_read_from_the_compilers_refusal(message, sizes):
    assert shortage(message) == sizes
