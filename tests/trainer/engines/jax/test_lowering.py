"""The engine's own step lowers for a TPU and a GPU. Compiling it further needs their libraries."""

import jax
import pytest

from gradrail._spec.documents import merge
from gradrail.trainer.check.job import JobUnderCheck
from gradrail.trainer.check.tpu import compile_on
from gradrail.trainer.engines.jax import program
from gradrail.trainer.engines.jax.sharding import Placement
from gradrail.trainer.engines.jax.tuning import compiler_options
from gradrail.trainer.failures import ending_for
from tests.support.jobs import JOBS, TOO_LARGE, order_for

FULL = {"resources": {"sharding": "full"}}


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=[pytest.mark.long] * (it != "bfloat16")) for it in JOBS]
)
def test_a_sharded_step_lowers_for_accelerators(name, tmp_path, monkeypatch):
    class OnAnAccelerator(Placement):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.on_cpu = False

    monkeypatch.setattr(program, "Placement", OnAnAccelerator)
    job = JobUnderCheck(order_for(tmp_path, merge(JOBS[name], FULL)))
    given = job.task, job.spec, job.inputs(1, rows=1), job.batch_rows, jax.devices()[:4]
    traced = program.trace_without_state(*given)
    for platform in ("tpu", "cuda"):
        lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
        assert "mhlo.num_partitions = 4" in lines[0]
        assert not [it for it in lines if "tensor<?" in it or "callback" in it or "xf64>" in it]
    if name == "bfloat16":
        exact = job.spec.model_copy(update={"deterministic": True})
        options = compiler_options(job.task, exact, OnAnAccelerator(jax.devices(), exact), None)
        assert options
        jax.jit(abs).lower(1.0).compile(options)  # XLA refuses an option that it does not know
        assert {"xbf16>" in it for it in lines if "stablehlo.convolution" in it} == {True}
        assert {"bf16" in it for it in lines if "stablehlo.sqrt" in it} == {False}


@pytest.mark.long
def test_check_says_what_fits_and_sharding_makes_room(tmp_path_factory):
    def compiled(spec):
        order = order_for(tmp_path_factory.mktemp("job"), spec, topology="v5e:2x2")
        return compile_on(jax.devices()[:4], order)

    wide = merge(JOBS["classifier"], {"model": {"architecture": "mlp", "width": 1024, "depth": 6}})
    whole, split, huge = map(compiled, (wide, merge(wide, FULL), TOO_LARGE))
    assert (whole.fits, whole.replicas, huge.fits) == (True, 4, False)
    assert split.device_bytes < whole.device_bytes / 2


def test_running_out_of_memory_is_reported_with_the_size(tmp_path):
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        jax.numpy.ones((2**24, 2**24)).block_until_ready()
    ending = ending_for(raised.value, tmp_path)
    assert (ending.outcome, ending.needed_bytes) == ("out_of_memory", 2**50)
