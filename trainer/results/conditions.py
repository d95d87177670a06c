"""The conditions of `--where`, which choose a segment of a table's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gradrail._spec.base import suggest

from ..data.encoding import Array
from ..data.tables import dates, notation
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding
from ..data.tables.writing import as_text
from ..errors import InputError

_SIGNS: dict[str, np.ufunc] = {
    "!=": np.not_equal,
    "<=": np.less_equal,
    ">=": np.greater_equal,
    "<": np.less,
    ">": np.greater,
}
_REST = re.compile(r"[`'\"]?\s*(==|!=|<=|>=|=|<|>)\s*(.*)", re.S)
_HOW = 'Write one such as `region=north` or `"age>=65"`.'


@dataclass
class Condition:
    """All that is asked of one column."""

    column: Column
    among: list[str | float] = field(default_factory=list)
    """If there are any, the value must be one of them."""
    tests: list[tuple[str, str | float]] = field(default_factory=list)

    def holds(self, cells: Array) -> Array:
        found = np.full(len(cells), not self.among)
        for value in self.among:
            found |= _equal(cells, value)
        for sign, value in self.tests:
            found &= ~_equal(cells, value) if sign == "!=" else _SIGNS[sign](cells, value)
        return found

    def possible_codes(self) -> Array:
        """Returns, for each of the column's codes, whether a value of it may meet the condition."""
        column = self.column
        found = self.holds(column.cells(np.arange(column.codes)))
        if column.ranked:
            named = np.array([*self.among, *(value for _, value in self.tests)], float)
            near = np.concatenate(
                [named, np.nextafter(named, -np.inf), np.nextafter(named, np.inf)]
            )
            near = near[(near >= column.bounds[0]) & (near <= column.bounds[-1])]
            found[column.code(near[self.holds(near)])] = True
        return found


def parse_conditions(texts: Sequence[str], table: TableEncoding) -> dict[str, Condition]:
    """Several values for one column are alternatives. All else must hold at once."""
    found: dict[str, Condition] = {}
    for text in texts:
        column, sign, given = _split(text.strip(), table)
        if column.type == "id":
            raise InputError(f"where: `{column.name}` is made up anew, so it cannot be chosen.")
        if column.type == "categorical" and sign not in ("=", "==", "!="):
            raise InputError(f"where: `{column.name}` holds categories, so use `=` or `!=`.")
        condition, value = found.setdefault(column.name, Condition(column)), _value(given, column)
        if sign in _SIGNS:
            condition.tests.append((sign, value))
        else:
            condition.among.append(value)
    computed = {name for rule in table.rules if "==" in rule.text for name in rule.columns.values()}
    for name, condition in found.items():
        is_drawn = not (condition.column.relative_to or name in computed)
        if is_drawn and not condition.possible_codes().any():
            raise InputError(f"where: no value of `{name}` fits. {_range_of(condition.column)}")
    return found


def _split(text: str, table: TableEncoding) -> tuple[Column, str, str]:
    """A name may hold any sign, so the table's own names are tried, the longest first."""
    bare, names = text.lstrip("`'\""), sorted(table.by_name, key=len, reverse=True)
    for spelling in (str, str.lower):
        for name in (name for name in names if spelling(bare[: len(name)]) == spelling(name)):
            if rest := _REST.fullmatch(bare[len(name) :]):
                return table.by_name[name], rest[1], rest[2]
    name, *rest_of_it = re.split(r"[=!<>]", bare, maxsplit=1)
    if not rest_of_it:
        raise InputError(f"where: {text!r:.60} compares nothing. {_HOW}")
    raise InputError(f"where: there is no column {name.strip()!r:.60}. {suggest(name, names)}")


def _value(given: str, column: Column) -> str | float:
    text = given[1:-1] if re.fullmatch(r"'.*'|\".*\"", given) else given
    if column.type == "categorical":
        names = [str(value) for value in column.values]
        alike = [name for name in names if name.casefold() == text.casefold()]
        if given in names or text in names or len(alike) == 1:
            return given if given in names else text if text in names else alike[0]
        raise InputError(
            f"where: `{column.name}` has no category {text!r:.60}, or it is too rare to be copied "
            f"out. {suggest(text, names)}"
        )
    if not text:
        return np.nan
    if column.type.startswith("date"):
        value, wanted = dates.read_dates([text], dates.ISO)[0], "a date such as 2024-12-31"
        # With no zone of its own, a time is in the zone that samples are written in.
        has_zone = re.search(r":\d\d.*[-+Z]", text)
        value -= column.style.zone_seconds if column.style and not has_zone else 0
    elif column.type in ("time", "duration"):
        value, wanted = dates.read_clocks([text])[0][0], "a time such as 13:45:00"
    else:
        value, wanted = notation.read_each_number([text], ".")[0], "a number such as 1234.5"
    if not np.isfinite(value):
        raise InputError(f"where: {text!r:.60} does not suit `{column.name}`. Write {wanted}.")
    return float(value)


def _equal(cells: Array, value: str | float) -> Array:
    return np.asarray(cells == value if value == value else np.isnan(cells))


def _range_of(column: Column) -> str:
    if column.type == "categorical" or not column.values:
        return "Its conditions rule each other out."
    low, high = as_text(column, column.bounds[[0, -1]])
    return f"Samples have values from {low} to {high}."
