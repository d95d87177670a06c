"""Checksums of files, and folders to put them in."""

import hashlib
from pathlib import Path
from typing import BinaryIO

from .errors import GradrailError
from .resources import FileInfo

CHUNK_BYTES = 1 << 20


def describe_stream(file: BinaryIO) -> FileInfo:
    digest, size = hashlib.sha256(), 0
    while chunk := file.read(CHUNK_BYTES):
        digest.update(chunk)
        size += len(chunk)
    return FileInfo(size=size, sha256=digest.hexdigest())


def describe_file(path: Path) -> FileInfo:
    with path.open("rb") as file:
        return describe_stream(file)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GradrailError(f"Cannot make the folder {path}: {error.strerror}.") from None
