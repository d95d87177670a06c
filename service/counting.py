"""Counts an upload's examples, so that a private job's noise is known before it is queued.

It reads only headers and lines, whereas the trainer reads every value. So a count may be a little
high, as when a table has a title. That is safe: the trainer samples the surplus as blank examples.
"""

import gzip
import re
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, cast

from pydantic_core import from_json

from gradrail._formats import (
    DAMAGE,
    JSON_ENDINGS,
    PICTURE_ENDINGS,
    TABLE_ENDINGS,
    TEXT_ENDINGS,
    ZIP_METHODS,
    format_of,
    is_junk_file,
)
from gradrail._spec import Spec
from gradrail._spec.data import Data
from gradrail._spec.language_model import LanguageModelSpec, Pretrained
from gradrail._text import MAX_TEXT_BYTES, pieces

_Stream = IO[bytes]


def count_examples(file: _Stream, name: str, spec: Spec) -> int | None:
    """Returns the number of examples, or None if the file is damaged or too slow to count."""
    with suppress(*DAMAGE, OSError, RuntimeError, ValueError, struct.error):
        if isinstance(spec, LanguageModelSpec):
            if isinstance(spec.model, Pretrained):
                endings = JSON_ENDINGS + TABLE_ENDINGS + TEXT_ENDINGS
                return sum(_records(*it, spec.data) for it in _files(file, name, endings))
            if spec.model.tokenizer:
                return None
            return _tokens(file, name, spec.data) // (spec.model.sequence_length + 1)
        if spec.data.kind == "table":
            return _rows(*next(_files(file, name, TABLE_ENDINGS)), spec.data)
        return _examples(file, name, spec.data)
    return None


def _tokens(file: _Stream, name: str, data: Data) -> int:
    texts = (
        text for part, own in _files(file, name, TEXT_ENDINGS) for text in _text(part, own, data)
    )
    return sum(len(text.encode() if data.tokens == "bytes" else text) for text in texts)


def _records(file: _Stream, name: str, data: Data) -> int:
    """Counts the chats, pairs or lines of text that a pretrained model is fine-tuned on."""
    if format_of(file, name) in ("parquet", "xlsx"):
        return _rows(file, name, data)
    text = "".join(_text(file, name, data))
    if name.lower().endswith(TABLE_ENDINGS):  # a quoted cell may span lines
        cells = re.sub(r'(?<![^,;|\t\n]) *"[^"]*+(?:""[^"]*+)*+"', "x", text)
        return sum(bool(line.strip(",;| \t")) for line in cells.split("\n")) - 1
    lines = sum(bool(line.strip()) for line in text.split("\n"))
    with suppress(ValueError):
        return len(from_json(text)) if text.lstrip().startswith("[") else lines
    return lines


def _rows(file: _Stream, name: str, data: Data) -> int:
    match format_of(file, name):
        case "parquet":
            import pyarrow.parquet as pq  # imported here because it is slow and seldom needed

            return int(pq.read_metadata(file).num_rows)
        case "xlsx":
            sheets = _members(file, r"xl/worksheets/[^/]*\.xml")
            rows = max(_sheet_rows(sheet) for sheet, _ in sheets)
        case _:
            lines = (line for text in _text(file, name, data) for line in text.split("\n"))
            rows = sum(bool(line.strip(',;|" \t')) for line in lines)
    return rows - (data.header_row != 0)


def _sheet_rows(sheet: _Stream) -> int:
    rows, rest = 0, b""
    while chunk := sheet.read(2**20):
        *whole, rest = re.split(rb"</(?:\w+:)?row>", rest[-(2**20) :] + chunk)
        rows += sum(bool(re.search(rb"</(?:\w+:)?(?:v|is)>", row)) for row in whole)
    return rows


def _examples(file: _Stream, name: str, data: Data) -> int | None:
    if format_of(file, name) not in ("zip", "npz"):
        return _length(file)
    with zipfile.ZipFile(file) as archive:
        names = [name.replace("\\", "/") for name in archive.namelist()]
    if pictures := sum(n.lower().endswith(PICTURE_ENDINGS) and not is_junk_file(n) for n in names):
        return pictures
    wanted = rf"(.*/)?{re.escape(data.feature)}(\.npy)?" if data.feature else ".*"
    return max((_length(array) or 0 for array, _ in _members(file, wanted)), default=0) or None


def _length(array: _Stream) -> int | None:
    """Returns the length of an `.npy` or IDX array's first axis, or None for other formats."""
    if (head := array.read(512)).startswith(b"\x1f\x8b"):
        array.seek(0)
        head = gzip.GzipFile(fileobj=array, mode="rb").read(512)
    if shape := re.match(rb"(?s)\x93NUMPY.*?'shape': \((\d+)", head):
        return int(shape[1])
    return int.from_bytes(head[4:8]) if re.match(rb"\0\0[\x08-\x0e][\x01-\x04]", head) else None


def _files(file: _Stream, name: str, endings: tuple[str, ...]) -> Iterator[tuple[_Stream, str]]:
    if format_of(file, name) == "zip":
        yield from _members(file, f"(?i).*({'|'.join(map(re.escape, endings))})")
    else:
        yield file, name


def _members(file: _Stream, pattern: str) -> Iterator[tuple[_Stream, str]]:
    with zipfile.ZipFile(file) as archive:
        found = [m for m in archive.infolist() if re.fullmatch(pattern, m.filename)]
        found = [member for member in found if not is_junk_file(member.filename)]
        is_too_much = sum(member.file_size for member in found) > MAX_TEXT_BYTES
        if not found or is_too_much or any(m.compress_type not in ZIP_METHODS for m in found):
            raise ValueError("nothing that can be counted quickly")
        yield from ((archive.open(member), member.filename) for member in found)


def _text(file: _Stream, name: str, data: Data) -> Iterator[str]:
    if format_of(file, name) == "gzip":
        file = cast(_Stream, gzip.GzipFile(fileobj=file, mode="rb"))
    for text in pieces(file, data.encoding):
        if file.tell() > MAX_TEXT_BYTES:
            raise ValueError("too much to count quickly")
        yield text
