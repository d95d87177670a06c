"""Infers each column's type, and parses its cells as that type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from gradrail._spec.columns import Column

from ...errors import InputError
from ..encoding import Array
from . import dates, notation
from .columns import MAX_CHOICES, Type
from .layout import RawColumn
from .styles import COMPACT_DATE, DAY_SECONDS, Style

MAX_CATEGORIES = 200_000
_MAX_EXACT = 2**53
_STYLED_TEXTS = 500
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.I)
_CODE = re.compile(r"(?=.*\d)[\w+/<>-]+")
_MIN_CODE_SHARE, _MAX_VERSIONS = 0.05, 50
_BIRTH = re.compile(r"birth|born|dob", re.I)
_DATED_NAME = re.compile(r"date|datum|born|birth|dob|signup|joined|created|_(at|on)$", re.I)
_MEASURED_NAME = re.compile(r"salary|income|wage|pay|price|cost|amount|total|zip|code|id$", re.I)
_LIKELY_SERIALS, _RECENT_SERIALS = (3_654, 55_153), (36_526, 49_675)  # 1910-2050, and 2000-2035


class Parsed(NamedTuple):
    type: Type
    values: Array
    """One for each row: a text if the column is categorical, and otherwise a number or NaN."""
    why: str
    """What the cells are, in words that quote none of them."""
    style: Style | None = None
    doubt: str = ""
    """What the user should check."""


class Reading:
    """One column's distinct texts, and the ways in which they can be read."""

    def __init__(self, cells: RawColumn, wanted: Column) -> None:
        self.cells, self.wanted = cells, wanted
        self.counts = Counter(cells.texts)
        missing = notation.MISSING | {marker.lower() for marker in wanted.missing}
        self.texts = [text for text in self.counts if text.lower() not in missing]
        """The distinct ones that do not stand for a missing value."""
        self._setting = f"`data.columns.{cells.name}"

    @cached_property
    def digits(self) -> list[str]:
        """Returns `texts` if all are digits alone, without the `.0` that pandas may have added."""
        found = [text.removesuffix(".0") for text in self.texts]
        return found if all(map(str.isdecimal, found)) else []

    @cached_property
    def _numbers(self) -> notation.Numbers:
        return notation.read_numbers(self.texts)

    @cached_property
    def _are_numbers(self) -> Array:
        return np.asarray(~np.isnan(self._numbers.by_mark[self._numbers.best_marks()[0]]))

    @cached_property
    def holds_numbers(self) -> bool:
        """True if the spec says that the column is numeric, or most of its cells are numbers.

        The remaining cells are then more likely to be mistakes than categories.
        """
        if self.wanted.is_dated or self.wanted.type not in ("auto", "numeric", "integer"):
            return False
        if self.wanted.type != "auto" or self.wanted.bounds != (None, None):
            return not (self.wanted.type == "integer" and self._would_merge)
        if self.cells.declared == "text" or self._share_of(self._are_numbers) <= 0.5:
            return False
        return not (self._why_codes or self._are_compact_dates)

    @cached_property
    def _why_codes(self) -> str:
        """Says why cells that are mostly numbers must be kept as they are written, if they must."""
        texts = self.texts
        if any(re.fullmatch(r"0\d+", text) for text in texts):
            return "codes with leading zeros"
        if self.cells.as_released or not self._are_numbers.any():
            return ""
        if self._would_merge:
            return "integers that are too long to compute with"
        if self.cells.declared:
            return ""
        if all(re.fullmatch(r"\+\d+", text) for text in texts):
            return "codes that begin with +"
        is_few = len(texts) <= MAX_CHOICES
        if is_few and all(re.fullmatch(r"\d\d?[-+]?", text) for text in texts):
            return "grades with signs" * (not all(map(str.isdigit, texts)))
        if len(texts) <= _MAX_VERSIONS and all(re.fullmatch(r"\d+(\.\d+)?", t) for t in texts):
            fractions = [value for value in map(float, texts) if value % 1]
            return "version numbers" * (len(set(fractions)) < len(fractions))
        numbers = [text for text, it in zip(texts, self._are_numbers, strict=True) if it]
        others = [text for text, it in zip(texts, self._are_numbers, strict=True) if not it]
        are_codes = all(map(_CODE.fullmatch, others)) or (
            len(others) > 2 and all(map(str.isalnum, others))
        )
        is_common = self._share_of(~self._are_numbers) >= _MIN_CODE_SHARE
        is_mixed = is_common and are_codes and all(map(str.isdigit, numbers))
        return "codes, some of digits alone" * is_mixed

    @cached_property
    def _would_merge(self) -> bool:
        """True for integers that a float cannot hold exactly, unless they are a measurement."""
        if self.cells.as_released or self.wanted.bounds != (None, None):
            return False
        if not all(re.fullmatch(r"-?\d{1,300}", text) for text in self.texts):
            return False
        floats = set(map(float, self.texts))
        is_measured = len(floats) == len(self.texts) > max(len(self.cells.texts) / 2, MAX_CHOICES)
        return max(map(abs, floats), default=0) >= _MAX_EXACT and not is_measured

    @cached_property
    def _are_compact_dates(self) -> bool:
        return not self.cells.as_released and dates.are_compact_dates(self.texts)

    @cached_property
    def _date_formats(self) -> list[str]:
        if self.wanted.format or self._are_compact_dates:
            return [self.wanted.format or COMPACT_DATE]
        return dates.date_formats(self.texts, as_released=self.cells.as_released)

    @cached_property
    def _clocks(self) -> tuple[Array, bool]:
        return dates.read_clocks(self.texts)

    @cached_property
    def holds_times(self) -> bool:
        """True if most cells are dates, times or durations."""
        return bool(self._date_formats) or self._share_of(~np.isnan(self._clocks[0])) > 0.9

    def decimal_mark(self) -> str | None:
        """Returns the decimal mark that fits this column best, or None if that is undecided."""
        marks = self._numbers.best_marks() if self.holds_numbers else []
        return marks[0] if len(marks) == 1 else None

    def read(self, mark: str | None, *, insist: bool, trained: Style | None = None) -> Parsed:
        """Returns the column's type and the value in each row.

        `mark` is the table's decimal mark, if known. Without `insist`, the column's own mark takes
        precedence. With `insist` and no mark, each number is read with the only mark that it can
        have. What the cells leave open is read as it was in training, by the style `trained`.
        """
        kind = self.wanted.type
        if self.cells.declared == "nested":
            raise InputError(
                f"{self.cells.source}, column `{self.cells.name}`: lists and records cannot be "
                f"learnt. Set {self._setting}` to `ignore`."
            )
        if self.holds_numbers:
            if self.cells.declared in ("numeric", "decimal"):  # whatever the training data's mark
                return self._as_numbers(".", insist=True)
            known = trained.decimal if trained else None
            if trained and trained.places == 0 and not self.cells.usual_mark:
                # Between semicolons, `77.516` in a column of whole numbers is in thousands.
                known = "," if any("." in text for text in self.texts) else "."
            mark = mark if insist else self.decimal_mark() or mark or known
            return self._as_numbers(mark, insist=insist)
        if self.wanted.is_dated or (kind == "auto" and self._date_formats):
            return self._as_dates(trained)
        is_timed = kind == "auto" and not self.cells.as_released and self.holds_times
        if is_timed or kind in ("time", "duration"):
            return self._as_clocks()
        why = self._why_codes if self._share_of(self._are_numbers) > 0.5 else ""
        return Parsed("categorical", self._as_categories(), why or "texts that repeat")

    def _as_numbers(self, mark: str | None, *, insist: bool) -> Parsed:
        point, comma = self._numbers.by_mark["."], self._numbers.by_mark[","]
        if mark is None:
            # `1.234` seldom means 1234 outside files with semicolons, but `1,234` is often either.
            doubtful = (point < comma) | (point > comma)
            if self.cells.usual_mark:
                doubtful &= np.array(["," in text for text in self.texts], bool)
            self._refuse(doubtful, "can be read in two ways. Set `data.decimal` to `.` or `,`.")
            point = np.where(np.isnan(point) & insist, comma, point)
        values = comma if mark == "," else point
        remedy = (
            f"Correct it, list it in {self._setting}.missing`, "
            f"or set {self._setting}: categorical`."
        )
        infinite = np.isinf(values) | np.array([*map(_INFINITE.fullmatch, self.texts)], bool)
        self._refuse(infinite, f"is not a finite number. {remedy}")
        self._refuse(np.isnan(values), f"is not a number, as the column's others are. {remedy}")
        style = notation.number_style(*self._some(values), mark or ".")
        markers = notation.read_numbers(self.wanted.missing).by_mark["."]
        values = np.clip(np.where(np.isin(values, markers), np.nan, values), *self.wanted.bounds)
        fractions = np.abs(values - np.rint(values)) > 0
        if self.wanted.type == "integer":
            self._refuse(fractions, f"is not a whole number. Set {self._setting}: numeric`.")
        is_numeric = "numeric" in (self.wanted.type, self.cells.declared) or fractions.any()
        if self._numbers.unit:
            print(f"Column `{self.cells.name}` is read without its unit, {self._numbers.unit}.")
        is_vast = (np.abs(values) > _MAX_EXACT).any()
        is_vast &= self.cells.as_released or not all(t.lstrip("-").isdigit() for t in self.texts)
        if (is_numeric and self.wanted.type != "integer") or is_vast:
            found = self._parsed("numeric", values, "numbers", style)
        else:
            found = self._parsed("integer", values, "whole numbers", style)
        return found._replace(doubt=self._doubt_of_serials(values))

    def _doubt_of_serials(self, values: Array) -> str:
        known, name = values[~np.isnan(values)], self.cells.name
        is_named = bool(_DATED_NAME.search(name))
        is_unnamed = len(self.texts) > MAX_CHOICES and not _MEASURED_NAME.search(name)
        earliest, latest = _LIKELY_SERIALS if is_named else _RECENT_SERIALS
        is_open = self.wanted.type == "auto" and (is_named or is_unnamed)
        if not (is_open and known.size and earliest <= known.min() <= known.max() <= latest):
            return ""
        return (
            f"Column `{self.cells.name}` looks like a spreadsheet's serial numbers for dates, and "
            f"is learnt as numbers. Set {self._setting}` to `date` for dates, or to `numeric`."
        )

    def _as_dates(self, trained: Style | None) -> Parsed:
        if not self._date_formats and self.texts and self._are_numbers.all():
            serials = self._numbers.by_mark[self._numbers.best_marks()[0]]
            self._refuse((serials < 1) | (serials >= 1e5), "is neither a date nor a serial number.")
            seconds = np.rint((serials - dates.SERIAL_OF_1970) * DAY_SECONDS)
            style = Style(pattern="%Y-%m-%d" + " %H:%M:%S" * bool((serials % 1).any()))
            return self._dated(seconds, "a spreadsheet's serial numbers for dates", style)
        forms = self._date_formats or [dates.ISO]
        known = (trained.pattern or "").replace("%-", "%") if trained else ""
        forms = [known] if known in forms else forms
        try:
            first, *others = [dates.read_dates(self.texts, form) for form in forms]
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
        first_year, why = None, f"dates of the form {forms[0]}"
        if self.cells.as_released:
            first = np.floor(first)
        elif "%y" in forms[0]:
            is_past = bool(_BIRTH.search(self.cells.name))
            first_year = trained.first_year if trained else None
            first_year = first_year or dates.first_year_of(first, is_past=is_past)
            first = dates.read_dates(self.texts, forms[0], first_year)
            why += f", in the hundred years from {first_year}"
        return self._dated(first, why, dates.date_style(*self._some(first), forms[0], first_year))

    def _dated(self, seconds: Array, why: str, style: Style) -> Parsed:
        kind: Type = "datetime" if (seconds % DAY_SECONDS > 0).any() else "date"
        return self._parsed(kind, np.clip(seconds, *self.wanted.bounds), why, style)

    def _as_clocks(self) -> Parsed:
        values, are_times = self._clocks
        remedy = f"Correct it, or list it in {self._setting}.missing`."
        self._refuse(np.isnan(values), f"is not a time or duration, such as 13:45:00. {remedy}")
        if are_times and self.wanted.type != "duration" and self.cells.declared != "duration":
            style = dates.time_style(*self._some(values))
            return self._parsed("time", values, "times of day", style)
        style = dates.duration_style(*self._some(values))
        return self._parsed("duration", values, "durations", style)

    def _some(self, values: Array) -> tuple[list[str], Array]:
        """Returns texts from all over the column, and their values."""
        every = len(values) // _STYLED_TEXTS + 1
        return self.texts[::every], values[::every]

    def _parsed(self, kind: Type, values: Array, why: str, style: Style) -> Parsed:
        known = dict(zip(self.texts, values.tolist(), strict=True))
        markers = [text for text in self.counts if np.isnan(known.get(text, np.nan))]
        style.missing = max(markers, key=self.counts.__getitem__, default="")
        by_row = self._by_row(known.items(), np.float64) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return Parsed(kind, by_row, why, style)

    def _share_of(self, chosen: Array) -> float:
        """Returns the share of the filled cells that these of `texts` have."""
        counts = np.array([self.counts[text] for text in self.texts])
        return float(counts[chosen].sum() / max(counts.sum(), 1)) if len(counts) else 0.0

    def _as_categories(self) -> Array:
        names = {text: "" if text in self.wanted.missing else text for text in self.counts}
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
        for text in sorted(names, key=lambda text: (-self.counts[text], text)):
            key = unicodedata.normalize("NFKC", names[text]).casefold().removesuffix(".")
            usual[text] = spellings.setdefault(key, names[text]) if len(key) > 2 else names[text]
            if usual[text] != names[text]:
                print(
                    f"In column `{self.cells.name}`, {text!r:.60} is read as {usual[text]!r:.60}."
                )
        return usual

    def _by_row(self, values: Iterable[tuple[str, Any]], kind: type) -> Array:
        by_text, texts = dict(values), self.cells.texts
        return np.fromiter(map(by_text.get, texts, repeat(np.nan)), kind, len(texts))

    def _refuse(self, wrong: Array, complaint: str) -> None:
        if wrong.any():
            raise self.cells.problem(self.texts[wrong.argmax()], complaint)


def table_mark(readings: list[Reading]) -> str | None:
    """Returns the decimal mark on which the columns that reveal one agree, or else None."""
    marks = {reading.decimal_mark() for reading in readings} - {None}
    return marks.pop() if len(marks) == 1 else None
