"""Sizes and checksums of stored files."""

import hashlib
from pathlib import Path
from typing import BinaryIO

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
