"""Tests whether synthetic rows give away the real ones that a model was trained on.

Some closeness is natural, since new real rows would resemble the old ones too. So each test has a
yardstick of real rows: held-out ones, or each training row against all the others.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.encoding import Array
from ..data.tables.table import Cells, count_rows, take
from .assessment import Estimate

_MAX_SEARCHED, _MAX_ASKED, _MIN_HELD_OUT, _VALUES_AT_ONCE = 20_000, 2000, 10, 2**22
_KNOTS, _MAX_ONE_HOT, _EMBEDDING = 21, 32, 16
# A row is a near copy if the second nearest real row is this many times as far as the nearest.
_NEAR = 3.0


class Test(NamedTuple):
    name: str
    what: str
    """What `value` is, in plain words."""
    value: float
    expected: float
    """What a model would score that had learnt the population, and no one in it."""
    error: float
    allowed: float
    """A test fails if `value` is surely more than this above `expected`."""

    @property
    def passed(self) -> bool:
        return Estimate(self.value - self.expected, self.error).at_least <= self.allowed


class CopyTests:
    def __init__(self, training: Cells, held_out: Cells) -> None:
        """The rows must be in random order."""
        self._features = _Features(training)
        hashes = _hashes(training)
        distinct, counts = np.unique(hashes, return_counts=True)
        # To match a row that many people share gives no one away. Without one of a pair, the other
        # would be alone, so the pairs show how often a new row matches such a row by chance.
        self._lone, pairs = distinct[counts == 1], int((counts == 2).sum())
        self._matches = Estimate(2 * pairs / len(hashes), 2 * math.sqrt(pairs + 1) / len(hashes))
        self._training = self._features(take(training, slice(_MAX_SEARCHED)))
        self._held_out = self._features(take(held_out, slice(_MAX_ASKED)))
        nearest = _nearest(self._training[:_MAX_ASKED], self._training, 3)
        self._near = Estimate.of(_is_near(nearest[:, 1:]))

    def run(self, synthetic: Cells) -> list[Test]:
        rows = self._features(take(synthetic, slice(_MAX_ASKED)))
        exact = Estimate.of(np.isin(_hashes(synthetic), self._lone))
        near = Estimate.of(_is_near(_nearest(rows, self._training, 2)))
        found = [
            _against(exact, self._matches, 0.01, "exact_copies", "Rows that equal one real row"),
            _against(near, self._near, 0.1, "near_copies", "Rows that resemble only one real row"),
        ]
        if len(held_out := self._held_out) < _MIN_HELD_OUT:
            return found
        members = self._training[: len(held_out)]
        to_member, to_other = (_nearest(rows, real, 1)[:, 0] for real in (members, held_out))
        is_closer = (np.sign((to_other - to_member).round(9)) + 1) / 2
        # Which real rows happen to be on each side matters as much as which rows are drawn.
        error = math.hypot(Estimate.of(is_closer).error, 0.5 / math.sqrt(len(held_out)))
        what = "Rows that are closer to a training row than to a held-out one"
        found.append(Test("closest_record", what, float(is_closer.mean()), 0.5, error, 0.02))

        members = self._training[:_MAX_ASKED]
        inside, outside = (_nearest(real, rows, 1)[:, 0].round(9) for real in (members, held_out))
        below, above = (np.searchsorted(np.sort(inside), outside, it) for it in ("left", "right"))
        auc = float((below + above).mean() / 2 / len(inside))
        error = math.sqrt((1 / len(inside) + 1 / len(outside)) / 12)
        what = "How often nearness to a synthetic row tells a training row from a held-out one"
        return [*found, Test("membership", what, auc, 0.5, error, 0.02)]


class _Features:
    """Makes vectors in which two categories are as far apart as a number's extremes."""

    def __init__(self, real: Cells) -> None:
        self._categories, self._knots = dict[str, tuple[pd.Index, Array]](), dict[str, Array]()
        for name, cells in real.items():
            if cells.dtype == object:
                names, random = pd.Index(sorted({*cells}), object), np.random.default_rng(0)
                signs = random.choice([-1, 1], (len(names) + 1, _EMBEDDING)) / _EMBEDDING**0.5
                vectors = np.eye(len(names) + 1) if len(names) <= _MAX_ONE_HOT else signs
                self._categories[name] = names, vectors * 0.5**0.5
            else:
                known = cells[~np.isnan(cells)] if not np.isnan(cells).all() else np.zeros(1)
                # Exact ranks would space the real rows evenly, which new rows never are.
                self._knots[name] = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS)))

    def __call__(self, cells: Cells) -> Array:
        parts = [
            vectors[names.get_indexer(pd.Index(cells[name], object))]
            for name, (names, vectors) in self._categories.items()
        ]
        for name, knots in self._knots.items():
            ranks = np.interp(cells[name], knots, np.linspace(0, 1, len(knots)))
            parts.append(np.nan_to_num(ranks, nan=-0.5)[:, None])
        return np.hstack(parts) if count_rows(cells) else np.empty((0, 0))


def _against(found: Estimate, chance: Estimate, allowed: float, name: str, what: str) -> Test:
    return Test(name, what, found.mean, chance.mean, found.minus(chance).error, allowed)


def _hashes(cells: Cells) -> Array:
    frame = pd.DataFrame({name: cells[name] for name in sorted(cells)})
    return np.asarray(pd.util.hash_pandas_object(frame, index=False))


def _nearest(rows: Array, others: Array, count: int) -> Array:
    """Returns the distances from each row to its `count` nearest among the others."""
    found, lengths = [], np.square(others).sum(axis=1)
    for some in np.array_split(rows, math.ceil(len(rows) * len(others) / _VALUES_AT_ONCE)):
        squares, least = (-2 * some) @ others.T, []
        squares += lengths
        for _ in range(count):
            nearest = np.arange(len(some)), squares.argmin(axis=1)
            least.append(squares[nearest])
            squares[nearest] = np.inf
        found.append(np.stack(least, axis=1) + np.square(some).sum(axis=1, keepdims=True))
    squares = np.concatenate(found)
    return np.sqrt(np.where(squares > 1e-12, squares, 0))


def _is_near(two_nearest: Array) -> Array:
    return np.asarray(_NEAR * two_nearest[:, 0] < two_nearest[:, 1])
