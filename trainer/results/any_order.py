"""Draws rows from an any-order network, one column after another.

It works on the network's weights in NumPy, because each column then costs only a part of a pass:
the first layer's sum grows by one term, and only that column's outputs are computed.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..data.encoding import Array, Random
from ..data.tables.columns import Column
from ..data.tables.rules import RuleKeeper
from ..data.tables.table import Cells, TableEncoding
from ..models.any_order import MAX_LOGIT, basis_of, log_shares_of
from .conditions import Condition

_MAX_CHUNK, _MAX_CHUNK_CELLS, _ROWS_IN_AN_ORDER = 32_768, 2**20, 1024
_MIN_CHUNK, _MIN_SEGMENT_CHUNK = 256, 8192


class AnyOrderSampler:
    def __init__(self, weights: Sequence[Array], table: TableEncoding) -> None:
        """`weights` are each layer's kernel and bias, as Keras lists them."""
        first, self._start, *hidden, last, last_bias = (np.asarray(it) for it in weights)
        self._table, self._hidden = table, list(zip(hidden[::2], hidden[1::2], strict=True))
        keeper = RuleKeeper(table.rules, table.by_name)
        self._computed, unneeded = keeper.computed, keeper.always_computed
        self._drawn = [n for n, column in enumerate(table.learnt) if column.name not in unneeded]
        self._terms: list[Array] = []
        self._heads: list[tuple[Array, Array, Array]] = []
        end, flags = 0, first[-len(table.learnt) :]
        for column, flag in zip(table.learnt, flags, strict=True):
            basis = basis_of(column).astype(np.float32)
            own = slice(end, end := end + basis.shape[1])
            self._terms.append(basis @ first[own] + flag)
            shares = np.exp(log_shares_of(column)).astype(np.float32)
            self._heads.append((last[:, own] @ basis.T, basis @ last_bias[own], shares))

    def __call__(self, count: int, seed: int, where: Mapping[str, Condition]) -> Iterator[Cells]:
        """Yields rows without end. The columns in `where` are drawn first, and within it."""
        random, columns = np.random.default_rng([seed, 1]), self._table.learnt
        given = {
            place: where[column.name]
            for place, column in enumerate(columns)
            if column.name in where and not (column.relative_to or column.name in self._computed)
        }
        weights = {
            place: columns[place].weights * it.possible_codes() for place, it in given.items()
        }
        size = max(count + count // 8, _MIN_SEGMENT_CHUNK if where else _MIN_CHUNK)
        size = min(size, _MAX_CHUNK, _MAX_CHUNK_CELLS // len(columns))
        while True:
            parts = [
                self._draw_slots(min(size - start, _ROWS_IN_AN_ORDER), weights, random)
                for start in range(0, size, _ROWS_IN_AN_ORDER)
            ]
            cells = {
                column.name: _cells(column, slots, weights.get(place), given.get(place), random)
                for place, (column, slots) in enumerate(zip(columns, np.hstack(parts), strict=True))
            }
            yield self._table.absolute(cells)

    def chances(self, sums: Array, place: int) -> Array:
        """Returns weights for a column's slots, given the first layer's sums over known columns."""
        x = np.maximum(sums, 0)
        for kernel, bias in self._hidden:
            x = x @ kernel
            np.maximum(np.add(x, bias, out=x), 0, out=x)
        kernel, bias, shares = self._heads[place]
        logits = np.nan_to_num(x @ kernel + bias, copy=False).clip(-MAX_LOGIT, MAX_LOGIT)
        return np.asarray(np.exp(logits, out=logits) * shares)

    def _draw_slots(self, count: int, weights: Mapping[int, Array], random: Random) -> Array:
        """Returns [columns, rows]. `weights` are those of the codes that some columns may have."""
        columns = self._table.learnt
        sums, slots = np.tile(self._start, (count, 1)), np.zeros((len(columns), count), int)
        others = [place for place in random.permutation(self._drawn) if place not in weights]
        for known, place in enumerate((*weights, *others)):
            # Until a column is known, all rows are alike.
            chances = self.chances(sums if known else sums[:1], place)
            chances = np.broadcast_to(chances, (count, chances.shape[1]))
            if place in weights:
                own = columns[place]
                shares = np.bincount(own.slots, weights[place]) / np.bincount(
                    own.slots, own.weights
                )
                # A row goes on in proportion to how likely its earlier columns make this condition.
                likely = (chances @ shares) / chances.sum(axis=1)
                chosen = random.choice(count, count, p=likely / likely.sum())
                sums, slots, chances = sums[chosen], slots[:, chosen], chances[chosen] * shares
            totals = chances.cumsum(axis=1)
            drawn = (1 - random.random((count, 1), np.float32)) * totals[:, -1:]
            slots[place] = (totals < drawn).sum(axis=1)
            sums += self._terms[place][slots[place]]
        return slots


def _cells(
    column: Column, slots: Array, weights: Array | None, wanted: Condition | None, random: Random
) -> Array:
    codes = column.draw_codes(slots, random, weights) if column.groups else slots
    cells = column.draw_cells(codes, random)
    for value in wanted.among if wanted and column.ranked else ():
        # Drawn from its code's range, a cell would seldom hit the very value that is asked for.
        cells[codes == column.code(np.array([value]))[0]] = value
    return cells
