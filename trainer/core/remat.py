"""Rematerialisation: most activations are dropped, and computed again for the backward pass.

A graph of n layers is cut into about √n segments, and only what passes between them is kept (Chen
et al. 2016). In a subclassed model, each layer that is made of other layers is a segment.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
from keras import ops, tree

from gradrail._spec import Spec

from . import keras_internals as internals
from .batch_share import current_share
from .objective import Objective
from .state import Tensor
from .stateless import named_layers, replaced

# An engine's way to call a function and keep none of its intermediate values for the gradient.
Checkpoint = Callable[[Callable[[], list[Tensor]]], list[Tensor]]


@contextmanager
def rematerializing(objective: Objective, spec: Spec, checkpoint: Checkpoint) -> Iterator[None]:
    """Applies to the passes that are traced within the block, if the job asks for it."""
    segments = _Segments(checkpoint)
    models = [network.keras_model for network in objective.networks.values() if spec.remat]
    layers = {id(it): it for model in models for it in (model, *named_layers(model).values())}
    with ExitStack() as stack:
        for layer in layers.values():
            if graph := internals.graph_of(layer):
                run = partial(segments.run_graph, graph)
                stack.enter_context(replaced(graph, internals.RUN_GRAPH, run))
            elif _is_a_block(layer):
                run = partial(segments.run_block, layer, layer.call)
                stack.enter_context(replaced(layer, "call", run))
        yield


def _is_a_block(layer: keras.layers.Layer) -> bool:
    inner = named_layers(layer).values()
    return bool(inner) and not any(isinstance(it, keras.Model) for it in (layer, *inner))


class _Segments:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._is_inside = checkpoint, False

    def run_block(self, layer: Any, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        return self._recomputed([layer], partial(call, *arguments, **named))

    def run_graph(self, graph: keras.Model, inputs: Any) -> Any:
        """Computes what Keras would. The last segment is needed at once, so it is not dropped."""
        values = dict(zip(map(id, graph.inputs), tree.flatten(inputs), strict=True))
        nodes = internals.nodes_of(graph)
        ends = _segment_ends(graph, nodes)
        for start, end in zip([0, *ends], ends, strict=False):
            own = nodes[start:end]
            run = partial(_run_nodes, own, values, _passing(graph, nodes, start, end))
            layers = [it.operation for it in own if isinstance(it.operation, keras.layers.Layer)]
            is_direct = end == len(nodes) or any(isinstance(it, keras.Model) for it in layers)
            values |= run() if is_direct else self._recomputed(layers, run)
        return tree.pack_sequence_as(graph.output, [values[id(it)] for it in graph.outputs])

    def _recomputed(self, layers: Sequence[keras.layers.Layer], function: Callable[[], Any]) -> Any:
        every = [it for layer in layers for it in (layer, *named_layers(layer).values())]
        has_statistics = any(isinstance(it, keras.layers.BatchNormalization) for it in every)
        # TensorFlow's replicas cannot sum their statistics inside a function.
        if self._is_inside or (has_statistics and current_share()):
            return function()
        effects, made = internals.SideEffects(every), []

        def pure() -> list[Tensor]:
            self._is_inside = True
            try:
                made.append(effects.take(function()))
            finally:
                self._is_inside = False
            return [*filter(ops.is_tensor, tree.flatten(made[0]))]

        found = iter(self._checkpoint(pure))
        leaves = [next(found) if ops.is_tensor(it) else it for it in tree.flatten(made[0])]
        return effects.replay(tree.pack_sequence_as(made[0], leaves))


def _run_nodes(nodes: Sequence[Any], given: dict[int, Tensor], wanted: list[Any]) -> Any:
    values = dict(given)
    for node in nodes:
        arguments, named = node.arguments.fill_in(values)
        outputs = tree.flatten(node.operation(*arguments, **named))
        values |= zip(map(id, node.outputs), outputs, strict=False)
    return {id(it): values[id(it)] for it in wanted}


def _passing(graph: keras.Model, nodes: Sequence[Any], start: int, end: int) -> list[Any]:
    """Returns the symbolic tensors that these nodes make and that are needed after them."""
    needed = {
        *map(id, graph.outputs),
        *(id(it) for node in nodes[end:] for it in node.input_tensors),
    }
    return [it for node in nodes[start:end] for it in node.outputs if id(it) in needed]


def _segment_ends(graph: keras.Model, nodes: Sequence[Any]) -> list[int]:
    """Cuts at about even distances, where the least passes. An inner model cuts itself."""

    def cost(even: int, end: int) -> tuple[int, int]:
        shapes = (it.shape for it in _passing(graph, nodes, 0, end))
        return sum(math.prod(filter(None, shape)) for shape in shapes), abs(end - even)

    length, ends = math.ceil(math.sqrt(len(nodes))) or 1, {len(nodes)}
    for even in range(length, len(nodes), length):
        near = range(even - length // 2, min(even + length // 2 + 1, len(nodes)))
        ends.add(min(near, key=partial(cost, even)))
    for place, node in enumerate(nodes):
        ends |= {place, place + 1} if isinstance(node.operation, keras.Model) else set()
    return sorted(ends - {0})
