"""Reads zip and gzip files within limits."""

import gzip
import io
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from gradrail._formats import DAMAGE, ZIP_METHODS, is_junk_file

from ..errors import InputError

MAX_BYTES = 8 * 2**30
MAX_MEMBERS = 2_000_000
MAX_RATIO = 200
# Any file may expand to this size, whatever the ratio: a small, mostly blank file is no threat.
FREE_BYTES = 128 * 2**20


class File(NamedTuple):
    """An open file that can seek, and what to call it in a message."""

    name: str
    stream: IO[bytes]

    @property
    def size(self) -> int:
        size = self.stream.seek(0, io.SEEK_END)
        self.stream.seek(0)
        return size


def check_expansion(file: File, expanded: int) -> None:
    if expanded > _most_bytes(file):
        raise InputError(
            f"{file.name} expands to more than {_most_bytes(file) / 2**20:,.0f} MiB. The limit is "
            f"{MAX_RATIO} times a file's size, and {MAX_BYTES // 2**30} GiB. If the data is sound, "
            "store it uncompressed, or stream it with `data.uri`."
        )


@contextmanager
def report_damage(name: str, *more: type[Exception]) -> Iterator[None]:
    """Turns the errors that a corrupt file causes into an `InputError` that names the file."""
    kinds: tuple[type[Exception], ...] = (*DAMAGE, *more)
    try:
        yield
    except kinds as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"{name} is damaged or cut short ({cause}). Make it again.") from None


def gunzip(file: File) -> File:
    content, most = io.BytesIO(), _most_bytes(file)
    with report_damage(file.name), gzip.GzipFile(fileobj=file.stream, mode="rb") as stream:
        while content.tell() <= most and (chunk := stream.read(2**22)):
            content.write(chunk)
    check_expansion(file, content.tell())
    return File(file.name, content)


class Archive:
    def __init__(self, file: File) -> None:
        self.name = file.name
        with report_damage(file.name, ValueError):
            self._zip = zipfile.ZipFile(file.stream)
        members = self._zip.infolist()
        if len(members) > MAX_MEMBERS:
            raise InputError(f"{file.name} has more than the limit of {MAX_MEMBERS:,} files.")
        # zipfile never returns more of a member than the size that it declares.
        check_expansion(file, sum(member.file_size for member in members))
        self._members = {self._checked_name(m): m for m in members}
        self.names = sorted(n for n in self._members if not (n.endswith("/") or is_junk_file(n)))

    def read(self, name: str) -> bytes:
        member = self._members[name]
        with report_damage(f"{name} in {self.name}", ValueError), self._zip.open(member) as stream:
            # the size also limits how much is decompressed
            return stream.read(member.file_size + 1)

    def open(self, name: str) -> File:
        return File(name, io.BytesIO(self.read(name)))

    def copy(self, name: str, path: Path) -> None:
        with (
            report_damage(f"{name} in {self.name}", ValueError),
            self._zip.open(self._members[name]) as stream,
            path.open("wb") as file,
        ):
            shutil.copyfileobj(stream, file)

    def _checked_name(self, member: zipfile.ZipInfo) -> str:
        name = member.filename.replace("\\", "/")  # as some Windows tools write it
        if re.search(r"^/|^[A-Za-z]:/|(^|/)\.\.(/|$)", name):
            problem = "has a path that leads out of the archive. Zip the folder again"
        elif member.flag_bits & 1:
            problem = "is encrypted. Zip it without a password"
        elif member.compress_type not in ZIP_METHODS:
            problem = "is compressed by a method other than deflate. Upload the folder instead"
        else:
            return name.removeprefix("./")
        raise InputError(f"{name} in {self.name} {problem}.")


def _most_bytes(file: File) -> int:
    return min(max(MAX_RATIO * file.size, FREE_BYTES), MAX_BYTES)
