"""Caches XLA's compiled programs, so that a job's next attempt, or a similar job, starts sooner.

TensorFlow looks a program up by its exact computation, but checks neither that the file is intact
nor that it suits the processor. So each trainer gets its own folder, filled from a checksummed
archive that is specific to this build and processor.
"""

import hashlib
import os
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from gradrail._protocol import Assignment

FOLDER = "programs"
_MAX_PROGRAMS = 40
_KEY_FIELDS = ("task", "model", "code", "batch_size", "precision", "critic_steps")


def variables(trainer_folder: Path) -> dict[str, str]:
    flag = f'--tf_xla_persistent_cache_directory="{trainer_folder / FOLDER}"'
    return {"TF_XLA_FLAGS": f"{flag} {os.environ.get('TF_XLA_FLAGS', '')}"}


class CompilationCache:
    """One job's archive of compiled programs. Failures only cost time, so none is reported."""

    def __init__(self, cache: Path, build: str, job: Assignment, trainer_folder: Path) -> None:
        self._folder, self._known = trainer_folder / FOLDER, set[str]()
        features = re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]
        likeness = [build, features, os.environ.get("XLA_FLAGS"), job.replicas]
        likeness += [job.spec.get(field) for field in _KEY_FIELDS]
        self._archive = cache / f"programs-{hashlib.sha256(repr(likeness).encode()).hexdigest()}"

    def restore(self) -> None:
        try:
            with zipfile.ZipFile(self._archive) as archive:
                archive.extractall(self._folder)
                self._known = set(archive.namelist())
            os.utime(self._archive)
        except (OSError, zipfile.BadZipFile, zlib.error, EOFError):
            shutil.rmtree(self._folder, ignore_errors=True)

    def keep(self) -> None:
        new = [path for path in self._folder.glob("*.pb") if path.name not in self._known]
        wanted = [*new, *(self._folder / name for name in self._known)][:_MAX_PROGRAMS]
        if not new:
            return
        with (
            suppress(OSError),
            NamedTemporaryFile(dir=self._archive.parent, prefix="programs-") as file,
        ):
            with zipfile.ZipFile(file, "w") as archive:
                for path in wanted:
                    archive.write(path, path.name)
            file.flush()
            self._archive.unlink(missing_ok=True)
            os.link(file.name, self._archive)
