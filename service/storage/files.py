"""The file store: a folder, or a bucket through fsspec. A file under a key is whole or absent."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gradrail._files import CHUNK_BYTES, NO_METADATA, describe_stream
from gradrail.errors import GradrailError
from gradrail.resources import FileInfo

_UNFINISHED = "unfinished"


def job_key(job_id: str, *parts: str) -> str:
    return "/".join(("jobs", job_id, *parts))


class FileStore:
    """Any failure of the store is an `OSError`."""

    def __init__(self, url: str) -> None:
        for name, value in NO_METADATA.items():
            os.environ.setdefault(name, value)
        try:
            with _as_os_error():
                # Another server may have written since, so no listing is remembered.
                self._fs, self._root = fsspec.url_to_fs(url, use_listings_cache=False)
                self._is_local = isinstance(self._fs, LocalFileSystem)
                if self._is_local:
                    self._fs.makedirs(self._root, exist_ok=True)
                elif not self._fs.exists(self._root):
                    self._fs.pipe_file(self._path(".gradrail"), b"")  # fails if it cannot be used
        except OSError as error:
            cause = f"{url}: {error}"
            if isinstance(error.__cause__, ImportError):
                cause += ". Gradrail's extras `s3` and `gcs` bring what it needs."
            raise GradrailError(
                f"Cannot open the file store {re.sub(r'//[^/ ]*@', '//', cause)}"
            ) from None

    def put(self, key: str, source: BinaryIO) -> None:
        with _as_os_error():
            (self._put_here if self._is_local else self._put_away)(self._path(key), source)

    def open(self, key: str) -> BinaryIO:
        with _as_os_error():
            file: BinaryIO = self._fs.open(self._path(key), "rb", block_size=8 * CHUNK_BYTES)
        return file

    def is_intact(self, key: str, expected: FileInfo) -> bool:
        try:
            with self.open(key) as file, _as_os_error():
                return describe_stream(file) == expected
        except FileNotFoundError:
            return False

    def exists(self, key: str) -> bool:
        with _as_os_error():
            return bool(self._fs.exists(self._path(key)))

    def remove(self, key: str) -> None:
        """Removes everything under the key."""
        with suppress(FileNotFoundError), _as_os_error():
            self._fs.rm(self._path(key), recursive=True)

    def remove_unfinished(self, before: float) -> None:
        """What a killed server was writing. A bucket shows nothing of an unfinished upload."""
        for path in Path(self._root, _UNFINISHED).glob("*") if self._is_local else ():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < before:
                    path.unlink()

    def _put_here(self, path: str, source: BinaryIO) -> None:
        unfinished = Path(self._root, _UNFINISHED, secrets.token_hex(8))
        try:
            for folder in (unfinished.parent, Path(path).parent):
                folder.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                shutil.copyfileobj(source, file, CHUNK_BYTES)
                # The checkpoint before is soon deleted, so a power cut must not take this one.
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _put_away(self, path: str, source: BinaryIO) -> None:
        # Closing would else publish a file that is half written.
        file: Any = self._fs.open(path, "wb", block_size=16 * CHUNK_BYTES, autocommit=False)
        try:
            with file:
                shutil.copyfileobj(source, file, CHUNK_BYTES)
            file.commit()
        except BaseException:
            with suppress(Exception):
                file.discard()
            raise

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Each cloud's client has exceptions of its own."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from error


def chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
