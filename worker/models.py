"""The model processes of one lane, and the checkpoints that each has been given."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from gradrail._model_process import ModelProcess
from gradrail._orders import MAX_LOADED_MODELS
from gradrail._spec.job import EngineName

# A request then takes one core at most from the job that trains beside it.
_ONE_THREAD = dict.fromkeys(
    (
        *("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
        *("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    ),
    "1",
)


@dataclass
class WarmProcess:
    process: ModelProcess
    used_at: float = 0.0
    folders: dict[str, Path] = field(default_factory=dict)
    """By the name of their checkpoint, the least recently used first."""

    def folder_of(self, model: str, fetch: Callable[[Path], None]) -> Path:
        """Returns the folder of a checkpoint's files. `fetch` fills it the first time."""
        if not (folder := self.folders.pop(model, None)):
            folder = Path(mkdtemp(dir=self.process.folder))
            try:
                fetch(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        self.folders[model] = folder
        for old in [*self.folders][:-MAX_LOADED_MODELS]:
            shutil.rmtree(self.folders.pop(old), ignore_errors=True)
        return folder


class ProcessPool:
    """Built-in models share one process. A model with code of its own gets one to itself."""

    def __init__(self, most: int, idle_seconds: float) -> None:
        self._most, self._idle_seconds = most, idle_seconds
        self._pool: dict[tuple[str | None, EngineName | None], WarmProcess] = {}

    def get(self, own_model: str | None, engine: EngineName | None) -> WarmProcess:
        warm = self._pool.pop(key := (own_model, engine), None)
        if warm and not warm.process.is_usable:
            warm.process.close()
            warm = None
        while len(self._pool) >= self._most:
            self._pool.pop(next(iter(self._pool))).process.close()
        warm = self._pool[key] = warm or WarmProcess(ModelProcess(_ONE_THREAD, engine))
        warm.used_at = time.monotonic()
        return warm

    def close_idle(self) -> None:
        self._close(time.monotonic() - self._idle_seconds)

    def close(self) -> None:
        self._close(time.monotonic())

    def _close(self, used_before: float) -> None:
        for name in [name for name, warm in self._pool.items() if warm.used_at <= used_before]:
            self._pool.pop(name).process.close()
