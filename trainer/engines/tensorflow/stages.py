"""Runs a function that sums over the replicas midway, as batch normalisation does.

`tf.distribute` cannot all-reduce inside a compiled function. So the function is traced with a
marker for each sum, and its graph is cut at the markers into stages. Each stage is compiled by
itself, once for all replicas, and the all-reduces run between them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import nest

from ...core.packing import join
from ...errors import InputError
from .control_flow import TracedOnce, split_like

_MARKER = "gradrail_sum_over_replicas"


@tf.custom_gradient  # type: ignore[untyped-decorator]
def sum_over_replicas(tensor: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
    """Only for use inside a `Staged` function. Its gradient is such a sum too."""
    return tf.identity(tensor, name=_MARKER), sum_over_replicas


class _Stage(NamedTuple):
    run: TracedOnce
    inputs: list[str]
    outputs: list[str]
    """Names of tensors in the whole function's graph."""
    summed: list[str]
    """The outputs that are summed over the replicas before the next stage."""


class Staged:
    def __init__(
        self,
        function: Callable[..., Any],
        all_reduce: Callable[[tf.Tensor], tf.Tensor],
        jit: bool,
    ) -> None:
        self._whole, self._all_reduce, self._jit = TracedOnce(function, jit), all_reduce, jit
        self._stages: list[_Stage] | None = None

    def __call__(self, *arguments: Any) -> Any:
        whole = self._whole.trace(*arguments)
        if self._stages is None:
            self._stages = _cut(whole.graph, self._jit)
        given = [*nest.flatten(arguments), *whole.captured_inputs]
        values = {tensor.name: value for tensor, value in zip(whole.inputs, given, strict=True)}
        for stage in self._stages:
            found = stage.run(*(values[name] for name in stage.inputs))
            values |= zip(stage.outputs, found, strict=True)
            if parts := [values[name] for name in stage.summed]:
                sums = split_like(parts, self._all_reduce(join(parts)))
                values |= zip(stage.summed, sums, strict=True)
        outputs = [values[tensor.name] for tensor in whole.outputs]
        return nest.pack_sequence_as(whole.structured_outputs, outputs)


def _cut(graph: tf.Graph, jit: bool) -> list[_Stage]:
    definition = graph.as_graph_def()
    if any(_MARKER in node.name for it in definition.library.function for node in it.node_def):
        raise InputError(
            "Batch normalisation inside a loop or a condition cannot be shared by replicas. Use "
            "`LayerNormalization` there, or `resources: {replicas: 1}`."
        )
    stage_of = _stage_numbers(graph)
    # What each stage must give. Later stages add to it, so they are made first.
    wanted: list[dict[str, tf.Tensor]] = [{} for _ in range(max(stage_of.values()) + 1)]
    for tensor in graph.outputs:
        wanted[max(stage_of[tensor.op], 0)][tensor.name] = tensor
    stages = []
    for number, outputs in reversed([*enumerate(wanted)]):
        operations, inputs = _needed_for(outputs.values(), number, stage_of)
        for tensor in inputs.values():
            if tensor.op.type != "Placeholder":
                wanted[max(stage_of[tensor.op], 0)][tensor.name] = tensor
        part = _graph_of(operations, inputs.values(), definition)
        run = TracedOnce(partial(_run_graph, part, [*outputs.values()]), jit)
        summed = [name for name, tensor in outputs.items() if _is_marker(tensor.op)]
        stages += [_Stage(run, [*inputs], [*outputs], summed)] * bool(outputs)
    return stages[::-1]


def _stage_numbers(graph: tf.Graph) -> dict[tf.Operation, int]:
    """Returns the earliest stage in which each operation can run, or -1 for a constant."""
    producers = {op: [tensor.op for tensor in op.inputs] for op in graph.get_operations()}
    stage_of: dict[tf.Operation, int] = {}
    for op in TopologicalSorter(producers).static_order():
        least = 0 if op.type == "Placeholder" or _is_marker(op) else -1
        stage_of[op] = max([least, *(stage_of[it] + _is_marker(it) for it in producers[op])])
    return stage_of


def _needed_for(
    outputs: Iterable[tf.Tensor], stage: int, stage_of: dict[tf.Operation, int]
) -> tuple[list[tf.Operation], dict[str, tf.Tensor]]:
    """Returns the operations that a stage runs, and the tensors that it takes from earlier ones.

    Constants are computed again, and so are a loop's lists of tensors, which cannot leave XLA.
    """
    operations, inputs = dict.fromkeys(tensor.op for tensor in outputs), {}
    pending = list(operations)
    while pending:
        for tensor in pending.pop().inputs:
            is_earlier = 0 <= stage_of[tensor.op] < stage and tensor.dtype != tf.variant
            if is_earlier or tensor.op.type == "Placeholder":
                inputs[tensor.name] = tensor
            elif tensor.op not in operations:
                operations[tensor.op] = None
                pending.append(tensor.op)
    return list(operations), inputs


def _graph_of(operations: list[tf.Operation], inputs: Iterable[tf.Tensor], whole: Any) -> Any:
    part = tf.compat.v1.GraphDef(library=whole.library, versions=whole.versions)
    names = {}
    for number, tensor in enumerate(inputs):
        node = part.node.add(name=f"stage_input_{number}", op="Placeholder")
        node.attr["dtype"].type, names[tensor.name] = tensor.dtype.as_datatype_enum, node.name
    for op in operations:
        part.node.append(op.node_def)
        part.node[-1].input[:] = [names.get(tensor.name, tensor.name) for tensor in op.inputs]
        part.node[-1].attr.pop("_class", None)  # it may name an operation of another stage
    return part


def _run_graph(part: Any, outputs: list[tf.Tensor], *inputs: tf.Tensor) -> Any:
    given = {f"stage_input_{number}:0": tensor for number, tensor in enumerate(inputs)}
    found = tf.graph_util.import_graph_def(part, given, [tensor.name for tensor in outputs])
    for tensor, original in zip(found, outputs, strict=True):
        tensor.set_shape(original.shape)
    return found


def _is_marker(op: tf.Operation) -> bool:
    return bool(op.type == "Identity" and op.name.rpartition("/")[2].startswith(_MARKER))
