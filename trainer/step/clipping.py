"""Gradient clipping, as pure functions of the gradient that the replicas have already summed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from gradrail._spec import optimization as spec

from .layout import Layout, join
from .norms import Norm, norm_of

# AGC's floor on a unit's weight norm, so that weights that start at zero can move.
MIN_WEIGHT_NORM = 1e-3
_NO_NORM = np.float32("inf")


class Clipped(NamedTuple):
    gradient: tf.Tensor
    changed: tf.Tensor


def by_global_norm(gradient: tf.Tensor, norm: Norm, threshold: tf.Tensor) -> Clipped:
    """Keeps the direction (Pascanu et al. 2013)."""
    factor = norm.factor(threshold)
    return Clipped(gradient * factor, factor < 1)


def by_tensor_norm(gradient: tf.Tensor, layout: Layout, threshold: tf.Tensor) -> Clipped:
    parts = layout.split(gradient)
    return _scaled(parts, [norm_of(part).factor(threshold) for part in parts])


def by_value(gradient: tf.Tensor, threshold: tf.Tensor) -> Clipped:
    clamped = tf.clip_by_value(gradient, -threshold, threshold)
    return Clipped(clamped, tf.reduce_any(tf.abs(gradient) > threshold))


def by_weight_norm(
    gradient: tf.Tensor, weights: tf.Tensor, layout: Layout, ratio: tf.Tensor
) -> Clipped:
    """Adaptive gradient clipping (Brock et al. 2021)."""
    parts, factors = layout.split(gradient), []
    for part, weight, axes in zip(parts, layout.split(weights), layout.unit_axes, strict=True):
        limit = ratio * tf.maximum(norm_of(weight, axes).value, MIN_WEIGHT_NORM)
        factors.append(norm_of(part, axes).factor(limit))
    return _scaled(parts, factors)


def empty_history(config: spec.Clipping) -> tf.Tensor:
    """The state that `clip` carries from one update to the next: recent norms, newest last."""
    return tf.fill([config.window if isinstance(config, spec.Percentile) else 1], _NO_NORM)


def percentile_of(history: tf.Tensor, percent: float) -> tf.Tensor:
    """As `numpy.percentile` over the norms seen so far; infinite before there is one."""
    seen = tf.reduce_sum(tf.cast(history < _NO_NORM, tf.float32))
    rank = tf.maximum(seen - 1, 0) * (percent / 100)
    ordered = tf.sort(history)
    below = tf.gather(ordered, tf.cast(tf.floor(rank), tf.int32))
    above = tf.gather(ordered, tf.cast(tf.math.ceil(rank), tf.int32))
    return tf.where(seen > 0, below + (above - below) * (rank - tf.floor(rank)), _NO_NORM)


def clip(
    config: spec.Clipping,
    gradient: tf.Tensor,
    norm: Norm,
    weights: tf.Tensor,
    layout: Layout,
    history: tf.Tensor,
    threshold: tf.Tensor,
) -> tuple[Clipped, tf.Tensor, tf.Tensor]:
    """Returns the clipped gradient, the threshold that was applied, and the next history."""
    if isinstance(config, spec.Percentile):
        # AutoClip (Seetharaman et al. 2020), without the norm at hand: a spike must not raise
        # the threshold that is there to catch it. The first update has only itself to go by.
        usual = percentile_of(history, config.percentile)
        threshold = tf.minimum(threshold, tf.where(usual < _NO_NORM, usual, norm.value))
    match config:
        case spec.NoClipping():
            clipped = Clipped(gradient, tf.constant(False))
        case spec.GlobalNorm() | spec.Percentile():
            clipped = by_global_norm(gradient, norm, threshold)
        case spec.TensorNorm():
            clipped = by_tensor_norm(gradient, layout, threshold)
        case spec.Value():
            clipped = by_value(gradient, threshold)
        case spec.Adaptive():
            clipped = by_weight_norm(gradient, weights, layout, threshold)
    return clipped, threshold, tf.concat([history[1:], [norm.value]], axis=0)


def _scaled(parts: Sequence[tf.Tensor], factors: Sequence[tf.Tensor]) -> Clipped:
    return Clipped(
        join([part * factor for part, factor in zip(parts, factors, strict=True)]),
        tf.reduce_any([tf.reduce_any(factor < 1) for factor in factors]),
    )
