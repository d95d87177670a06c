"""Reads CSV, xlsx and Parquet files into cells of text."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from itertools import islice
from typing import Any

import openpyxl

from gradrail._formats import format_of
from gradrail._spec.base import suggest
from gradrail._spec.data import Data

from ...errors import InputError
from ..archives import Archive, File, gunzip, report_damage
from .layout import Purpose, RawColumn, Row, find_table
from .parquet import read_parquet
from .styles import Dialect

# Ties go to the earliest. The comma is last, because it is the likeliest to occur inside a cell.
_SEPARATORS = "\t;|,"
_ROWS_LOOKED_AT = 200


def read_columns(file: File, config: Data, purpose: Purpose) -> list[RawColumn]:
    # Only samples need an index that has no name. It is no feature to predict from.
    has_index = purpose.makes_rows and not purpose.as_released
    table = [
        cells._replace(as_released=purpose.as_released)
        for cells in _read_cells(file, config, purpose)
        if has_index or not cells.is_index
    ]
    for name, count in Counter(cells.name for cells in table).items():
        if count > 1:
            raise InputError(f"{file.name} has {count} columns named `{name}`. Rename one.")
    if not table or not table[0].texts:
        raise InputError(f"{file.name} has no rows of data.")
    return table


def find_column(name: str, table: Sequence[RawColumn], field: str) -> str:
    """Returns the name of the matching column, ignoring letter case if that is unambiguous."""
    names = [cells.name for cells in table]
    alike = [other for other in names if other.casefold() == name.strip().casefold()]
    if name not in names and len(alike) != 1:
        remedy = suggest(name, names)
        raise InputError(f"data.{field}: {table[0].source} has no column `{name}`. {remedy}")
    return name if name in names else alike[0]


def _read_cells(file: File, config: Data, purpose: Purpose) -> list[RawColumn]:
    match format_of(file.stream, file.name):
        case "parquet":
            numbers = {
                name.casefold()
                for name, own in config.columns.items()
                if own.type in ("numeric", "integer") or own.bounds != (None, None)
            }
            return read_parquet(
                file,
                lambda name: purpose.as_released or name.casefold() in numbers,
                is_private=purpose.is_private,
            )
        case "xlsx":
            return _read_workbook(file, config, purpose)
        case "gzip":
            return _read_text(gunzip(file), config, purpose)
    return _read_text(file, config, purpose)


def _read_text(file: File, config: Data, purpose: Purpose) -> list[RawColumn]:
    file.stream.seek(0)
    content = file.stream.read()
    try:
        text = content.decode(config.encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file.name} is not {config.encoding} text (line {line:,}), nor a format that "
            "Gradrail reads. Save it as UTF-8 CSV or as xlsx, or set `data.encoding`."
        ) from None
    has_mark, text = text.startswith("\ufeff"), text.removeprefix("\ufeff")
    separator, skipped = config.separator, 0
    if told := re.match(r'"?sep=(.)"?\r?\n', text, re.I):  # Excel's `sep=` first line
        separator, text, skipped = separator or told[1], text[told.end() :], 1
    separator = separator or max(_SEPARATORS, key=lambda mark: _evenness(text, mark))
    first_lines = [0] * skipped
    rows = _text_rows(file.name, text, separator, first_lines)
    columns = find_table(file.name, rows, config, purpose, may_be_short=False)
    lines = [first_lines[number - 1] for number in columns[0].rows] if columns else []
    # A decimal comma is usual in files separated by `;`, and most unlikely in others.
    mark = None if separator == ";" else "."
    dialect = Dialect(
        separator=separator,
        newline="\r\n" if text.partition("\n")[0].endswith("\r") else "\n",
        encoding=config.encoding,
        has_byte_order_mark=has_mark,
    )
    return [cells._replace(usual_mark=mark, lines=lines, dialect=dialect) for cells in columns]


def _reader(text: str, separator: str, *, strict: bool) -> Any:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _evenness(text: str, separator: str) -> int:
    """Returns how many of the first rows this separator splits into the same number of cells."""
    rows = islice(filter(None, _reader(text[:100_000], separator, strict=False)), _ROWS_LOOKED_AT)
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _text_rows(name: str, text: str, separator: str, first_lines: list[int]) -> Iterator[Row]:
    """`first_lines` has an item for each row that was skipped. Each row adds its first line."""
    reader, lines_read = _reader(text, separator, strict=True), 0
    number = skipped = len(first_lines)
    try:
        for number, cells in enumerate(reader, start=skipped + 1):
            first_lines.append(skipped + lines_read + 1)
            lines_read = reader.line_num
            yield Row(number, cells)
    except csv.Error as error:
        raise InputError(
            f"{name}, row {number + 1:,}: the cells cannot be told apart ({error}). Look for a "
            "quotation mark that is not closed, or is not doubled inside a quoted cell."
        ) from None


def _read_workbook(file: File, config: Data, purpose: Purpose) -> list[RawColumn]:
    Archive(file)  # raises if the zip exceeds the limits
    # openpyxl has no exception of its own for a damaged file, and warns of styles that it skips.
    damage = (KeyError, ValueError, TypeError, SyntaxError, OSError)
    with report_damage(file.name, *damage), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file.stream, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        # Sheets with two cells in some row are preferred, so that a sheet of notes is ignored.
        filled = _with_rows_of(2, sheets) or _with_rows_of(1, sheets)
        if config.sheet and config.sheet not in sheets:
            remedy = suggest(config.sheet, sheets)
            raise InputError(f"data.sheet: {file.name} has no `{config.sheet}`. {remedy}")
        if not config.sheet and len(filled) != 1:
            several = f"has data in {', '.join(filled)}. Name one in `data.sheet`"
            raise InputError(f"{file.name} {several if filled else 'is empty'}.")
        sheet = sheets[config.sheet or filled[0]]
        return find_table(file.name, _rows(sheet), config, purpose, may_be_short=True)


def _with_rows_of(cells: int, sheets: dict[str, Any]) -> list[str]:
    return [name for name, sheet in sheets.items() if any(r.filled >= cells for r in _rows(sheet))]


def _rows(sheet: Any) -> Iterable[Row]:
    sheet.reset_dimensions()  # the size that a file declares is often wrong
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        has_values = values.count(None) < len(values)
        yield Row(number, [_as_text(value) for value in values] if has_values else [])


def _as_text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{'-' * (value.days < 0)}{abs(value)}"
    if isinstance(value, float):
        return f"{value:.15e}"  # the exponent rules out a thousands separator
    return "" if value is None else str(value)
