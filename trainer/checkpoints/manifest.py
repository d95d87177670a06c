"""Describes a network's layers and weights, so that a checkpoint is never loaded into another."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import keras
import numpy as np
from pydantic import BaseModel

from ..core.state import Tensor
from ..core.stateless import StatelessModel, named_layers

# Settings that may differ between two builds of one network, or that the weights already show.
_IGNORED_SETTINGS = {"name", "dtype", "seed", "trainable"}
_SAMPLED_VALUES = 8


class WeightInfo(BaseModel):
    kind: Literal["trainable", "frozen", "layer state"]
    shape: list[int]
    dtype: str
    fingerprint: list[float | None] = []
    """A frozen weight is not stored but built again, and recognised by its norm and some values.

    A hash would not do, because devices round random initialisers differently.
    """


class LayerInfo(BaseModel):
    kind: str
    """The name of its class."""
    settings: dict[str, Any]
    """The plain values in its Keras config, such as `activation` and `rate`."""


class NetworkManifest(BaseModel):
    weights: dict[str, WeightInfo]
    layers: dict[str, LayerInfo] = {}
    """In order. Only a custom network has them, because the spec fixes a built-in one's."""


def describe(model: StatelessModel, *, is_custom: bool) -> NetworkManifest:
    """A pretrained model's frozen weights are left out, since its commit or digest names them."""
    params, frozen, layer_state, _ = model.initial
    frozen = frozen if is_custom else {}
    kinds: dict[Any, Any] = {"trainable": params, "frozen": frozen, "layer state": layer_state}
    weights = {
        name: WeightInfo(
            kind=kind,
            shape=list(weight.shape),
            dtype=weight.dtype,
            fingerprint=_fingerprint(weight) if kind == "frozen" else [],
        )
        for kind, arrays in kinds.items()
        for name, weight in arrays.items()
    }
    layers = {
        path: LayerInfo(kind=type(layer).__name__, settings=_settings(layer))
        for path, layer in (named_layers(model.keras_model) if is_custom else {}).items()
        if not isinstance(layer, keras.layers.InputLayer)
    }
    return NetworkManifest(weights=weights, layers=layers)


def layer_changes(then: NetworkManifest, now: NetworkManifest) -> Iterator[str]:
    """Yields a phrase for each difference in the layers, the most telling first."""
    yield from _gone_and_new("layer", then.layers, now.layers)
    shared = [name for name in then.layers if name in now.layers]
    for name, old, new in ((name, then.layers[name], now.layers[name]) for name in shared):
        if old.kind != new.kind:
            yield f"layer `{name}` was a {old.kind}, and is now a {new.kind}"
        # A setting that only one of them has came or went with a release of Keras.
        for key in sorted(old.settings.keys() & new.settings.keys()):
            if (before := old.settings[key]) != (after := new.settings[key]):
                yield f"layer `{name}` had {key}={before!r:.60}, and now has {key}={after!r:.60}"
    for old_name, name in zip(shared, (n for n in now.layers if n in then.layers), strict=True):
        if old_name != name:
            yield f"layer `{name}` now comes before `{old_name}`"


def weight_changes(then: NetworkManifest, now: NetworkManifest) -> Iterator[str]:
    """Yields a phrase for each difference that keeps the stored weights from fitting."""
    yield from _gone_and_new("weight", then.weights, now.weights)
    for name in (name for name in then.weights if name in now.weights):
        old, new = then.weights[name], now.weights[name]
        if old.shape != new.shape:
            yield f"weight `{name}` had the shape {(*old.shape,)}, and now has {(*new.shape,)}"
        elif (old.kind, old.dtype) != (new.kind, new.dtype):
            yield f"weight `{name}` was {old.dtype} {old.kind}, and is now {new.dtype} {new.kind}"
        elif not _are_close(old.fingerprint, new.fingerprint):
            yield f"frozen weight `{name}` has other values, from another file or `seed`"


def _gone_and_new(noun: str, then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"{noun} `{name}` is gone" for name in then if name not in now)
    yield from (f"{noun} `{name}` is new" for name in now if name not in then)


def _fingerprint(weight: Tensor) -> list[float | None]:
    values = np.asarray(weight).ravel()
    sampled = values[:: max(len(values) // _SAMPLED_VALUES, 1)][:_SAMPLED_VALUES]
    numbers = [np.linalg.norm(values.astype(np.float64)), *sampled]
    return [float(number) if math.isfinite(number) else None for number in numbers]


def _are_close(one: list[float | None], other: list[float | None]) -> bool:
    return np.allclose(np.array(one, float), np.array(other, float), 1e-4, 1e-6, equal_nan=True)


def _settings(layer: keras.layers.Layer) -> dict[str, Any]:
    try:
        config = layer.get_config()
    except (NotImplementedError, TypeError, ValueError):  # a layer of the user's own need have none
        return {}
    plain = {key: list(v) if isinstance(v, tuple) else v for key, v in config.items()}
    return {key: v for key, v in plain.items() if key not in _IGNORED_SETTINGS and _is_plain(v)}


def _is_plain(value: Any) -> bool:
    """True if JSON gives it back unchanged."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    is_number = type(value) is float and math.isfinite(value)
    return is_number or value is None or type(value) in (str, int, bool)
