"""Finds the table among a sheet's rows: below any title, without empty rows and totals."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradrail._spec.data import MAX_COLUMNS, Data

from ...errors import InputError
from .notation import MISSING
from .styles import Dialect

MAX_CELLS = 30_000_000
_MAX_BLANK_ROWS = 100_000
_TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.I)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?", re.I)
_UNIT = re.compile(r"[(\[].{1,20}[)\]]|(in )?[^\d\s]{1,12}[23]?")
_FENCE = re.compile(r"```\w*")


class Row(NamedTuple):
    number: int
    """The row's number, as a spreadsheet shows it."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class RawColumn(NamedTuple):
    """One column, as text."""

    source: str
    name: str
    texts: Sequence[str]
    rows: Sequence[int]
    usual_mark: str | None = "."
    """The decimal mark to take if no number in the table shows which it is."""
    declared: str | None = None
    """`text`, `numeric`, `decimal`, `duration` or `nested`, if the file has types."""
    lines: Sequence[int] | None = None
    """In a text file, the line at which each row begins."""
    dialect: Dialect = Dialect()
    arrow_field: str | None = None
    """From a Parquet file, the column's name and type there, as Arrow serialises them."""
    is_index: bool = False
    """True for a pandas index that has no name."""
    as_released: bool = False
    """True if it must be read as the first release did, which wrote the job's checkpoint."""

    def locate(self, index: int) -> str:
        place = f"line {self.lines[index]}" if self.lines else f"row {self.rows[index]}"
        return f"{self.source}, {place}"

    def only(self, indices: Sequence[int]) -> "RawColumn":
        if indices == [*range(len(self.texts))]:
            return self
        texts, rows = ([items[index] for index in indices] for items in (self.texts, self.rows))
        return self._replace(texts=texts, rows=rows, lines=None)  # type: ignore[arg-type]

    def problem(self, text: str, complaint: str) -> InputError:
        row = self.rows[self.texts.index(text)]
        return InputError(
            f"{self.source}, row {row:,}, column `{self.name}`: {text!r:.60} {complaint}"
        )


class Purpose(NamedTuple):
    """What a table is read for."""

    makes_rows: bool = False
    """For synthetic rows, which must keep the data's rules and must not repeat its secrets."""
    is_predicted: bool = False
    """For predictions, which need a row for each of the file's."""
    as_released: bool = False
    """To go on from a checkpoint of the first release, whose columns must stay as they were."""
    is_private: bool = False
    is_binned: bool = False
    """For a model that sees each quantity as one of a few bins."""


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has more than the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. "
            "Train on part of it."
        )


def find_table(
    source: str, given: Iterable[Row], config: Data, purpose: Purpose, *, may_be_short: bool
) -> list[RawColumn]:
    """Finds the header and the data among the rows, and returns the columns.

    `may_be_short` is for formats that leave out a row's last cells if they are empty.
    """
    rows, blank = _filled_rows(source, given)
    if not rows:
        raise InputError(f"{source} is empty.")
    header, body = _split(source, rows, config.header_row)
    if not body:
        raise InputError(f"{source} has a header and no rows of data.")
    if _ends_in_totals(body):
        print(f"Left out row {body.pop().number:,}, which holds totals.")
    if not (purpose.as_released or purpose.is_private) and _holds_units(body):
        print(f"Left out row {body.pop(0).number:,}, which holds units.")
    width = max(place for place, name in enumerate(header.cells, start=1) if name)
    if purpose.is_predicted:
        # An empty line is no row, unless one empty cell is all that a row could have.
        gaps = [n for n, cells in blank.items() if cells > 1 or may_be_short or width == 1]
        body += [Row(n, [""] * width) for n in gaps if header.number < n < body[-1].number]
        body.sort()
    for row in body:
        if any(row.cells[width:]) or (len(row.cells) < width and not may_be_short):
            raise InputError(
                f"{source}, row {row.number:,} has {len(row.cells)} cells, but the header names "
                f"{width} columns. Mend that row, or put cells that hold the separator in quotes."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    numbers = [row.number for row in body]
    columns = [
        RawColumn(source, name, [row.cells[place] for row in body], numbers)
        for place, name in enumerate(header.cells[:width])
    ]
    for place, column in enumerate(columns[1:], start=2):
        if not column.name and any(column.texts):
            raise InputError(f"{source}, row {header.number:,}: column {place} has no name.")
    if not columns[0].name and any(columns[0].texts):
        print("Left out the first column, which has no name and is taken for a row index.")
    return [column for column in columns if column.name]


def _filled_rows(source: str, given: Iterable[Row]) -> tuple[list[Row], dict[int, int]]:
    """Returns the rows that hold something, and each other row's count of cells by its number."""
    rows: list[Row] = []
    blank: dict[int, int] = {}
    tidied: dict[str, str] = {}  # this cache also lets equal cells share memory
    for number, cells in given:
        for text in set(cells).difference(tidied):
            tidied[text] = unicodedata.normalize("NFC", text.replace("\0", "")).strip()
        row = Row(number, [tidied[text] for text in cells])
        while len(row.cells) > MAX_COLUMNS and not row.cells[-1]:
            row.cells.pop()
        if row.filled and not (row.filled == 1 and _FENCE.fullmatch(row.cells[0])):
            rows.append(row)
            check_size(source, len(rows), len(row.cells))
        elif not row.filled and len(blank) < _MAX_BLANK_ROWS:
            blank[number] = len(cells)
    return rows, blank


def _split(source: str, rows: list[Row], header_row: int | None) -> tuple[Row, list[Row]]:
    if header_row == 0:
        width = max(p for row in rows[:100] for p, text in enumerate(row.cells, start=1) if text)
        return Row(0, [f"column_{place + 1}" for place in range(width)]), rows
    if header_row is not None:
        place = next((p for p, row in enumerate(rows) if row.number == header_row), None)
        if place is None:
            raise InputError(f"data.header_row: row {header_row:,} of {source} is empty.")
        return rows[place], rows[place + 1 :]

    # A title or a note fills a cell or two, where the header fills as many as the fullest rows.
    counts = Counter(row.filled for row in rows[:1000])
    width = max(count for count, times in counts.items() if times * 4 >= max(counts.values()))

    def is_title(row: Row) -> bool:
        has_index = width > 2 and not row.cells[0]
        return row.filled + has_index < width and row.filled <= max(2, width / 2)

    place = next(place for place, row in enumerate(rows) if not is_title(row))
    header, body = rows[place], rows[place + 1 :]
    if place:
        print(f"Row {header.number:,} is taken for the header, and what is above it for a title.")
    if _looks_like_data(header, body):
        raise InputError(
            f"{source}, row {header.number:,} should be the header, but looks like data. Set "
            "`data.header_row` to the row of column names, or to 0 if there is none."
        )
    return header, body


def _looks_like_data(header: Row, body: list[Row]) -> bool:
    """True if the header holds numbers, or repeats in the rows below, as data would.

    Consecutive integers are accepted as names, because years and pandas's default names are such.
    """
    numbers = [name for name in header.cells if _NUMBER.fullmatch(name)]
    if len(numbers) > 1 and all(name.isdigit() for name in numbers):
        return [int(name) - int(numbers[0]) for name in numbers] != list(range(len(numbers)))
    repeats = [
        name and name == text
        for row in body[:20]
        for name, text in zip(header.cells, row.cells, strict=False)
    ]
    return bool(numbers) or any(repeats)


def _holds_units(body: list[Row]) -> bool:
    """True if the first row has a unit above some column of numbers, and nothing like data."""
    has_unit = False
    for place, text in enumerate(body[0].cells):
        below = [cell for row in body[1:200] for cell in row.cells[place : place + 1] if cell]
        if text.lower() in MISSING:
            continue
        if len(below) < 5 or text in below or not _UNIT.fullmatch(text):
            return False
        is_numeric = 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in below) > len(below)
        has_unit |= is_numeric
    is_all_gaps = all(text.lower() in MISSING for text in body[0].cells)
    return has_unit or (is_all_gaps and len(body[0].cells) > 2 and len(body) > 5)


def _ends_in_totals(body: list[Row]) -> bool:
    place, label = next((place, text) for place, text in enumerate(body[-1].cells) if text)
    above = (row.cells[place : place + 1] for row in body[:-1])
    return bool(body[1:] and _TOTAL.fullmatch(label)) and [label] not in above
