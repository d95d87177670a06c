"""The datasets that this machine has fetched, kept for later jobs and attempts."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gradrail._files import describe_file, is_disk_full, make_folder
from gradrail.errors import GradrailError

_KINDS = ("dataset", "index", "programs", "features")
MAX_BYTES = 32 * 2**30
# A file used this recently is never removed: another worker that shares the folder may be about to
# open it.
_IN_USE_SECONDS = 3600


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gradrail")


class Cache:
    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        make_folder(folder)
        self.folder, self._max_bytes = folder.resolve(), max_bytes

    def fetch(self, sha256: str, download: Callable[[Path], None]) -> Path:
        """Returns the file with this checksum, downloading it unless it is cached intact."""
        path = self.folder / f"dataset-{sha256}"
        with suppress(FileNotFoundError):
            os.utime(path)
            if describe_file(path).sha256 == sha256:
                return path
        partial = path.with_suffix(f".{secrets.token_hex(4)}")
        try:
            download(partial)
            if describe_file(partial).sha256 != sha256:
                raise GradrailError("The dataset was damaged on its way to the worker.")
            partial.replace(path)
        except OSError as error:
            if is_disk_full(error):
                self.make_room()  # for the next attempt
            raise
        finally:
            partial.unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # another worker is trimming it too
            self._trim(self._max_bytes)
        return path

    def make_room(self) -> None:
        """Removes every file that has not been used lately, to free space on a full disk."""
        with suppress(OSError):
            self._trim(0)

    def _trim(self, max_bytes: int) -> None:
        """Removes the least recently used files beyond `max_bytes`, unless they may be in use."""
        paths = [path for kind in _KINDS for path in self.folder.glob(f"{kind}-*")]
        files, total = {path: path.stat() for path in paths}, 0
        for path in sorted(files, key=lambda path: -files[path].st_mtime):
            total += files[path].st_size
            if total > max_bytes and time.time() - files[path].st_mtime > _IN_USE_SECONDS:
                path.unlink()
