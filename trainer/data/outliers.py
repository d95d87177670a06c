"""Finds the values that lie so far out that a scale fitted to them would erase all the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .encoding import Array

# Values are far out if there is a gap of this factor between them and the rest, and they would also
# widen the scale by it. A heavy tail has no such gap.
_FACTOR = 10
# Up to the first share of the examples they are strays. Up to the second they are only reported.
_STRAY_SHARE, _REPORTED_SHARE = 0.02, 0.1
_FEW = 3
# If fewer values than this differ from the median, they give no scale to compare with. Then only a
# few values beyond `_ABSURD` count.
_MIN_VARIED, _ABSURD = 20, 1e6


class Outliers(NamedTuple):
    """The far-out values of one feature or column, or of all pixels."""

    place: str
    """Such as "feature 3", or "a pixel"."""
    examples: Array
    """The indices of the examples that hold them, the farthest first."""
    worst: float
    low: float
    high: float
    """The range of the other values."""
    are_strays: bool
    """If not, there are too many to be mistakes, and they are left as they are."""


def in_column(values: Array, indices: Array, place: str) -> Outliers | None:
    """`indices` says which example each value is of. Missing values are ignored."""
    is_known = ~np.isnan(values)
    values, indices = values[is_known].astype(np.float64), indices[is_known]
    if not len(values):
        return None
    far = _far_out(np.abs(values - np.median(values)), by_variance=True)
    return _describe(place, far, indices, values, values, values) if len(far) else None


def in_images(lowest: Array, highest: Array, indices: Array) -> Outliers | None:
    """Takes each image's darkest and brightest pixel."""
    lowest, highest = lowest.astype(np.float64), highest.astype(np.float64)
    middle = np.median(lowest + highest) / 2
    extremes = np.where(highest - middle > middle - lowest, highest, lowest)
    far = _far_out(np.abs(extremes - middle), by_variance=False)
    return _describe("a pixel", far, indices, extremes, lowest, highest) if len(far) else None


def strays_among(found: Sequence[Outliers]) -> list[int]:
    """Returns each example that holds a stray value, once."""
    return list(dict.fromkeys(i for it in found if it.are_strays for i in it.examples.tolist()))


def _far_out(distances: Array, *, by_variance: bool) -> Array:
    """Returns the positions of the far-out distances, the largest first.

    The scale is the standard deviation with `by_variance`, and otherwise the range.
    """
    most = min(max(int(len(distances) * _REPORTED_SHARE), _FEW), len(distances) // 4)
    ordered = np.sort(distances)[::-1]
    counts, nearest_far, farthest_rest = np.arange(1, most + 1), ordered[:most], ordered[1:][:most]
    is_far = nearest_far / _FACTOR > farthest_rest
    if not is_far.any():
        return np.empty(0, int)
    if by_variance:
        rest = np.hypot.accumulate(ordered[::-1])[::-1][1:][:most]
        is_far &= nearest_far / _FACTOR > rest / np.sqrt(counts)
    has_scale = np.count_nonzero(distances) - counts >= min(_MIN_VARIED, len(distances) // 2)
    is_absurd = (counts <= _FEW) & (nearest_far / _ABSURD > np.maximum(farthest_rest, 1))
    count = counts[is_far & (has_scale | is_absurd)].max(initial=0)
    return np.argsort(-distances, kind="stable")[:count]


def _describe(
    place: str, far: Array, indices: Array, extremes: Array, lowest: Array, highest: Array
) -> Outliers:
    low, high = float(np.delete(lowest, far).min()), float(np.delete(highest, far).max())
    are_strays = len(far) <= max(len(indices) * _STRAY_SHARE, _FEW)
    return Outliers(place, indices[far], float(extremes[far[0]]), low, high, are_strays)
