"""The file store. A file under a key is whole or absent."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gradrail._files import CHUNK_BYTES, describe_stream
from gradrail.errors import GradrailError
from gradrail.resources import FileInfo


def job_key(job_id: str, *parts: str) -> str:
    return "/".join(("jobs", job_id, *parts))


class FileStore:
    def __init__(self, url: str) -> None:
        try:
            self._fs, self._root = fsspec.url_to_fs(url)
            self._fs.makedirs(self._root, exist_ok=True)
        except (ImportError, ValueError, OSError) as error:
            raise GradrailError(f"Cannot open the file store {url}: {error}") from None

    def put(self, key: str, source: BinaryIO) -> None:
        path = self._path(key)
        partial = f"{path}.{secrets.token_hex(4)}.partial"
        self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        with self._fs.open(partial, "wb") as file:
            shutil.copyfileobj(source, file, CHUNK_BYTES)
            if isinstance(self._fs, LocalFileSystem):
                # The checkpoint before is soon deleted, so a power cut must not take this one.
                file.flush()
                os.fsync(file.fileno())
        self._fs.mv(partial, path)

    def open(self, key: str) -> BinaryIO:
        file: BinaryIO = self._fs.open(self._path(key), "rb")
        return file

    def is_intact(self, key: str, expected: FileInfo) -> bool:
        try:
            with self.open(key) as file:
                return describe_stream(file) == expected
        except FileNotFoundError:
            return False

    def exists(self, key: str) -> bool:
        return bool(self._fs.exists(self._path(key)))

    def remove(self, key: str) -> None:
        """Removes everything under the key."""
        with suppress(FileNotFoundError):
            self._fs.rm(self._path(key), recursive=True)

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


def chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
