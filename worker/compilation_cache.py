"""Caches XLA's compiled programs, so that a job's next attempt, or a similar job, starts sooner.

An engine looks a program up by its exact computation, but need not check that the file is intact
or that it suits the processor. So each trainer gets its own folder, filled from a checksummed
archive that is specific to this build and processor.
"""

import hashlib
import os
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from gradrail._environment import processor
from gradrail._protocol import Assignment

from .devices import Offer

FOLDER = "programs"
# By the pattern of each engine's files. JAX also caches each operation that it runs by itself.
_MAX_PROGRAMS = {"*.pb": 40, "*-cache": 400}
_KEY_FIELDS = ("task", "model", "code", "batch_size", "precision", "critic_steps")


def variables(trainer_folder: Path, offer: Offer) -> dict[str, str]:
    """TensorFlow's cache is used only on a CPU. An operator's own cache takes its place."""
    folder = str(trainer_folder / FOLDER)
    if offer.engine == "jax":
        own = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            # Or the folder's name, which is new for each trainer, becomes part of every key.
            "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
        }
        return {name: os.environ.get(name, value) for name, value in own.items()}
    flags = f'--tf_xla_persistent_cache_directory="{folder}" {os.environ.get("TF_XLA_FLAGS", "")}'
    return {"TF_XLA_FLAGS": flags} if offer.kind == "cpu" else {}


class CompilationCache:
    """One job's archive of compiled programs. Failures only cost time, so none is reported."""

    def __init__(self, cache: Path, build: str, job: Assignment, trainer_folder: Path) -> None:
        self._folder, self._known = trainer_folder / FOLDER, set[str]()
        likeness = [build, processor(), os.environ.get("XLA_FLAGS"), job.replicas]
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
        for pattern, most in _MAX_PROGRAMS.items():
            if new := [it for it in self._folder.glob(pattern) if it.name not in self._known]:
                self._write([*new, *(self._folder / name for name in self._known)][:most])

    def _write(self, wanted: list[Path]) -> None:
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
