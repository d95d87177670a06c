"""The encoding of one column of a table.

A data set holds each cell as a code: the index of its value in the column's `values`, or -1 for a
category that the job has never seen.
"""

from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtr, ndtri

from ..encoding import Array, Random
from .fakes import Fake
from .styles import DAY_SECONDS, Style

Type = Literal["numeric", "integer", "date", "datetime", "time", "duration", "categorical", "id"]
# A numeric column with at most this many distinct values is one-hot encoded, like categories.
MAX_CHOICES = 20
QUANTILES = 1000
# A value that fills this share of a column, as 0 often does, gets a one-hot slot of its own.
COMMON_SHARE = 0.2
# The scale of normal scores relative to one-hot values. Sharp thresholds are learnt better above 1.
SCORE_SCALE = 1.5
_EDGE = 1e-4  # keeps normal scores finite
_TAIL_VALUES = 24


class Column(BaseModel):
    """Dates are held as seconds since 1970, and times and durations as seconds."""

    name: str
    type: Type
    """An `id` is not learnt."""
    ranked: bool = False
    """If true, the networks see the normal score of a value's rank; if not, a one-hot vector."""
    values: list[str] | list[float] = []
    counts: list[int] = []
    """How much of the data each value stands for. With 1, it stands for a range around itself."""
    rows: list[int] = []
    """How many rows each code has. Where there are any, they are more exact than `counts`."""
    has_missing: bool = False
    """If true, the code after the last value's stands for a missing cell."""
    apart: list[int] = []
    """If ranked, the codes that get a one-hot slot instead of a rank. Slot 0 means "use the rank".
    """
    groups: list[int] = []
    """Each code's group, if the networks choose a group, and a code is then drawn by its `rows`."""
    decimals: int | None = None
    step: float | None = None
    """All values are a multiple of this apart."""
    relative_to: str | None = None
    """If given, `values` are differences from that column."""
    why: str = ""
    """How the column got its type."""
    replaced_rows: int = 0
    """How many rows had a category that is too rare to be copied out."""
    style: Style | None = None
    arrow_field: str | None = None
    fake: Fake | None = None
    """What an `id` is filled with. Without it, rows are numbered from 1."""

    @classmethod
    def fit(
        cls,
        name: str,
        kind: Type,
        cells: Array,
        *,
        as_choice: bool = False,
        as_released: bool = False,
    ) -> "Column":
        if kind == "categorical":
            names = sorted(set(cells), key=lambda text: (text.casefold(), text))
            return cls(name=name, type=kind, values=names).counted(cells)
        known = np.sort(cells[~np.isnan(cells)])
        values, counts = np.unique(known, return_counts=True)
        decimals = decimals_of(values)
        step = None if decimals is None or as_released else _step_of(values, decimals)
        if len(values) > QUANTILES and not as_choice:
            quantiles = np.quantile(known, np.linspace(0, 1, QUANTILES), method="nearest")
            # Without more values in the tails, the largest would stand for a thousandth of all.
            ranks = np.geomspace(1, 5 * len(known) / QUANTILES, _TAIL_VALUES).astype(int) - 1
            tails = np.setdiff1d(known[[*ranks, *(-1 - ranks)]], quantiles)
            values, counts = np.unique(
                [*quantiles, *(() if as_released else tails)], return_counts=True
            )
        ranked, has_missing = len(values) > MAX_CHOICES and not as_choice, len(known) < len(cells)
        is_apart = np.append(counts >= COMMON_SHARE * counts.sum(), has_missing)
        column = cls(
            name=name,
            type=kind,
            ranked=ranked,
            values=values.tolist(),
            counts=counts.tolist(),
            has_missing=has_missing,
            apart=np.flatnonzero(is_apart & ranked).tolist(),
            decimals=decimals,
            step=step,
        )
        return column if as_released else column.counted(cells)

    def counted(self, cells: Array) -> "Column":
        rows = np.bincount(self.code(cells), minlength=self.codes).clip(1)
        return self.changed(rows=rows.tolist())

    def changed(self, **fields: object) -> "Column":
        """Unlike `model_copy`, it leaves the cached properties behind."""
        return Column(**{name: getattr(self, name) for name in Column.model_fields} | fields)

    @property
    def codes(self) -> int:
        return len(self.values) + self.has_missing

    @cached_property
    def slots(self) -> Array:
        """Returns each code's group or, without groups, the code itself."""
        return np.array(self.groups or range(self.codes), int)

    @cached_property
    def choices(self) -> int:
        """Returns the width of the column's one-hot part, which follows its score if it has one."""
        if self.ranked:
            return len(self.apart) + bool(self.apart)
        return int(self.slots.max(initial=-1)) + 1

    @cached_property
    def weights(self) -> Array:
        """Returns each code's share of the rows, in any unit."""
        return np.array(self.rows or [*self.counts, 1, *[1] * self.codes][: self.codes], np.float64)

    def code(self, cells: Array) -> Array:
        if self.type == "categorical":
            places = self._places
            return np.array([places.get(cell, -1) for cell in cells], int)
        return np.where(
            np.isnan(cells), len(self.values), np.searchsorted(self.bounds[1:-1], cells)
        )

    def cells(self, codes: Array) -> Array:
        return np.asarray(self._cells[codes])

    def scores(self, codes: Array, spread: Array | float) -> Array:
        """Returns the normal scores of the codes' ranks, and 0 for the codes in `apart`.

        `spread`, from 0 to 1, places a value within the range of ranks that it shares with its
        ties.
        """
        starts, widths = self._shares[codes], np.diff(self._shares, append=1)[codes]
        ranks = (starts + widths * spread).clip(_EDGE, 1 - _EDGE)
        return np.where(self.choice(codes), 0, SCORE_SCALE * ndtri(ranks))

    def quantiles(self, codes: Array) -> Array:
        """Returns each value's quantile in the column, from 0 to 1."""
        weights = self.weights[: len(self.values)]
        found: Array = np.append((weights.cumsum() - weights / 2) / weights.sum(), 0.5)[codes]
        return found

    def choice(self, codes: Array) -> Array:
        if not self.ranked:
            return np.asarray(self.slots[codes])
        found: Array = (codes[:, np.newaxis] == self.apart) @ np.arange(1, len(self.apart) + 1)
        return found

    def decode(self, outputs: Array, random: Random) -> Array:
        logits, picked = outputs[:, self.ranked :], np.zeros(len(outputs), int)
        if self.choices:
            picked = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        if not self.ranked:
            return self.cells(self.draw_codes(picked, random) if self.groups else picked)
        ranks = ndtr(np.nan_to_num(outputs[:, 0].astype(np.float64) / SCORE_SCALE)).clip(
            _EDGE / 2, 1 - _EDGE / 2
        )
        codes = np.searchsorted(self._shares[1:-1], ranks)
        codes = np.where(picked, np.array([0, *self.apart])[picked], codes)
        return self._exact_or(codes, np.interp(ranks, self._shares, self.bounds))

    def draw_codes(self, slots: Array, random: Random, weights: Array | None = None) -> Array:
        """Draws a code from each of these slots, by `weights` or else by the column's own."""
        order = np.argsort(self.slots, kind="stable")
        totals = np.append(0, (self.weights if weights is None else weights)[order].cumsum())
        starts = np.searchsorted(self.slots[order], np.arange(self.slots.max() + 2))
        drawn = random.uniform(totals[starts[slots]], totals[starts[slots + 1]])
        places = np.searchsorted(totals, drawn, side="right") - 1
        return np.asarray(order[places.clip(starts[slots], starts[slots + 1] - 1)])

    def draw_cells(self, codes: Array, random: Random) -> Array:
        """Draws a value from the range that each code stands for."""
        if not self.ranked:
            return self.cells(codes)
        places = codes + random.random(len(codes))
        return self._exact_or(codes, np.interp(places, np.arange(len(self.bounds)), self.bounds))

    def rounded(self, cells: Array) -> Array:
        """Rounds to the precision in which the column is written."""
        if self.type == "date":
            cells = np.rint(cells / DAY_SECONDS) * DAY_SECONDS
        return np.asarray((cells if self.decimals is None else cells.round(self.decimals)) + 0.0)

    @cached_property
    def bounds(self) -> Array:
        """Returns the midpoints of neighbouring values, with the extremes at the ends."""
        values = np.array(
            [self.values[0], *self.values, self.values[-1]] if self.values else [0, 0], np.float64
        )
        bounds: Array = values[:-1] / 2 + values[1:] / 2
        return bounds

    def _exact_or(self, codes: Array, between: Array) -> Array:
        """A value that the data repeats is returned exactly. Others are interpolated."""
        if self.step:
            between = self.bounds[0] + np.rint((between - self.bounds[0]) / self.step) * self.step
        is_exact = np.array([*self.counts, 0])[codes] != 1
        return self.rounded(np.where(is_exact, self.cells(codes), between))

    @cached_property
    def _places(self) -> dict[object, int]:
        return {value: place for place, value in enumerate(self.values)}

    @cached_property
    def _cells(self) -> Array:
        return np.array([*self.values, np.nan], object if self.type == "categorical" else float)

    @cached_property
    def _shares(self) -> Array:
        """Returns the rank, from 0 to 1, at which each value begins, followed by 1."""
        is_ranked = ~np.isin(np.arange(len(self.values)), self.apart)
        weights = self.weights[: len(self.values)] * is_ranked
        return np.asarray(np.append(0, weights).cumsum() / weights.sum())


def decimals_of(values: Array) -> int | None:
    """Returns the fewest decimal places that write the values exactly, if 12 or fewer do."""
    is_exact = (np.abs(values) < 1e15).all()
    return next((n for n in range(13) if is_exact and (values.round(n) == values).all()), None)


def _step_of(values: Array, decimals: int) -> float | None:
    if len(values) <= MAX_CHOICES or np.abs(values).max() * 10**decimals >= 1e15:
        return None
    units = np.rint((values - values[0]) * 10**decimals).astype(np.int64)
    return float(np.gcd.reduce(units) / 10**decimals)
