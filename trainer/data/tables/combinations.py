"""Keeps some columns' values to the combinations that the data has."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from ..encoding import Array, Random
from .table import Cells, KeptRule


def with_combinations(rule: KeptRule, cells: Cells, min_rows: int) -> KeptRule:
    """Returns the rule with the combinations that at least `min_rows` rows have."""
    frame = pd.DataFrame({name: cells[name] for name in rule.columns.values()})
    counts = frame.value_counts(dropna=False, sort=False)
    counts = counts[counts >= min_rows]
    combinations = [[value if value == value else None for value in it] for it in counts.index]
    return rule.model_copy(update={"combinations": combinations, "rows": counts.tolist()})


class Combinations:
    """Mends a row by keeping what it can of it: its city, say, with a new postcode of that city.

    Columns with few values come first, because a model learns those best.
    """

    def __init__(self, rule: KeptRule, keep_first: Collection[str] = ()) -> None:
        given = {
            name: np.array(values, object if isinstance(values[0], str) else float)
            for name, values in zip(
                rule.columns.values(), zip(*rule.combinations, strict=True), strict=True
            )
        }
        self._known = {name: pd.Index(pd.unique(it), it.dtype) for name, it in given.items()}
        self._names = sorted(given, key=lambda it: (it not in keep_first, len(self._known[it])))
        codes = [self._known[name].get_indexer(given[name]) for name in self._names]
        order = np.lexsort(codes[::-1])
        self._values = {name: values[order] for name, values in given.items()}
        self._totals = np.append(0, np.array(rule.rows)[order].cumsum())
        # For each column, a rising key that says which combinations are alike up to that column.
        self._keys: list[Array] = []
        starts = np.zeros(len(order), np.int64)
        for name, own in zip(self._names, codes, strict=True):
            self._keys.append(keys := starts * len(self._known[name]) + own[order])
            starts = np.searchsorted(keys, keys)

    def holds(self, cells: Cells) -> Array:
        return self._matches(cells)[2]

    def mended(self, cells: Cells, random: Random) -> Cells:
        starts, ends, _ = self._matches(cells)
        drawn = random.integers(self._totals[starts], self._totals[ends])
        chosen = np.searchsorted(self._totals, drawn, side="right") - 1
        return cells | {name: values[chosen] for name, values in self._values.items()}

    def _matches(self, cells: Cells) -> tuple[Array, Array, Array]:
        """Returns the range of combinations that begin as each row does, and whether it is one."""
        count = len(cells[self._names[0]])
        starts, ends = np.zeros(count, np.int64), np.full(count, len(self._totals) - 1)
        fits = np.ones(count, bool)
        for name, keys in zip(self._names, self._keys, strict=True):
            known = self._known[name]
            codes = known.get_indexer(pd.Index(cells[name], known.dtype))
            wanted = starts * len(known) + codes
            first, last = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, "right")
            fits &= (codes >= 0) & (first < last)
            starts, ends = np.where(fits, first, starts), np.where(fits, last, ends)
        return starts, ends, fits
