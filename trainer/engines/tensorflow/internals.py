"""The private parts of TensorFlow and JAX that the engine needs, for lack of a public way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended
from tensorflow.python.ops import gen_math_ops


def xla_all_reduce(tensor: tf.Tensor, replicas: int) -> tf.Tensor:
    """Sums over replicas inside an XLA program, with no strategy and so with no real devices."""
    return gen_xla_ops.xla_all_reduce(tensor, [list(range(replicas))], "Add", "CrossReplica")


@contextmanager
def sums_in_order() -> Iterator[None]:
    """Has the graphs that are traced within it add tensors two at a time, and keeps them so.

    Uncompiled, `AddN` begins with whichever input it may overwrite, which varies from run to run.
    """
    tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
    original = gen_math_ops.add_n

    def add_n(inputs: Sequence[tf.Tensor], name: str | None = None) -> tf.Tensor:
        return reduce(lambda total, term: original([total, term]), inputs)

    gen_math_ops.add_n = add_n
    try:
        yield
    finally:
        gen_math_ops.add_n = original


def call_with_captures(traced: Any, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Calls a concrete function of no arguments, with these in place of what it has captured."""
    return list(traced._call_flat([], tensors))


def use_logical_cpus(count: int) -> None:
    """`MultiWorkerMirroredStrategy` takes one CPU from each host, and has no option for more."""

    def devices(_self: object, _resolver: object, host: str) -> tuple[tuple[str, ...], str]:
        return tuple(f"{host}/device:CPU:{number}" for number in range(count)), "CPU"

    CollectiveAllReduceExtended._initialize_local_devices = devices


def compile_stablehlo(text: str, cores: Sequence[Any]) -> Any:
    """Compiles a program that JAX did not trace. The `tpu-check` extra pins JAX for this."""
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jaxlib.xla_client import DeviceList

    options = compiler.get_compile_options(len(cores), 1, [[core.id] for core in cores])
    with mlir.make_ir_context():
        # For devices that are only described, this compiles and does not load.
        return compiler.backend_compile_and_load(
            cores[0].client, mlir.ir.Module.parse(text), DeviceList(tuple(cores)), options, []
        )
