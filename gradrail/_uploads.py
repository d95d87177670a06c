"""Packs a file or a folder into one file to upload."""

import os
import re
import shutil
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from ._files import CHUNK_BYTES
from ._formats import PICTURE_ENDINGS, Kind, is_junk_file, kind_by_name, kind_of_file
from ._protocol import HUB_FILES
from ._spec.uploads import MODEL_FOLDERS, PLACES, TOKENIZER_FILE
from .errors import SpecError

MAX_UPLOAD_BYTES = 8 * 2**30
_MODEL_FIELDS = {".".join([*PLACES[file], "path"]): file for file in MODEL_FOLDERS}
# Called with the stage (`packing` or `uploading`), the bytes done and the total bytes.
Progress = Callable[[str, int, int], None]


def too_large(limit: float) -> str:
    return (
        f"An upload may be at most {limit / 2**30:g} GiB. "
        "Put larger data where workers can read it, and name it in `data.uri`."
    )


@contextmanager
def packed(
    path: Path, progress: Progress, field: str = "data.path"
) -> Iterator[tuple[str, BinaryIO]]:
    """Yields a filename and an open file to upload.

    A folder becomes a reproducible zip, which depends only on its files' names and contents.
    Errors name `field`.
    """
    try:
        files = dict(sorted(_files_in(path, path, set()))) if path.is_dir() else {"": path}
        if path.is_dir() and field in _MODEL_FIELDS:
            files = _of_a_model(files, path, field)
        total = sum(file.stat().st_size for file in files.values())
        if not files or not (path.is_dir() or path.is_file()):
            what = "is an empty folder" if path.is_dir() else "is not a file or a folder"
            raise SpecError.at(field, f"{path} {what}.")
        if total > MAX_UPLOAD_BYTES:
            raise SpecError.at(field, f"{path} is too large. {too_large(MAX_UPLOAD_BYTES)}")
        file = _zipped(files, total, progress) if path.is_dir() else path.open("rb")
    except OSError as error:
        cause = f"cannot read {error.filename or path}: {error.strerror}."
        raise SpecError.at(field, cause) from None
    name = Path(os.path.abspath(path)).name + (".zip" if path.is_dir() else "")  # noqa: PTH100
    with file:
        yield re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", _portable(name))[-255:], file


def _of_a_model(files: dict[str, Path], folder: Path, field: str) -> dict[str, Path]:
    """Leaves out what is never read, such as the same weights in other formats."""
    needs_weights = _MODEL_FIELDS[field] != TOKENIZER_FILE
    if (name := "config.json" if needs_weights else "tokenizer.json") not in files:
        raise SpecError.at(field, f"{folder} has no {name}. Give what `save_pretrained` wrote.")
    weights = [name for name in files if re.fullmatch(r"[^/]*\.safetensors(\.index\.json)?", name)]
    return {n: it for n, it in files.items() if n in HUB_FILES or (needs_weights and n in weights)}


def kind_of_path(path: Path) -> Kind:
    """Returns the kind of data that a server would detect.

    A folder is judged by its files' names, so that it need not be packed.
    """
    if path.is_dir() and (names := [name for name, _ in _files_in(path, path, set())]):
        kinds = set(map(kind_by_name, names))
        if any(name.lower().endswith(PICTURE_ENDINGS) or "idx" in name for name in names):
            return "images"
        return "table" if "table" in kinds else "text" if kinds == {"text"} else "images"
    with packed(path, lambda *_: None) as (name, file):
        return kind_of_file(file, name)


def watched(file: BinaryIO, size: int, progress: Progress) -> Iterator[bytes]:
    """Yields the file in chunks, and reports the progress after each."""
    file.seek(0)
    while chunk := file.read(min(CHUNK_BYTES, size - file.tell())):
        yield chunk
        progress("uploading", file.tell(), size)


def _files_in(root: Path, folder: Path, above: set[Path]) -> Iterator[tuple[str, Path]]:
    """Yields each file under `folder`, with its name relative to `root`.

    It follows symbolic links, because data sets are often assembled from them, but skips cycles.
    """
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        is_pythons_own = entry.name == "__pycache__" or (entry / "pyvenv.cfg").is_file()
        if is_junk_file(entry.name) or is_pythons_own:
            continue
        if entry.is_dir():
            yield from _files_in(root, entry, above | {real})
        elif entry.is_file() or entry.is_symlink():  # a broken link is reported when it is read
            yield _portable(entry.relative_to(root).as_posix()), entry


def _zipped(files: dict[str, Path], total: int, progress: Progress) -> BinaryIO:
    file, done = TemporaryFile(), 0  # noqa: SIM115 (the caller closes it)
    with zipfile.ZipFile(file, "w") as archive:
        for name, path in files.items():
            member = zipfile.ZipInfo(name)
            member.create_system, member.file_size = 3, path.stat().st_size
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, CHUNK_BYTES)
            progress("packing", done := done + member.file_size, total)
    file.seek(0)
    return file


def _portable(name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
