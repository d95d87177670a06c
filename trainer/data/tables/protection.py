"""Takes out of a table what too few rows have to be copied out: rare categories and extremes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..encoding import Array, Random
from .columns import Column
from .combinations import Combinations
from .personal import MIN_COMMON_SHARE
from .rules import comparisons_of
from .table import Cells, KeptRule

# A column is learnt as its difference from another if that varies by less than this share of it.
_NARROW = 0.25


def protect(
    columns: Mapping[str, Column],
    given: Cells,
    rules: Sequence[KeptRule],
    min_rows: int,
    label: str | None,
) -> tuple[dict[str, Column], Cells]:
    """Returns the cells to learn, and the columns fitted to them."""
    random, cells = np.random.default_rng(0), dict(given)
    for name in (name for name in given if columns[name].type == "categorical" and name != label):
        column = columns[name]
        is_common = (column.weights >= min_rows) | (np.array(column.values) == "")
        # Only a column that the spec makes categorical can be left with hardly any common value.
        if column.weights[is_common].sum() >= MIN_COMMON_SHARE * column.weights.sum():
            cells[name] = among(column, is_common, cells[name], random)
    combined = [rule for rule in rules if rule.kind == "together"]
    for rule in combined:
        cells = Combinations(rule).mended(cells, random)
    cells |= {label: given[label]} if label else {}

    fixed = {label, *(name for rule in combined for name in rule.columns.values())}
    bases, fitted = _bases(columns, cells, rules, fixed), dict(columns)
    for name in (name for name in given if name != label):
        old, values, base = columns[name], cells[name], bases.get(name)
        values = old.rounded(values - cells[base]) if base else values
        if old.ranked and name not in fixed:
            ordered = np.sort(values[~np.isnan(values)])
            rank = min(min_rows, len(ordered) // 10 + 1)
            values = values.clip(ordered[rank - 1], ordered[-rank])
        new = Column.fit(name, old.type, values)
        is_text = old.type == "categorical"
        fitted[name] = new.changed(
            why=old.why,
            style=old.style,
            arrow_field=old.arrow_field,
            decimals=old.decimals,
            relative_to=base,
            replaced_rows=int((values != given[name]).sum()) if is_text else 0,
        )
    return fitted, cells


def among(column: Column, is_allowed: Array, cells: Array, random: Random) -> Array:
    """Replaces each category that is not allowed, or not known, by one drawn from the others."""
    codes, weights = column.code(cells), column.weights * is_allowed
    is_replaced = (codes < 0) | ~is_allowed[codes]
    drawn = random.choice(column.codes, len(codes), p=weights / weights.sum())
    return column.cells(np.where(is_replaced, drawn, codes))


def _bases(
    columns: Mapping[str, Column],
    cells: Cells,
    rules: Sequence[KeptRule],
    fixed: Collection[str | None],
) -> dict[str, str]:
    """Returns the column that each one closely follows, as a delivery does its order.

    No model could place two such dates to within a day, but their difference is easy to learn.
    """
    parts = [part for rule in rules for part in comparisons_of(rule)]
    fixed = {*fixed, *(str(part.left) for part in parts if part.sign == "==")}
    bases, spreads = dict[str, str](), dict[str, float]()
    for low, sign, high in parts:
        if not (isinstance(low, str) and isinstance(high, str) and sign.startswith("<")):
            continue
        is_alike = (columns[low].type, columns[low].decimals) == (
            columns[high].type,
            columns[high].decimals,
        )
        if {low, high} & fixed or not (is_alike and columns[high].ranked):
            continue
        gaps = (cells[high] - cells[low])[~np.isnan(cells[high])]
        ancestors = [low]
        while ancestors[-1] in bases:
            ancestors.append(bases[ancestors[-1]])
        limit = spreads.get(high, _NARROW * np.nanstd(cells[high]))
        if gaps.std() < limit and high not in ancestors:  # it is NaN if a base is missing
            bases[high], spreads[high] = low, float(gaps.std())
    return bases
