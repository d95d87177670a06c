"""Gradient clipping. The gradients given here are already summed over the global batch.

To add a method, write its class in `gradrail/_spec/optimization.py`, and a function and a `case`
in `clip` here.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, assert_never

from keras import ops

from gradrail._spec import optimization as spec

from .norms import Norm, tensor_norm
from .state import Arrays, Tensor

# AGC's floor on a unit's weight norm, so that weights that start at zero can move.
MIN_WEIGHT_NORM = 1e-3
# For `guard.skip_spikes`.
SKIP_FACTOR, SKIP_WINDOW = 10, 100
_Z_EPSILON = 1e-6
# For each weight, the axes that hold the inputs of one output unit.
UnitAxes = Mapping[str, Sequence[int]]


class Clipped(NamedTuple):
    gradients: Arrays
    changed: Tensor
    """A boolean: whether clipping changed any element."""
    threshold: Tensor
    """The threshold that was applied."""
    keeps_direction: bool = False
    """True if all the gradients were scaled by one factor."""


def clip(
    config: spec.Clipping,
    gradients: Arrays,
    threshold: Tensor,
    *,
    norm: Norm,
    recent_norms: Tensor,
    params: Arrays,
    unit_axes: UnitAxes,
) -> Clipped:
    """Clips by the method that `config` names. `norm` is the gradients' global norm.

    Use `threshold` and not `config.threshold`: it follows tuning, and the backoff after a rollback.
    """
    match config:
        case spec.NoClipping():
            return Clipped(gradients, ops.convert_to_tensor(False), threshold, keeps_direction=True)
        case spec.GlobalNorm():
            return by_global_norm(gradients, norm, threshold)
        case spec.Percentile():
            return by_percentile(gradients, norm, recent_norms, config.percentile, threshold)
        case spec.ZScore():
            limit = _z_score_limit(config, norm, recent_norms)
            return by_global_norm(gradients, norm, ops.minimum(threshold, limit))
        case spec.TensorNorm():
            return by_tensor_norm(gradients, threshold)
        case spec.Value():
            return by_value(gradients, threshold)
        case spec.Adaptive():
            return by_weight_norm(gradients, params, unit_axes, threshold)
    assert_never(config)


def ignores_tensor_boundaries(config: spec.Clipping) -> bool:
    """True if the method gives the same result when all the tensors are joined into one vector.

    An engine may then join them, for speed. A method that is not listed gets them by name.
    """
    by_one_norm = spec.GlobalNorm | spec.Percentile | spec.ZScore
    return isinstance(config, spec.NoClipping | spec.Value | by_one_norm)


def by_global_norm(gradients: Arrays, norm: Norm, threshold: Tensor) -> Clipped:
    """Scales all gradients by one factor, which keeps the direction (Pascanu et al. 2013)."""
    factors = dict.fromkeys(gradients, norm.clip_factor(threshold))
    return _scale(gradients, factors, threshold)._replace(keeps_direction=True)


def by_percentile(
    gradients: Arrays, norm: Norm, recent_norms: Tensor, percent: float, ceiling: Tensor
) -> Clipped:
    """Clips the global norm at a percentile of the earlier ones (Seetharaman et al. 2020).

    The current norm is left out, so that a spike cannot raise the threshold that should catch it.
    The first update has no earlier norm, and is clipped only at the ceiling.
    """
    usual = _percentile(recent_norms, percent)
    threshold = ops.minimum(ceiling, ops.where(usual < math.inf, usual, norm.value))
    return by_global_norm(gradients, norm, threshold)


def by_tensor_norm(gradients: Arrays, threshold: Tensor) -> Clipped:
    factors = {name: tensor_norm(g).clip_factor(threshold) for name, g in gradients.items()}
    return _scale(gradients, factors, threshold)


def by_value(gradients: Arrays, threshold: Tensor) -> Clipped:
    clamped = {name: ops.clip(g, -threshold, threshold) for name, g in gradients.items()}
    changed = _any([ops.abs(gradient) > threshold for gradient in gradients.values()])
    return Clipped(clamped, changed, threshold)


def by_weight_norm(
    gradients: Arrays, params: Arrays, unit_axes: UnitAxes, ratio: Tensor
) -> Clipped:
    """Limits each output unit's gradient norm to `ratio` times the norm of its weights.

    This is adaptive gradient clipping, or AGC (Brock et al. 2021).
    """
    factors = {}
    for name, axes in unit_axes.items():
        limit = ratio * ops.maximum(tensor_norm(params[name], axes).value, MIN_WEIGHT_NORM)
        factors[name] = tensor_norm(gradients[name], axes).clip_factor(limit)
    return _scale(gradients, factors, ratio)


def initial_norms(config: spec.Clipping) -> Tensor:
    """Returns what a method remembers of earlier norms, with infinity for "nothing yet".

    That is a window of them or, for `zscore`, their count, mean and variance.
    """
    window = config.window if isinstance(config, spec.Percentile) else 1
    return ops.full((3 if isinstance(config, spec.ZScore) else window,), math.inf, "float32")


def remember_norm(config: spec.Clipping, recent_norms: Tensor, norm: Norm) -> Tensor:
    if not isinstance(config, spec.ZScore):
        return append_norm(recent_norms, norm)
    count, mean, variance = _moments(recent_norms)
    # The clipped norm is the one remembered, so that a spike cannot hide the next.
    value = ops.minimum(ops.minimum(norm.value, _z_score_limit(config, norm, recent_norms)), 1e18)
    is_warming = count < config.warmup_updates
    weight = ops.where(is_warming, 1 / (count + 1), 1 - config.decay)
    new_mean = mean + weight * (value - mean)
    # The warm-up gives the exact variance of its norms, by Welford's method.
    square = (value - new_mean) * (value - ops.where(is_warming, mean, new_mean))
    counted = ops.minimum(count + 1, config.warmup_updates)
    return ops.stack([counted, new_mean, variance + weight * (square - variance)])


def append_norm(recent_norms: Tensor, norm: Norm) -> Tensor:
    return ops.concatenate([recent_norms[1:], ops.reshape(norm.value, (1,))])


def is_spike(norm: Norm, applied_norms: Tensor) -> Tensor:
    """True if the norm is far above the median of those applied, and above the last and 1 too.

    The first update has nothing to compare with, and is no spike.
    """
    usual = ops.maximum(_percentile(applied_norms, 50), ops.maximum(applied_norms[-1], 1.0))
    return norm.value > SKIP_FACTOR * usual


def _z_score_limit(config: spec.ZScore, norm: Norm, moments: Tensor) -> Tensor:
    """Returns ZClip's threshold. A z-score z above the limit is brought down to limit² / z."""
    count, mean, variance = _moments(moments)
    deviation = ops.sqrt(variance) + _Z_EPSILON
    z_score = (norm.value - mean) / deviation
    limit = mean + deviation * config.z**2 / ops.maximum(z_score, config.z)
    return ops.where(count < config.warmup_updates, norm.value, limit)


def _moments(remembered: Tensor) -> list[Tensor]:
    return list(ops.unstack(ops.where(remembered < math.inf, remembered, 0.0)))


def _percentile(norms: Tensor, percent: float) -> Tensor:
    """Matches `numpy.percentile` of the finite norms, and is infinite if there is none."""
    count = ops.sum(ops.cast(norms < math.inf, "float32"))
    rank, ordered = ops.maximum(count - 1, 0) * (percent / 100), ops.sort(norms)
    below = ops.take(ordered, ops.cast(ops.floor(rank), "int32"))
    above = ops.take(ordered, ops.cast(ops.ceil(rank), "int32"))
    return ops.where(count > 0, below + (above - below) * (rank - ops.floor(rank)), math.inf)


def _scale(gradients: Arrays, factors: Arrays, threshold: Tensor) -> Clipped:
    scaled = {name: gradient * factors[name] for name, gradient in gradients.items()}
    return Clipped(scaled, _any([factor < 1 for factor in factors.values()]), threshold)


def _any(conditions: Sequence[Tensor]) -> Tensor:
    return ops.any(ops.stack([ops.any(condition) for condition in conditions]))
