"""Compiles a job's step with the TPU's own compiler, on a machine that has no TPU.

TensorFlow lowers one replica's step to StableHLO. JAX is only the way to libtpu, which can compile
for a topology that it is told about.
"""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import nest

from gradrail._spec import Spec

from ...core.objective import Objective
from ..interface import StepInputs
from .internals import compile_stablehlo, xla_all_reduce
from .step import CompileTarget, ReplicaStep

_BOOLEANS = re.compile(r'dense<"0x(?P<hex>\w+)"> : tensor<(?P<shape>[\dx]+)xi1>')


def compile_step(
    objective: Objective, spec: Spec, inputs: StepInputs, batch_rows: int, cores: Sequence[Any]
) -> Any:
    program = lower(objective, spec, inputs, batch_rows, len(cores))
    return compile_stablehlo(program, cores).get_compiled_memory_stats()


def lower(
    objective: Objective, spec: Spec, inputs: StepInputs, batch_rows: int, replicas: int
) -> str:
    """Returns one replica's whole step, with its all-reduces, as StableHLO.

    `inputs` only give types and shapes, and their batches may have fewer rows than `batch_rows`.
    """
    all_reduce = partial(xla_all_reduce, replicas=replicas)
    step = ReplicaStep(
        objective, spec, batch_rows, CompileTarget(replicas, False, False, all_reduce)
    )
    shapes = nest.map_structure(lambda rows: tf.TensorSpec(rows.shape[1:], rows.dtype), inputs)
    for name, rows in shapes.batches.items():
        shapes.batches[name] = tf.TensorSpec(
            [rows.shape[0], batch_rows, *rows.shape[2:]], rows.dtype
        )
    sharding = tf.function(partial(step.shard, replica=0), autograph=False)
    shard = sharding.get_concrete_function(shapes).structured_outputs
    arguments = step.initial_state(), step.frozen_weights(), shard
    signature = [tf.TensorSpec(t.shape, t.dtype) for t in nest.flatten(arguments)]

    def flat_step(*tensors: tf.Tensor) -> Any:
        return step(*nest.pack_sequence_as(arguments, tensors))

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
