"""Compiles a job's step with the TPU's own compiler, on a machine that has no TPU.

TensorFlow lowers one replica's step to StableHLO. JAX is only the way to libtpu, which can compile
for a topology that it is told about.
"""

import math
import os
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from gradrail._checks import CheckOrder, Compilation
from gradrail._chips import Topology
from gradrail.errors import GradrailError

from ..step.step import Step, Target
from .subject import Subject

_BOOLEANS = re.compile(r'dense<"0x(?P<hex>\w+)"> : tensor<(?P<shape>[\dx]+)xi1>')
_SIZE = r"([\d.]+)([BKMGT])"
# The two ways in which libtpu's releases say what a program needs and what a core has.
_SHORTAGE = re.compile(
    rf"Used {_SIZE} of {_SIZE} hbm|\({_SIZE}\) exceeds available HBM \({_SIZE}\)"
)


def compile_for_tpu(order: CheckOrder) -> Compilation:
    assert order.topology
    return compile_on(_cores_of(Topology.parse(order.topology)), order)


def compile_on(cores: Sequence[Any], order: CheckOrder) -> Compilation:
    """`cores` are JAX's devices, of any kind."""
    import jax

    assert order.topology
    subject, capacity = Subject(order), Topology.parse(order.topology).chip.core_bytes
    replicas = order.replicas or min(len(cores), subject.spec.batch_size)
    if replicas > len(cores):
        raise GradrailError(
            f"The job asks for {replicas} replicas, and {order.topology} has {len(cores)} cores."
        )
    began = time.perf_counter()
    needed: int | None
    try:
        needed = _compile(lower(subject, replicas), cores[:replicas])
        fits = needed <= capacity
    except jax.errors.JaxRuntimeError as error:
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        (needed, capacity), fits = shortage(str(error)) or (None, capacity), False
    return Compilation(
        topology=order.topology,
        device=cores[0].device_kind,
        replicas=replicas,
        seconds=time.perf_counter() - began,
        device_bytes=needed,
        capacity_bytes=capacity,
        fits=fits,
    )


def shortage(message: str) -> tuple[int, int] | None:
    """The bytes needed and the bytes that there are, if the compiler's refusal gives them."""
    if not (found := _SHORTAGE.search(message)):
        return None
    sizes = re.findall(_SIZE, found[0])
    needed, capacity = (int(float(size) * 1024 ** "BKMGT".index(unit)) for size, unit in sizes)
    return needed, capacity


def lower(subject: Subject, replicas: int) -> str:
    """One replica's whole step, with its all-reduces, as StableHLO."""

    def all_reduce(share: tf.Tensor) -> tf.Tensor:
        return gen_xla_ops.xla_all_reduce(share, [list(range(replicas))], "Add", "CrossReplica")

    target = Target(replicas, on_cpu=False, jit=False, all_reduce=all_reduce)
    step = Step(subject.task, subject.spec, subject.rows, target)
    # Only shapes are needed, and a batch too large for the chip may be too large for this machine.
    batches, key, controls = tf.nest.map_structure(lambda rows: rows[0], subject.feed(1, rows=1))
    whole = {
        name: tf.TensorSpec([len(rows), subject.rows, *rows.shape[2:]], rows.dtype)
        for name, rows in batches.items()
    }
    sharding = tf.function(partial(step.shard, replica=0), autograph=False)
    shard = sharding.get_concrete_function(whole).structured_outputs
    arguments = step.initial_state(), shard, key, controls
    signature = [tf.TensorSpec(t.shape, t.dtype) for t in tf.nest.flatten(arguments)]

    def flat_step(*tensors: tf.Tensor) -> Any:
        return step(*tf.nest.pack_sequence_as(arguments, tensors))

    function = tf.function(flat_step, jit_compile=True, autograph=False)
    text: str = function.experimental_get_compiler_ir(*signature)(stage="stablehlo")
    # StableHLO has no copy. A conversion to the same type is written alike, and is optimised away.
    return _BOOLEANS.sub(_a_byte_each, re.sub(r"\bmhlo\.copy\b", "stablehlo.convert", text))


def _a_byte_each(constant: re.Match[str]) -> str:
    """TensorFlow 2.20's MLIR packs booleans eight to a byte, and JAX's reads one from each."""
    content = np.frombuffer(bytes.fromhex(constant["hex"]), np.uint8)
    if len(content) < (count := math.prod(map(int, constant["shape"].split("x")))):
        content = np.unpackbits(content, count=count, bitorder="little")
    return f'dense<"0x{content.tobytes().hex()}"> : tensor<{constant["shape"]}xi1>'


def _cores_of(topology: Topology) -> list[Any]:
    """libtpu is told all that it would ask a metadata server for."""
    os.environ.pop("TPU_LOAD_LIBRARY", None)
    os.environ.update(
        JAX_PLATFORMS="cpu",
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE=topology.chip.accelerator_type(topology.chips),
        TPU_WORKER_HOSTNAMES="localhost",
    )
    import jax
    from jax.experimental import topologies

    try:
        return list(topologies.get_topology_desc(topology.name, "tpu").devices)
    except jax.errors.JaxRuntimeError as error:
        raise GradrailError(f"libtpu does not know {topology.name}: {error}") from None


def _compile(text: str, cores: Sequence[Any]) -> int:
    """The bytes that the program needs on each core. The extra pins JAX, whose calls these are."""
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jaxlib.xla_client import DeviceList

    options = compiler.get_compile_options(len(cores), 1, [[core.id] for core in cores])
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(text)
        # For devices that are only described, this compiles and does not load.
        program = compiler.backend_compile_and_load(
            cores[0].client, module, DeviceList(tuple(cores)), options, []
        )
    memory = program.get_compiled_memory_stats()
    parts = ("argument", "output", "temp", "generated_code")
    total = sum(getattr(memory, f"{part}_size_in_bytes") for part in parts)
    return int(total - memory.alias_size_in_bytes)
