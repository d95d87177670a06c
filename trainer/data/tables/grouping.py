"""Puts a column's values into groups, so that the networks have fewer to choose from."""

from collections.abc import Sequence

import numpy as np

from ..encoding import Array
from .columns import Column

_GROUPS, _MAX_FEATURES = 128, 256
# A quantity gets this many bins of equal weight. A value that many rows have gets one of its own.
_BINS, _MAX_OWN_BINS, _MIN_OWN_ROWS, _MIN_OWN_SHARE = 40, 64, 10, 0.0003
_MIN_BIN_SHARE = 0.0025


def with_alike_together(
    column: Column, codes: Array, others: Sequence[tuple[Column, Array]]
) -> Column:
    """Groups categories whose rows are alike in the other columns. A common one stays alone.

    It halves the heaviest group again and again, as a k-d tree does, because k-means would not
    give the same groups on every machine.
    """
    weights, means = column.weights, _means(column, codes, others)
    is_common = weights >= weights.sum() / _GROUPS
    settled = [np.array([code]) for code in np.flatnonzero(is_common)]
    pending = [np.flatnonzero(~is_common)]
    while pending and len(settled) + len(pending) < _GROUPS:
        pending.sort(key=lambda members: weights[members].sum())
        members = pending.pop()
        own = means[members]
        spread = own - np.average(own, axis=0, weights=weights[members])
        widest = spread[:, (weights[members] @ np.square(spread)).round(6).argmax()]
        halves = [members[widest > 1e-9], members[widest <= 1e-9]]
        if all(map(len, halves)):
            pending += halves
        else:
            settled.append(members)
    groups = np.zeros(column.codes, int)
    for number, members in enumerate([*settled, *pending]):
        groups[members] = number
    return column.changed(groups=groups.tolist())


def with_bins(column: Column) -> Column:
    """Groups a quantity's neighbouring values. The missing one is the last group."""
    weights = column.weights[: len(column.values)]
    least = max(_MIN_OWN_ROWS, _MIN_OWN_SHARE * weights.sum())
    is_alone = (np.array(column.counts) != 1) & (weights >= least)
    is_alone[np.argsort(-weights * is_alone, kind="stable")[_MAX_OWN_BINS:]] = False
    rest = weights * ~is_alone
    bins = (rest.cumsum() - rest / 2) // max(rest.sum() / _BINS, _MIN_BIN_SHARE * weights.sum())
    starts = np.append(False, (np.diff(bins) > 0) | is_alone[1:] | is_alone[:-1])
    return column.changed(
        groups=np.append(starts, [True] * column.has_missing).cumsum().astype(int).tolist()
    )


def _means(column: Column, codes: Array, others: Sequence[tuple[Column, Array]]) -> Array:
    """Returns the mean features of each category's rows."""
    sums: list[Array] = [np.zeros((column.codes, 1))]
    for other, own in sorted(others, key=lambda pair: 0 if pair[0].ranked else pair[0].choices):
        if other.ranked:
            sums.append(np.bincount(codes, 2 * other.quantiles(own), column.codes)[:, None])
        elif sum(part.shape[1] for part in sums) + other.choices <= _MAX_FEATURES:
            pairs = codes * other.choices + other.choice(own)
            counts = np.bincount(pairs, minlength=column.codes * other.choices)
            sums.append(counts.reshape(column.codes, -1))
    return np.asarray(np.hstack(sums) / column.weights[:, None])
