"""Writes rows as CSV or JSON."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from ..encoding import Array
from .columns import Column
from .parquet import as_arrow
from .styles import COMPACT_DATE, Dialect, Style
from .table import Cells, TableEncoding

# Matches text that a spreadsheet would run as a formula: not plain numbers or bare signs.
_FORMULA = re.compile(r"(?!(?:[-+]?[\d.,]+(?:[eE][-+]?\d+)?|[-+]+)\Z)\s*[=+\-@＝＋－＠]")  # noqa: RUF001
_PHONE_CHARACTERS = re.compile(r"[-+\d ()./x]+")
_DATE_UNITS = {"date": "datetime64[D]", "datetime": "datetime64[s]"}


def as_text(column: Column, cells: Array) -> list[str]:
    """Formats cells as text, with a decimal point, ISO 8601 dates and blanks where missing."""
    if cells.dtype == object:
        return list(cells)
    if (style := column.style) and (
        column.type in ("time", "duration") or style.pattern == COMPACT_DATE
    ):
        return style.model_copy(update={"missing": ""}).write(cells)
    if column.type in ("integer", "id"):
        return Style(places=0).write(cells)
    if unit := _DATE_UNITS.get(column.type):
        whole = np.floor(np.nan_to_num(cells)).astype(np.int64)
        texts = whole.astype("datetime64[s]").astype(unit).astype(str)
    else:
        texts = cells.astype(str)
    return list(np.where(np.isnan(cells), "", texts).tolist())


def write_csv(path: Path, table: TableEncoding, chunks: Iterable[Cells]) -> None:
    dialect = table.dialect if table.keeps_format else Dialect()
    with path.open("w", encoding=dialect.encoding, errors="replace", newline="") as file:
        file.write("\ufeff" * dialect.has_byte_order_mark)
        writer = csv.writer(file, delimiter=dialect.separator, lineterminator=dialect.newline)
        writer.writerow(_escape_formula(column.name) for column in table.columns)
        for cells in chunks:
            texts = [written(column, cells[column.name], table) for column in table.columns]
            writer.writerows(zip(*texts, strict=True))


def write_json(path: Path, table: TableEncoding, chunks: Iterable[Cells]) -> None:
    """Writes `{"rows": [{…}]}`, with the types of a Parquet file, and dates in ISO 8601."""
    with path.open("wb") as file:
        file.write(b'{"rows":[')
        comma = b""
        for cells in chunks:
            columns = {name: it.to_pylist() for name, it in as_arrow(table, cells).items()}
            rows = [
                dict(zip(columns, it, strict=True)) for it in zip(*columns.values(), strict=True)
            ]
            if rows:
                file.write(comma + to_json(rows, inf_nan_mode="strings", bytes_mode="hex")[1:-1])
                comma = b","
        file.write(b"]}\n")


def written(column: Column, cells: Array, table: TableEncoding) -> list[str]:
    """Returns the cells as a CSV file of this table has them."""
    if cells.dtype == object:
        is_phone = column.fake and _PHONE_CHARACTERS.fullmatch("".join(column.fake.pattern))
        changed = (
            {} if is_phone else {text: f"'{text}" for text in filter(_FORMULA.match, {*cells})}
        )
        return [changed.get(text, text) for text in cells] if changed else list(cells)
    if table.keeps_format and (style := column.style):
        return style.model_copy(update={"missing": _escape_formula(style.missing)}).write(cells)
    return as_text(column, cells)


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text
