"""Infers each column's type, and parses its cells as that type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gradrail._spec.data import Column

from ...errors import InputError
from ..encoding import Array
from . import notation
from .columns import Type
from .layout import RawColumn

MAX_CATEGORIES = 1000
_MAX_EXACT = 2**53
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.I)


class Reading:
    """One column's distinct texts, and the ways in which they can be read."""

    def __init__(self, cells: RawColumn, wanted: Column) -> None:
        self.cells, self.wanted = cells, wanted
        self._counts = Counter(cells.texts)
        missing = notation.MISSING | {marker.lower() for marker in wanted.missing}
        self._texts = [text for text in self._counts if text.lower() not in missing]
        self._setting = f"`data.columns.{cells.name}"

    @cached_property
    def _numbers(self) -> notation.Numbers:
        return notation.read_numbers(self._texts)

    @cached_property
    def holds_numbers(self) -> bool:
        """True if the spec says that the column is numeric, or most of its cells are numbers.

        The remaining cells are then more likely to be mistakes than categories.
        """
        if self.wanted.type != "auto" or self.wanted.format:
            return self.wanted.type in ("numeric", "integer")
        if self.wanted.min is not None or self.wanted.max is not None:
            return True
        # A leading zero marks a code, such as a postcode, that would lose it as a number.
        if self.cells.declared == "text" or any(re.fullmatch(r"0\d+", t) for t in self._texts):
            return False
        readable = ~np.isnan(self._numbers.by_mark[self._numbers.best_marks()[0]])
        counts = np.array([self._counts[text] for text in self._texts])
        return bool(counts[readable].sum() > counts[~readable].sum())

    def decimal_mark(self) -> str | None:
        """Returns the decimal mark that fits this column best, or None if that is undecided."""
        marks = self._numbers.best_marks() if self.holds_numbers else []
        return marks[0] if len(marks) == 1 else None

    def read(self, mark: str | None, *, insist: bool) -> tuple[Type, Array]:
        """Returns the column's type and the value in each row.

        `mark` is the table's decimal mark, if known. Without `insist`, the column's own mark takes
        precedence. With `insist` and no mark, each number is read with the only mark that it can
        have.
        """
        if self.holds_numbers:
            return self._as_numbers(mark if insist else self.decimal_mark() or mark, insist=insist)
        if self.wanted.type in ("auto", "date"):
            forms = (
                [self.wanted.format] if self.wanted.format else notation.date_formats(self._texts)
            )
            if forms or self.wanted.type == "date":
                return self._as_dates(forms or ["ISO8601"])
        return "categorical", self._as_categories()

    def _as_numbers(self, mark: str | None, *, insist: bool) -> tuple[Type, Array]:
        point, comma = self._numbers.by_mark["."], self._numbers.by_mark[","]
        if mark is None:
            # `1.234` seldom means 1234 outside files with semicolons, but `1,234` is often either.
            doubtful = (point < comma) | (point > comma)
            if self.cells.usual_mark:
                doubtful &= np.array(["," in text for text in self._texts], bool)
            self._refuse(doubtful, "can be read in two ways. Set `data.decimal` to `.` or `,`.")
            point = np.where(np.isnan(point) & insist, comma, point)
        values = comma if mark == "," else point
        remedy = (
            f"Correct it, list it in {self._setting}.missing`, "
            f"or set {self._setting}: categorical`."
        )
        infinite = np.isinf(values) | np.array([*map(_INFINITE.fullmatch, self._texts)], bool)
        self._refuse(infinite, f"is not a finite number. {remedy}")
        self._refuse(np.isnan(values), f"is not a number, as the column's others are. {remedy}")
        markers = notation.read_numbers(self.wanted.missing).by_mark["."]
        values = np.where(np.isin(values, markers), np.nan, values)
        values = np.clip(values, self.wanted.min, self.wanted.max)
        fractions = np.abs(values - np.rint(values)) > 0
        if self.wanted.type == "integer":
            self._refuse(fractions, f"is not a whole number. Set {self._setting}: numeric`.")
        is_numeric = "numeric" in (self.wanted.type, self.cells.declared) or fractions.any()
        if self._numbers.unit:
            print(f"Column `{self.cells.name}` is read without its unit, {self._numbers.unit}.")
        if (is_numeric and self.wanted.type != "integer") or (np.abs(values) > _MAX_EXACT).any():
            return "numeric", self._numbers_by_row(values)
        return "integer", self._numbers_by_row(values)

    def _as_dates(self, forms: list[str]) -> tuple[Type, Array]:
        try:
            first, *others = [notation.read_dates(self._texts, form) for form in forms]
        except ValueError as error:
            raise InputError(f"data.columns.{self.cells.name}.format: {error}") from None
        for form, other in zip(forms[1:], others, strict=True):
            self._refuse(
                np.abs(first - other) > 0,
                f"can be read in two ways. Set {self._setting}.format` "
                f"to '{forms[0]}' or '{form}'.",
            )
        self._refuse(
            np.isnan(first),
            f"is not a date of the form {forms[0]}. Correct it, list it in "
            f"{self._setting}.missing`, or set {self._setting}.format`.",
        )
        return "datetime" if (first % 86_400 > 0).any() else "date", self._numbers_by_row(first)

    def _as_categories(self) -> Array:
        names = {text: "" if text in self.wanted.missing else text for text in self._counts}
        if self.wanted.type == "auto":
            names = self._usual_spellings(names)
        if (count := len(set(names.values()))) > MAX_CATEGORIES:
            raise InputError(
                f"{self.cells.source}, column `{self.cells.name}` has {count:,} different texts, "
                f"above the limit of {MAX_CATEGORIES:,} categories. If it holds names, ids or free "
                f"text, set {self._setting}` to `id` or `ignore`."
            )
        return self._by_row(names.items(), object)

    def _usual_spellings(self, names: dict[str, str]) -> dict[str, str]:
        """Maps spellings that differ only in case or a final dot to the most common one.

        `Paris` and `PARIS` are one category. Short texts are left alone, because `a` and `A`, or
        `mW` and `MW`, may well be two.
        """
        spellings: dict[str, str] = {}
        usual = {}
        for text in sorted(names, key=lambda text: (-self._counts[text], text)):
            key = unicodedata.normalize("NFKC", names[text]).casefold().removesuffix(".")
            usual[text] = spellings.setdefault(key, names[text]) if len(key) > 2 else names[text]
            if usual[text] != names[text]:
                print(
                    f"In column `{self.cells.name}`, {text!r:.60} is read as {usual[text]!r:.60}."
                )
        return usual

    def _numbers_by_row(self, values: Array) -> Array:
        known = zip(self._texts, values.tolist(), strict=True)
        return self._by_row(known, np.float64) + 0.0  # adding 0.0 turns -0.0 into 0.0

    def _by_row(self, values: Iterable[tuple[str, Any]], kind: type) -> Array:
        found: Array = pd.Series(self.cells.texts, dtype=object).map(dict(values)).to_numpy(kind)
        return found

    def _refuse(self, wrong: Array, complaint: str) -> None:
        if wrong.any():
            raise self.cells.problem(self._texts[wrong.argmax()], complaint)


def table_mark(readings: list[Reading]) -> str | None:
    """Returns the decimal mark on which the columns that reveal one agree, or else None."""
    marks = {reading.decimal_mark() for reading in readings} - {None}
    return marks.pop() if len(marks) == 1 else None
