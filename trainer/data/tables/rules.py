"""Checks a table's rules, and makes drawn rows keep them.

In a rule, dates, times and durations count in days. A comparison holds wherever one of its cells
is missing.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import numpy as np

from gradrail._spec.rules import Expression, Operation, names_in, parse_rule

from ..encoding import Array, Random
from .columns import Column
from .combinations import Combinations
from .styles import DAY_SECONDS
from .table import Cells, KeptRule, count_rows, take

_SIGNS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
Columns = Mapping[str, Column]


def unit_of(column: Column) -> int:
    """Returns how many of the column's own units count as 1 in a rule."""
    return DAY_SECONDS if column.type in ("date", "datetime", "time", "duration") else 1


def tolerance_of(column: Column, values: Array) -> Array:
    """Returns how far rounding can have moved each value, in the units of a rule."""
    if column.decimals is None:
        return np.asarray(1e-6 * np.abs(values))
    last_place = 1 if column.type == "date" else 10.0**-column.decimals / unit_of(column)
    return np.asarray(0.500001 * last_place + 1e-12 * np.abs(values))


def comparisons_of(rule: KeptRule) -> list[Operation]:
    """Returns the rule's comparisons, in the table's own names for its columns."""

    def renamed(it: Expression) -> Expression:
        if isinstance(it, Operation):
            return Operation(renamed(it.left), it.sign, renamed(it.right))
        return rule.columns[it] if isinstance(it, str) else it

    parts = parse_rule(rule.text) if rule.kind == "comparison" else []
    return [Operation(renamed(it.left), it.sign, renamed(it.right)) for it in parts]


def value_of(expression: Expression, cells: Cells, columns: Columns) -> Array:
    if isinstance(expression, Operation):
        sides = (value_of(side, cells, columns) for side in (expression.left, expression.right))
        with np.errstate(all="ignore"):
            return np.asarray(_SIGNS[expression.sign](*sides))
    if not isinstance(expression, str):
        return np.full(count_rows(cells), expression)
    unit = unit_of(columns[expression])
    return cells[expression] if unit == 1 else cells[expression] / unit


def holds(comparison: Operation, cells: Cells, columns: Columns) -> Array:
    found, target = value_of(comparison, cells, columns), comparison.left
    if comparison.sign == "==" and columns[str(target)].type != "categorical":
        values = value_of(target, cells, columns)
        errors = np.abs(values - value_of(comparison.right, cells, columns))
        found = errors <= tolerance_of(columns[str(target)], values)
    return np.asarray(found | ~_is_complete(comparison, cells))


class RuleKeeper:
    """Keeps all rules but uniqueness, which is a matter of more than one row."""

    def __init__(
        self, rules: Sequence[KeptRule], columns: Columns, keep_first: Collection[str] = ()
    ) -> None:
        """Where a combination must change, it spares the columns in `keep_first` if it can."""
        self._columns = columns
        together = [rule for rule in rules if rule.kind == "together"]
        self._together = [Combinations(rule, keep_first) for rule in together]
        self._combined = [name for rule in together for name in rule.columns.values()]
        self._comparisons = [part for rule in rules for part in comparisons_of(rule)]
        formulas = {str(it.left): it for it in self._comparisons if it.sign == "=="}
        order: list[str] = list(formulas)
        with suppress(CycleError):
            needs = {name: [*names_in(formula.right)] for name, formula in formulas.items()}
            order = list(TopologicalSorter(needs).static_order())
        self._formulas = [formulas[name] for name in order if name in formulas]

    @property
    def computed(self) -> list[str]:
        """Returns the columns whose drawn values a formula replaces."""
        return [str(formula.left) for formula in self._formulas]

    @property
    def always_computed(self) -> list[str]:
        """Returns those of `computed` whose drawn values would serve for nothing at all."""
        columns, needed = self._columns, set(self._combined)
        needed.update(name for formula in self._formulas for name in names_in(formula.right))
        return [
            name
            for name, formula in zip(self.computed, self._formulas, strict=True)
            if name not in needed and columns[name].type != "categorical"
            if not any(columns[other].has_missing for other in names_in(formula))
        ]

    def kept(self, cells: Cells, random: Random) -> Cells:
        """Returns the rows that keep the rules, once combinations and formulas are put right.

        Leaving a row out distorts less than moving its values. But a model that breaks an order in
        most rows might never finish that way, so then the values are moved.
        """
        for combinations in self._together:
            cells = combinations.mended(cells, random)
        is_kept = self._all_hold(cells := self._with_formulas(cells))
        for _ in self._comparisons if is_kept.size and is_kept.mean() < 0.5 else ():
            for comparison in self._comparisons:
                cells = self._in_order(comparison, cells)
            if (is_kept := self._all_hold(cells := self._with_formulas(cells))).all():
                break
        return take(cells, is_kept)

    def _all_hold(self, cells: Cells) -> Array:
        each = [holds(comparison, cells, self._columns) for comparison in self._comparisons]
        each += [combinations.holds(cells) for combinations in self._together]
        return np.asarray(np.all([np.ones(count_rows(cells), bool), *each], axis=0))

    def _with_formulas(self, cells: Cells) -> Cells:
        for formula in self._formulas:
            column = self._columns[str(formula.left)]
            values = value_of(formula.right, cells, self._columns)
            is_set = _is_complete(formula, cells)
            if column.type != "categorical":
                values = column.rounded(values * unit_of(column))
                is_set &= np.isfinite(values)
            cells = cells | {column.name: np.where(is_set, values, cells[column.name])}
        return cells

    def _in_order(self, comparison: Operation, cells: Cells) -> Cells:
        """Raises the larger side's column to the other side, or else lowers the smaller's."""
        left, sign, right = comparison
        for name, other, direction in ((right, left, 1), (left, right, -1)):
            if sign.startswith("<") and isinstance(name, str) and name not in self.computed:
                column = self._columns[name]
                limits = value_of(other, cells, self._columns) * unit_of(column)
                step = DAY_SECONDS if column.type == "date" else 10.0 ** -(column.decimals or 0)
                moved = column.rounded(limits + direction * (column.step or step) * (sign == "<"))
                is_moved = ~holds(comparison, cells, self._columns) & np.isfinite(moved)
                return cells | {name: np.where(is_moved, moved, cells[name])}
        return cells


def _is_complete(comparison: Operation, cells: Cells) -> Array:
    own = (cells[name] for name in names_in(comparison))
    return np.asarray(np.all([it != "" if it.dtype == object else it == it for it in own], axis=0))
