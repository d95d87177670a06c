"""TensorFlow, set up on the devices of one attempt."""

import resource
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow as tf

from gradrail._protocol import Gang, Pod, ProbeResult
from gradrail._spec import Spec
from gradrail._spec.job import Accelerator

from ...core.objective import Objective
from ..interface import Backend, Servable
from . import devices, exporting, tpu, tpu_compiler, tuning
from .broadcast import Broadcaster
from .engine import TensorFlowEngine


class TensorFlowBackend(Backend):
    def __init__(
        self,
        accelerator: Accelerator,
        replicas: int,
        gang: Gang | None = None,
        pod: Pod | None = None,
    ) -> None:
        self._accelerator, self._is_one_cpu = accelerator, (accelerator, replicas) == ("cpu", 1)
        self._broadcaster = Broadcaster(len(gang.addresses)) if gang else None
        if self._is_one_cpu:  # its strategy comes later, because making one fixes the thread count
            devices.split_cpu(1)
        else:
            self._strategy = devices.make_strategy(accelerator, replicas, gang, pod)

    @cached_property
    def _strategy(self) -> tf.distribute.Strategy:
        return devices.make_strategy("cpu", 1)

    def configure(self, spec: Spec, example_shape: Sequence[int]) -> None:
        if self._is_one_cpu:
            tuning.limit_threads(spec, example_shape)

    def variants(self, objective: Objective, spec: Spec) -> Sequence[str]:
        has_choice = self._is_one_cpu and not spec.privacy and devices.cpu_has_xla()
        is_compiled = tuning.layer_runtime(objective, spec, on_cpu=True, jit=True) == "other"
        return tuning.VARIANTS if has_choice and is_compiled else ()

    def make_engine(
        self, objective: Objective, spec: Spec, batch_rows: int, variant: str | None = None
    ) -> TensorFlowEngine:
        return TensorFlowEngine(objective, spec, self._strategy, batch_rows, variant)

    def keep_thread_on_host(self) -> None:
        if self._accelerator == "tpu":
            tpu.keep_on_host()

    def broadcast(self, content: bytes | None = None) -> bytes:
        assert self._broadcaster
        return self._broadcaster.receive() if content is None else self._broadcaster.send(content)

    def peak_bytes(self) -> int | None:
        if self._accelerator == "cpu":
            return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            device = self._strategy.extended.worker_devices[0]
            return int(tf.config.experimental.get_memory_info(device)["peak"])
        except (ValueError, tf.errors.OpError):  # a remote device, or one that keeps no count
            return None

    @staticmethod
    def split_cpu(replicas: int) -> None:
        devices.split_cpu(replicas)

    @staticmethod
    def compile(function: Callable[..., Any], *, xla: bool = False) -> Callable[..., Any]:
        jit = (xla and devices.cpu_has_xla()) or None
        compiled: Callable[..., Any] = tf.function(function, jit_compile=jit, autograph=False)
        return compiled

    @staticmethod
    def tap(tensor: tf.Tensor, watch: Callable[[tf.Tensor], None]) -> tf.Tensor:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            watch(upstream)
            return upstream

        return tf.custom_gradient(lambda same: (same, backward))(tensor)

    compile_step = staticmethod(tpu_compiler.compile_step)

    @staticmethod
    def export(model: Servable, path: Path) -> None:
        exporting.export(model, path)

    @staticmethod
    def probe(accelerator: Accelerator, pod: Pod | None) -> ProbeResult:
        if accelerator == "tpu":
            return ProbeResult(count=tpu.count_cores(pod))
        return devices.probe(accelerator)
