"""JAX, set up on the devices of one attempt."""

import resource
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import keras

from gradrail._protocol import Gang, Pod, ProbeResult
from gradrail._spec import Spec
from gradrail._spec.job import Accelerator

from ...core.keras_internals import do_without_tensorflow
from ...core.objective import Objective
from ...core.state import Tensor
from ...errors import InputError
from ..interface import Backend, Servable, StepInputs
from . import devices, initializers, tuning
from .broadcast import Broadcaster
from .engine import JaxEngine
from .program import trace_without_state
from .sharding import Placement

initializers.install()


class JaxBackend(Backend):
    def __init__(
        self,
        accelerator: Accelerator,
        replicas: int,
        gang: Gang | None = None,
        pod: Pod | None = None,
    ) -> None:
        self._accelerator, self._devices = accelerator, devices.connect(accelerator, replicas, gang)
        self._broadcaster = None
        if gang:
            self._broadcaster = Broadcaster(gang, devices.shared_secret(self._devices))

    def configure(self, spec: Spec, example_shape: Sequence[int]) -> None:
        if not spec.custom:  # that import takes seconds
            do_without_tensorflow()
        # Sharded weights need not fit on one device, and a TPU compiles slowly for each new shape.
        if self._accelerator == "tpu" or spec.resources.sharding == "full":
            devices.keep_on_host()
            keras.config.disable_flash_attention()  # its kernels cannot run on the host

    def variants(self, objective: Objective, spec: Spec) -> Sequence[str]:
        is_one_cpu = (self._accelerator, len(self._devices)) == ("cpu", 1)
        return tuning.variants(objective, spec) if is_one_cpu else ()

    def make_engine(
        self, objective: Objective, spec: Spec, batch_rows: int, variant: str | None = None
    ) -> JaxEngine:
        return JaxEngine(objective, spec, Placement(self._devices, spec), batch_rows, variant)

    def keep_thread_on_host(self) -> None:
        """`configure` has done so for all threads."""

    def broadcast(self, content: bytes | None = None) -> bytes:
        assert self._broadcaster
        return self._broadcaster.receive() if content is None else self._broadcaster.send(content)

    def peak_bytes(self) -> int | None:
        if self._accelerator == "cpu":
            return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    @staticmethod
    def split_cpu(replicas: int) -> None:
        devices.split_cpu(replicas)

    @staticmethod
    def compile(function: Callable[..., Any], *, xla: bool = False) -> Callable[..., Any]:
        def without_side_effects(*arguments: Any) -> Any:
            with keras.StatelessScope():  # a random layer would store a traced seed
                return function(*arguments)

        compiled: Callable[..., Any] = jax.jit(without_side_effects)
        return compiled

    @staticmethod
    def tap(tensor: Tensor, watch: Callable[[Tensor], None]) -> Tensor:
        def backward(_: None, upstream: Tensor) -> tuple[Tensor]:
            watch(upstream)
            return (upstream,)

        same = jax.custom_vjp(lambda it: it)
        same.defvjp(lambda it: (same(it), None), backward)
        return same(tensor)

    @staticmethod
    def compile_step(
        objective: Objective, spec: Spec, inputs: StepInputs, batch_rows: int, cores: Sequence[Any]
    ) -> Any:
        traced = trace_without_state(objective, spec, inputs, batch_rows, cores)
        options = tuning.compiler_options(objective, spec, Placement(cores, spec), None)
        return traced.lower().compile(options).memory_analysis()

    @staticmethod
    def export(model: Servable, path: Path) -> None:
        raise InputError(
            "SavedModel and ONNX are written by TensorFlow, which is not installed where the model "
            'runs. In Gradrail\'s folder there, run `pip install ".[cpu]"`.'
        )

    @staticmethod
    def probe(accelerator: Accelerator, pod: Pod | None) -> ProbeResult:
        return devices.probe(accelerator)
