"""Finds the files that a `data.uri` names, within what the worker's operator has allowed."""

import glob
import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gradrail._formats import is_litter
from gradrail._spec.data import is_allowed

from ..errors import InputError
from .archives import File

# What the stores call the mark that changes when a file does.
_STAMPS = ("size", "mtime", "generation", "ETag", "etag")
# A run must outlive a store's bad minute.
RETRY_SECONDS = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Listing:
    name: str
    system: Any
    names: list[str]
    """Sorted, and relative to the folder that the address names."""
    details: dict[str, dict[str, Any]]

    @classmethod
    def of_file(cls, path: Path, name: str) -> "Listing":
        details = {"name": str(path), "size": path.stat().st_size}
        return cls(name, LocalFileSystem(), [name], {name: details})

    @property
    def version(self) -> str:
        stamps = [(n, [str(self.details[n].get(key)) for key in _STAMPS]) for n in self.names]
        return hashlib.sha256(repr((self.name, stamps)).encode()).hexdigest()

    def only(self, names: list[str]) -> "Listing":
        return replace(self, names=names)

    @contextmanager
    def open(self, number: int) -> Iterator[File]:
        name = self.names[number]
        try:
            with self.system.open(self.details[name]["name"], "rb") as stream:
                yield File(name, stream)
        except OSError as error:
            raise InputError(f"Cannot read {name} in {self.name}: {error}") from None

    def fetch(self, places: Sequence[Sequence[int]]) -> list[bytes]:
        """For each file's number, start and end, those bytes. Remote ones are read together."""
        files, starts, ends = map(list, zip(*places, strict=True))
        paths = [self.details[self.names[file]]["name"] for file in files]
        for pause in (*RETRY_SECONDS, 0):
            contents: list[Any] = self.system.cat_ranges(paths, starts, ends, on_error="return")
            failure = next((found for found in contents if isinstance(found, Exception)), None)
            if not failure:
                return contents
            print(f"Reading {self.name} failed: {failure!r}")
            time.sleep(pause)
        raise InputError(
            f"{self.name} can no longer be read ({failure}). Fork the job once it can."
        )


def locate(uri: str, prefixes: Sequence[str]) -> Listing:
    if not is_allowed(uri, prefixes):
        raise InputError(f"This worker may not read {uri}. Its operator can pass --allow-uri.")
    try:
        system, pattern = fsspec.url_to_fs(uri)
        is_pattern = glob.has_magic(pattern) and not system.exists(pattern)
        found = (system.glob if is_pattern else system.find)(pattern, detail=True)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"Cannot open {uri}: {error}") from None
    if isinstance(system, LocalFileSystem):
        found = {path: _followed(path, system, prefixes) for path in found}
    fixed = re.split(r"[*?[]", pattern)[0] if is_pattern else pattern
    root = (fixed.rpartition("/")[0] if is_pattern or pattern in found else fixed).rstrip("/") + "/"
    files = {
        path.removeprefix(root): info for path, info in found.items() if info["type"] == "file"
    }
    if not (names := sorted(name for name in files if not is_litter(name))):
        raise InputError(f"There is no file at {uri}. Check the address on the worker's machine.")
    return Listing(uri, system, names, files)


def _followed(path: str, system: Any, prefixes: Sequence[str]) -> dict[str, Any]:
    """A link may lead anywhere, so the rule is applied again to where it does."""
    local = [prefix.removeprefix("file://") for prefix in prefixes]
    target = os.path.realpath(path)
    if not is_allowed(target, [os.path.realpath(p) for p in local if p.startswith("/")]):
        raise InputError(f"{path} is a link to a place that this worker may not read.")
    try:
        details: dict[str, Any] = system.info(target)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return details
