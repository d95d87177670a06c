"""Reads the rows of a JSONL, JSON, CSV, xlsx or Parquet file, each with its place in the file."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from itertools import islice
from typing import IO, Any, NamedTuple

from pydantic_core import from_json

from gradrail._formats import JSON_ENDINGS, TABLE_ENDINGS, format_of
from gradrail._spec.data import Data
from gradrail._text import MAX_TEXT_BYTES

from ...errors import InputError
from ..archives import File, check_expansion, report_damage
from ..tables.files import read_columns
from ..tables.layout import Purpose

_SEPARATORS, _MAX_TITLE_LINES, _PEEKED_BYTES = ",\t;|", 20, 2**20


class Row(NamedTuple):
    place: str
    """Such as `chats.jsonl, line 12`."""
    value: Any
    """What it holds, or a `ValueError` if it cannot be read."""


def holds_records(file: File, encoding: str) -> bool:
    """False for plain text. A file of any name holds records if its first line is a JSON object."""
    if file.name.lower().endswith(JSON_ENDINGS + TABLE_ENDINGS):
        return True
    return format_of(file.stream, file.name) != "text" or bool(first_object(file, encoding))


def first_object(file: File, encoding: str) -> dict[str, Any]:
    """Returns the JSON object on the file's first line, or an empty one if there is none."""
    file.stream.seek(0)
    head = file.stream.read(_PEEKED_BYTES).decode(encoding, "replace").lstrip("\ufeff \r\n")
    file.stream.seek(0)
    found = _parsed(head.partition("\n")[0])
    return found if isinstance(found, dict) else {}


def read_rows(
    file: File, config: Data, is_header: Callable[[list[str]], bool], *, is_private: bool
) -> Iterator[Row]:
    match format_of(file.stream, file.name):
        case "parquet":
            yield from _parquet_rows(file)
        case "xlsx":
            with redirect_stdout(io.StringIO()) if is_private else nullcontext():
                columns = read_columns(file, config, Purpose(is_private=is_private))
            for index in range(len(columns[0].texts)):
                yield Row(columns[0].locate(index), {it.name: it.texts[index] for it in columns})
        case "text":
            is_table = file.name.lower().endswith(TABLE_ENDINGS)
            with text_of(file, config.encoding) as text:
                if is_table:
                    yield from _csv_rows(file.name, text, is_header)
                else:
                    yield from _json_rows(file.name, text)
        case _:
            raise InputError(f"{file.name} is not JSONL, CSV, xlsx, Parquet or plain text.")


@contextmanager
def text_of(file: File, encoding: str) -> Iterator[IO[str]]:
    file.stream.seek(0)
    text = io.TextIOWrapper(file.stream, encoding)
    try:
        if text.read(1) != "\ufeff":
            text.seek(0)
        yield text
    except UnicodeError:
        remedy = "Save it as UTF-8, or set `data.encoding`."
        raise InputError(f"{file.name} is not {encoding} text. {remedy}") from None
    finally:
        text.detach()


def _json_rows(name: str, text: IO[str]) -> Iterator[Row]:
    """Takes a record on each line, or one list of records."""
    is_first = True
    for number, line in enumerate(text, start=1):
        if not line.strip():
            continue
        value = _parsed(line)
        is_list = isinstance(value, ValueError) or name.lower().endswith((".json", ".json.gz"))
        if is_first and is_list and line.lstrip().startswith("["):
            if isinstance(items := _parsed("\n" * (number - 1) + line + text.read()), ValueError):
                raise InputError(f"{name} is not valid JSON: {items}.")
            yield from (Row(f"{name}, record {n}", it) for n, it in enumerate(items, start=1))
            return
        if isinstance(value, ValueError):
            cause = (
                str(value).replace("line 1 column", "column").replace("line 2 column 0", "its end")
            )
            value = ValueError(f"is not valid JSON ({cause}). Each line must be one whole record")
        yield Row(f"{name}, line {number}", value)
        is_first = False


def _parsed(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        return error


def _csv_rows(name: str, text: IO[str], is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    csv.field_size_limit(MAX_TEXT_BYTES)
    lines = text.readlines()
    skipped, separator, header = _find_header(name, lines, is_header)
    # A completion may begin with a space. Spaces are padding only if the header has them too.
    is_padded = any(it.startswith(" ") for it in header[1:])
    reader = csv.reader(
        lines[skipped:], delimiter=separator, skipinitialspace=is_padded, strict=True
    )
    header, number = [it.strip(' "') for it in header], skipped + 1
    try:
        for cells in reader:
            place, number = f"{name}, line {number}", skipped + reader.line_num + 1
            if any(map(str.strip, cells[len(header) :])):
                complaint = "has more cells than the header. Put quotation marks around its texts"
                yield Row(place, ValueError(complaint))
            elif any(map(str.strip, cells)):
                yield Row(place, dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: the cells cannot be told apart ({error}). Look for a "
            "quotation mark that is not closed, or is not doubled inside a quoted cell."
        ) from None


def _find_header(
    name: str, lines: Iterable[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]]:
    """Returns the header's line number, its separator and its names."""
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), start=1):
        splits = {}
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                splits[separator] = next(csv.reader([line], delimiter=separator), [])
        for separator in sorted(splits, key=lambda it: -len(splits[it])):
            if is_header([it.strip(' "') for it in splits[separator]]):
                return number, separator, splits[separator]
    raise InputError(
        f"{name} has no header with `prompt` and `completion`, `messages`, or `text`. Add one, "
        "or name your columns in `data.prompt` and `data.completion`."
    )


def _parquet_rows(file: File) -> Iterator[Row]:
    import pyarrow as pa  # it is slow to import
    import pyarrow.parquet as pq

    with report_damage(file.name, pa.ArrowException, OSError):
        table = pq.ParquetFile(file.stream)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_expansion(file, sum(group.total_byte_size for group in groups))
        rows = (row for batch in table.iter_batches(256) for row in batch.to_pylist())
        yield from (Row(f"{file.name}, row {n}", row) for n, row in enumerate(rows, start=1))
