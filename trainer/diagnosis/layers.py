"""Watches the values that enter and leave each layer, forward and backward."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from ..core.state import Tensor
from ..core.stateless import StatelessModel, named_layers, reported_layers

# No sound layer multiplies the size of its values by this. Layer normalisation can reach 32.
_BLOW_UP = 100
# The engine's `Backend.tap`.
Tap = Callable[[Tensor, Callable[[Tensor], None]], Tensor]


class Passage(NamedTuple):
    """One pass through one layer, with the largest magnitudes that went in and came out."""

    network: str
    layer: str
    direction: Literal["forward", "backward"]
    before: float
    after: float

    @property
    def gain(self) -> float:
        """Activations under 1 count as 1, since a bias alone can multiply a tiny one."""
        floor = 1.0 if self.direction == "forward" else 0.0
        return self.after / max(self.before, floor) if self.before or floor else 0.0


@contextmanager
def watching(networks: Mapping[str, StatelessModel], tap: Tap) -> Iterator[list[Passage]]:
    """Yields a list to which each uncompiled pass adds itself, an inner layer before its parent."""
    passages: list[Passage] = []
    layers = {
        id(layer): (layer, network, path)
        for network, model in networks.items()
        for path, layer in reported_layers(model.keras_model).items()
        if not isinstance(layer, keras.layers.InputLayer)
    }
    for layer, network, path in layers.values():
        vars(layer)["call"] = _watched(layer.call, partial(Passage, network, path), passages, tap)
    try:
        yield passages
    finally:
        for layer, *_ in layers.values():
            del vars(layer)["call"]


def find_origin(passages: list[Passage], *, may_be_large: bool = False) -> Passage | None:
    """Returns the first pass with a value that is not finite, or else one that blew values up."""
    for passage in passages:
        if not math.isfinite(passage.before + passage.after):
            return passage
    if may_be_large:
        return None
    largest = max((passage.gain for passage in passages), default=0)
    # A block has the gain of the layer in it, and that layer comes first.
    blown_up = (it for it in passages if it.gain > max(_BLOW_UP, largest / _BLOW_UP))
    return next(blown_up, None)


def has_low_precision(networks: Mapping[str, StatelessModel]) -> bool:
    return any(layer.compute_dtype != "float32" for layer in _all_layers(networks))


@contextmanager
def in_float32(networks: Mapping[str, StatelessModel]) -> Iterator[None]:
    policies = [(layer, layer.dtype_policy) for layer in _all_layers(networks)]
    for layer, _ in policies:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy


def _all_layers(networks: Mapping[str, StatelessModel]) -> list[keras.layers.Layer]:
    models = [network.keras_model for network in networks.values()]
    return [layer for model in models for layer in (model, *named_layers(model).values())]


def _watched(
    call: Callable[..., Any], passage: Callable[..., Passage], passages: list[Passage], tap: Tap
) -> Callable[..., Any]:
    def watched_call(*arguments: Any, **options: Any) -> Any:
        arriving = [0.0]  # the sizes of the gradients that have come back to this call's outputs

        def note_backward(size: float) -> None:
            passages.append(passage("backward", float(np.max(arriving)), size))

        outputs = call(*_tapped(arguments, tap, note_backward), **options)
        passages.append(passage("forward", _largest(arguments), _largest(outputs)))
        return _tapped(outputs, tap, arriving.append)

    return watched_call


def _tapped(tensors: Any, tap: Tap, note: Callable[[float], None]) -> Any:
    """Returns the same values, which report the size of any gradient that flows back to them."""

    def watch(gradient: Tensor) -> None:
        note(_largest(gradient))

    return tree.map_structure(lambda x: tap(x, watch) if _is_float(x) else x, tensors)


def _largest(tensors: Any) -> float:
    floats = (
        ops.cast(ops.stop_gradient(x), "float32") for x in tree.flatten(tensors) if _is_float(x)
    )
    return float(
        np.max([np.abs(ops.convert_to_numpy(x)).max(initial=0) for x in floats], initial=0)
    )


def _is_float(value: Any) -> bool:
    return bool(ops.is_tensor(value) and keras.backend.is_float_dtype(value.dtype))
