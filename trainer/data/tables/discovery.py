"""Finds a private table's types, ranges, categories and distributions, at a cost in privacy.

Every result is a histogram with Gaussian noise, to which a row adds 1 in at most one place. The
histograms' shares add up to 1, so together they are one Gaussian mechanism of sensitivity 1, which
is what the accountant is told. Where the places are not known in advance, only those are kept whose
count one row alone would not reach, except with the chance that is set aside from δ (Wilkins et al.
2022). Each cell is read by itself, and no cell is ever refused.
"""

import math
import re
import secrets
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TypeVar, get_args

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gradrail._protocol import Discovery
from gradrail._spec import data as spec
from gradrail._spec.columns import Column as ColumnSpec
from gradrail._spec.columns import FakeKind

from ..encoding import Array
from . import dates, notation, personal
from .columns import COMMON_SHARE, MAX_CHOICES, QUANTILES, Column, Type, decimals_of
from .fakes import Fake
from .layout import RawColumn
from .protection import among
from .styles import DAY_SECONDS, Style

Key = TypeVar("Key", bound=Hashable)
# Each histogram's share of what one column may spend.
_VALUES, _MAGNITUDES, _ZOOM, _SHAPE, _DECIMALS = 0.5, 0.15, 0.1, 0.2, 0.05
_ZOOM_BINS, _SHAPE_BINS, _MAX_DECIMALS = 16, 24, 6
# Counts of known places are taken as 0 below this many standard deviations of the noise.
_SIGNIFICANT = 2.0
_LEADING_ZERO = re.compile(r"0\d+")
_FOUND = "found privately"
_LOOKS: tuple[personal.Kind, ...] = ("id", *get_args(FakeKind))
_DECADE_SECONDS = 3652.5 * DAY_SECONDS


class NoisyCounter:
    def __init__(self, discovery: Discovery, columns: int) -> None:
        self._noise = discovery.noise_multiplier * math.sqrt(columns)
        # Two of a column's histograms have places that come from the data.
        self._reach = -float(ndtri(discovery.delta / (2 * columns)))
        self._random = np.random.default_rng(secrets.randbits(256))

    def of_known(self, counts: Array, share: float) -> Array:
        deviation = self._noise / math.sqrt(share)
        noisy = np.rint(counts + self._random.normal(0, deviation, len(counts)))
        return np.where(noisy > _SIGNIFICANT * deviation, noisy, 0)

    def of_unknown(self, keys: Iterable[Key], share: float) -> dict[Key, int]:
        """Returns the frequent keys, in an order that tells nothing more of the data."""
        deviation, counts = self._noise / math.sqrt(share), Counter(keys)
        noisy = np.array([*counts.values()]) + self._random.normal(0, deviation, len(counts))
        kept = zip(counts, noisy, strict=True)
        found = {key: round(count) for key, count in kept if count > 1 + self._reach * deviation}
        return dict(sorted(found.items(), key=lambda item: repr(item[0])))


def discover(
    cells: RawColumn, wanted: ColumnSpec, config: spec.Data, counter: NoisyCounter
) -> Column:
    """What the spec says of the column is kept."""
    name, (numbers, moments) = cells.name, _parse(cells, wanted, config)
    texts = _texts(cells, wanted)
    if wanted.categories:
        names = list(dict.fromkeys(wanted.categories + [""] * wanted.optional))
        counts = Counter(text.casefold() for text in texts)
        alike = Counter(map(str.casefold, names))
        exact = Counter(texts)
        own = [counts[it.casefold()] if alike[it.casefold()] == 1 else exact[it] for it in names]
        rows = counter.of_known(np.array(own), 1.0).clip(1).astype(int).tolist()
        return Column(name=name, type="categorical", values=names, rows=rows)

    frequent = counter.of_unknown(texts, _VALUES)
    places = map(_magnitude, numbers.tolist(), moments.tolist(), texts)
    magnitudes = counter.of_unknown(places, _MAGNITUDES)
    shares = Counter[str]()
    for (kind, _), count in magnitudes.items():
        shares[kind] += count
    kind = max(("text", "number", "date"), key=shares.__getitem__)
    if wanted.is_dated or wanted.is_described or wanted.type in ("numeric", "integer"):
        kind = "date" if wanted.is_dated else "number"
    known = {text: count for text, count in frequent.items() if text}
    named, is_open = personal.kind_by_name(name), wanted.type == "auto" and not wanted.is_described
    is_named = named or personal.is_named_like_an_id(name)
    is_coded = personal.is_named_like_a_code(name) or any(map(_LEADING_ZERO.fullmatch, known))
    if wanted.type == "categorical" or (is_open and known and is_coded):
        kind = "text"
    has_range = wanted.is_described or any(found == kind for found, _ in magnitudes)
    if not known and (kind == "text" or not has_range or (is_open and is_named)):
        looks = Counter({it: magnitudes.get(("text", float(n)), 0) for n, it in enumerate(_LOOKS)})
        fake = Fake(kind=named or looks.most_common(1)[0][0], locale=config.locale)
        why = "no value is common enough to be found privately"
        return Column(name=name, type="id", fake=fake, why=why)
    if kind == "text" or not has_range:
        values, rows = list(frequent), list(frequent.values())
        return Column(name=name, type="categorical", values=values, rows=rows, why=_FOUND)

    quantities = moments if kind == "date" else numbers
    common = Counter[float]()
    for text, count in known.items():
        if not math.isnan(value := float(quantities[texts.index(text)])):
            common[value] += count
    edges = [edge for found, it in magnitudes if found == kind for edge in _edges(found, it)]
    low, high = wanted.bounds
    low, high = min(edges) if low is None else low, max(edges) if high is None else high
    rest = quantities[~np.isnan(quantities) & ~np.isin(quantities, [*common])]
    gaps = magnitudes.get(("missing", 0.0), 0)
    missing = wanted.optional or bool(gaps and not wanted.is_described)
    column = _quantity(name, kind, rest, common, (min(low, high), high), wanted, counter)
    rows = column.rows + [gaps or 1] * missing
    apart = column.apart + [len(column.values)] * (missing and column.ranked)
    return column.changed(has_missing=missing, rows=rows, apart=apart, why=_FOUND)


def read_discovered(
    column: Column, cells: RawColumn, wanted: ColumnSpec, config: spec.Data
) -> Array:
    """Reads each cell as the nearest value that the column has, or else as a random one."""
    random = np.random.default_rng(0)
    if column.type == "categorical":
        texts = np.array(_texts(cells, wanted), object)
        return among(column, np.ones(column.codes, bool), texts, random)
    numbers, moments = _parse(cells, wanted, config)
    values = moments if column.type.startswith("date") else numbers
    drawn = random.choice(column.codes, len(values), p=column.weights / column.weights.sum())
    return values if column.has_missing else np.where(np.isnan(values), column.cells(drawn), values)


def _texts(cells: RawColumn, wanted: ColumnSpec) -> list[str]:
    return ["" if text in wanted.missing else text for text in cells.texts]


def _parse(cells: RawColumn, wanted: ColumnSpec, config: spec.Data) -> tuple[Array, Array]:
    """Returns each cell as a number and as a date, or NaN."""
    codes, distinct = pd.factorize(np.array(_texts(cells, wanted), object))
    marks = (
        [config.decimal] if config.decimal else [",", "."] if not cells.usual_mark else [".", ","]
    )
    first, *other = (notation.read_each_number(list(distinct), mark) for mark in marks)
    numbers = np.where(np.isnan(first), other[0], first) if other else first
    is_shaped = [bool(wanted.format) or text[4:5] == "-" for text in distinct]
    moments = dates.read_dates(list(np.where(is_shaped, distinct, "")), wanted.format or dates.ISO)
    return np.where(np.abs(numbers) < 1e300, numbers, np.nan)[codes], moments[codes]


def _magnitude(number: float, moment: float, text: str) -> tuple[str, float]:
    """Returns the cell's kind, with a date's decade, a number's power of 2, or a text's look."""
    if not math.isnan(moment):
        return "date", moment // _DECADE_SECONDS
    if not math.isnan(number):
        return "number", math.copysign(2.0 ** math.frexp(number)[1], number) if number else 0.0
    if text.lower() in notation.MISSING:
        return "missing", 0.0
    return "text", float(_LOOKS.index(personal.kind_of_cell(text)))


def _edges(kind: str, magnitude: float) -> tuple[float, float]:
    if kind == "date":
        return magnitude * _DECADE_SECONDS, (magnitude + 1) * _DECADE_SECONDS
    return magnitude / 2, magnitude


def _quantity(
    name: str,
    kind: str,
    rest: Array,
    common: Counter[float],
    bounds: tuple[float, float],
    wanted: ColumnSpec,
    counter: NoisyCounter,
) -> Column:
    """`common` are the frequent values with their noisy counts, and `rest` all other cells."""
    unit = DAY_SECONDS if kind == "date" else 1
    places = np.zeros(len(rest), int)
    for decimals in range(_MAX_DECIMALS):
        places += (rest / unit).round(decimals) != rest / unit
    seen = counter.of_known(np.bincount(places, minlength=_MAX_DECIMALS + 1), _DECIMALS)
    decimals = int(seen.argmax()) if seen.any() else 0
    decimals = max(decimals, decimals_of(np.array([0.0, *common]) / unit) or 0)
    decimals = 0 if wanted.type == "integer" else decimals

    edges = np.linspace(*bounds, _ZOOM_BINS + 1)
    filled = np.flatnonzero(counter.of_known(_histogram(rest, edges), _ZOOM))
    if len(filled):
        edges = np.linspace(edges[filled[0]], edges[filled[-1] + 1], _SHAPE_BINS + 1)
    counts = counter.of_known(_histogram(rest, edges), _SHAPE)
    counts = counts if counts.any() or common else np.ones(len(counts))
    weights = Counter(dict.fromkeys(common, 0.0))
    for count, low, high in zip(counts, edges, edges[1:], strict=False):
        grid = np.linspace(low, high, QUANTILES // _SHAPE_BINS)[:-1] / unit
        grid = np.setdiff1d(grid.round(decimals) * unit, [*common]) if count else grid[:0]
        weights.update(dict.fromkeys(grid.round(6).tolist(), count / max(len(grid), 1)))
    weights.update(common)

    values = np.array(sorted(weights))
    inside = values[values == np.clip(values, *wanted.bounds)]
    values = inside if len(inside) else np.array(bounds[:1])
    rows = np.maximum([round(weights[value]) for value in values.tolist()], 1)
    found: Type = ("integer", "numeric")[bool(decimals) or wanted.type == "numeric"]
    ranked = len(values) > MAX_CHOICES
    return Column(
        name=name,
        type=("datetime" if decimals else "date") if kind == "date" else found,
        ranked=ranked,
        values=values.tolist(),
        counts=[2 if value in common else 1 for value in values.tolist()],
        rows=rows.tolist(),
        apart=np.flatnonzero((rows >= COMMON_SHARE * rows.sum()) & ranked).tolist(),
        decimals=0 if kind == "date" else decimals,
        style=Style(pattern=wanted.format) if wanted.format else None,
    )


def _histogram(values: Array, edges: Array) -> Array:
    """Values beyond the ends count in the outermost bins."""
    return np.bincount(np.searchsorted(edges[1:-1], values, "right"), minlength=len(edges) - 1)
