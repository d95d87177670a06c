"""Detects a data file's format, from which the server picks defaults and the trainer a reader."""

import gzip
import io
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Literal

Kind = Literal["images", "table", "points", "text"]
Format = Literal[
    "zip", "gzip", "npy", "npz", "idx", "tfrecord", "picture", "xlsx", "parquet", "text"
]

PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff")
TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".xlsx", ".parquet", ".csv.gz", ".tsv.gz")
TEXT_ENDINGS = (".txt", ".text", ".md", ".rst", ".txt.gz")
JSON_ENDINGS = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".ndjson.gz", ".json.gz")
_MAGIC: dict[Format, bytes] = {
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "gzip": rb"\x1f\x8b\x08",
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1",
    "tfrecord": rb"(?s).{4}\0{4}.{4}\n",
    "idx": rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]",
    "picture": rb"(?s)\x89PNG|\xff\xd8\xff|RIFF.{4}WEBP",
}
_BY_ENDING: dict[str, Format] = {
    **dict.fromkeys(PICTURE_ENDINGS, "picture"),
    **{f".{name}": name for name in ("zip", "npy", "npz", "xlsx", "parquet", "tfrecord")},
}
_HEAD_BYTES = 512
# An archive whose file list is larger than this is assumed to hold images, and is not inspected.
_MAX_LISTING_BYTES = 256 * 1024
# With any other method, zipfile decompresses a chunk with no limit on the output's size.
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
DAMAGE = (zipfile.BadZipFile, zlib.error, gzip.BadGzipFile, EOFError, NotImplementedError)


def is_junk_file(name: str) -> bool:
    """True for the junk files that operating systems and editors leave in folders."""
    parts = PurePosixPath(name.lower()).parts
    hidden = any(part.startswith((".", "~$")) or part == "__macosx" for part in parts)
    return hidden or not parts or parts[-1] in ("thumbs.db", "desktop.ini")


def kind_by_name(name: str) -> Kind:
    if name.lower().endswith(TEXT_ENDINGS + JSON_ENDINGS):
        return "text"
    return "table" if name.lower().endswith(TABLE_ENDINGS) else "images"


def can_be(found: Kind, wanted: Kind | None) -> bool:
    """True if data detected as `found` can be read as `wanted`.

    Tables and text are interchangeable, because only the task tells which a text file is.
    """
    return wanted in (None, found) or {found, wanted} == {"table", "text"}


def format_of(file: IO[bytes], name: str) -> Format:
    """Returns the file's format, detected from its first bytes or else from its extension.

    The extension lets a damaged file be reported as damaged, instead of being read as text.
    """
    head = _head(file)
    found = next((kind for kind, magic in _MAGIC.items() if re.match(magic, head)), None)
    if found != "zip":
        return found or _BY_ENDING.get(PurePosixPath(name).suffix.lower(), "text")
    names = [member.filename for member in _few_members(file)]
    if "xl/workbook.xml" in names or (not names and name.lower().endswith(".xlsx")):
        return "xlsx"
    return "npz" if names and all(name.endswith(".npy") for name in names) else "zip"


def kind_of_file(file: IO[bytes], name: str) -> Kind:
    """Returns the kind of data in a file, reading only a little of it.

    A damaged file is judged by its name, and left for the trainer to report.
    """
    written: Kind = "text" if kind_by_name(name) == "text" else "table"
    with suppress(*DAMAGE, RuntimeError, ValueError, OSError):
        match format_of(file, name):
            case "text":
                return written
            case "xlsx" | "parquet":
                return "table"
            case "gzip":
                is_binary = b"\0" in gzip.GzipFile(fileobj=file, mode="rb").read(_HEAD_BYTES)
                return "images" if is_binary else written
            case "npy":
                return _kind_of_arrays([_head(file)])
            case "npz":
                with zipfile.ZipFile(file) as archive:
                    members = [m for m in archive.infolist() if m.compress_type in ZIP_METHODS]
                    return _kind_of_arrays([archive.open(m).read(_HEAD_BYTES) for m in members])
            case "zip":
                names = [m.filename.lower() for m in _few_members(file)]
                has_images = any(n.endswith(PICTURE_ENDINGS) or "idx" in n for n in names)
                if not has_images and any(n.endswith(TABLE_ENDINGS) for n in names):
                    return "table"
                if names and all(n.endswith(TEXT_ENDINGS + JSON_ENDINGS) for n in names):
                    return "text"
    return kind_by_name(name)


def _kind_of_arrays(heads: list[bytes]) -> Kind:
    flat = all(re.search(rb"'shape': \((\d+, ?\d*)?\)", head) for head in heads)
    return "points" if flat else "images"


def _head(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _few_members(file: IO[bytes]) -> list[zipfile.ZipInfo]:
    """Returns a zip's files, or an empty list if its directory exceeds `_MAX_LISTING_BYTES`.

    Only the end of the file is read, which is where a zip keeps its directory.
    """
    file.seek(max(file.seek(0, io.SEEK_END) - _MAX_LISTING_BYTES, 0))
    end = io.BytesIO(file.read())
    file.seek(0)
    with suppress(*DAMAGE, ValueError), zipfile.ZipFile(end) as archive:
        return [m for m in archive.infolist() if not (m.is_dir() or is_junk_file(m.filename))]
    return []
