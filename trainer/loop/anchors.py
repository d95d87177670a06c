"""Recent copies of the training state, from which a step can be replayed.

They are files on the worker's disk, so that they cost no memory, and they never leave it.
"""

import time
from pathlib import Path

from ..checkpoints import format2
from ..checkpoints.metadata import CheckpointMetadata
from ..core.state import map_named_arrays
from ..engines.interface import Engine

# A replay trains again for up to this long, unless writing would take over this share of the time.
_SECONDS_APART, _MAX_TIME_SHARE = 3.0, 0.005


class Anchors:
    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine, self._folder = engine, folder
        self._steps: list[int] = []
        self._due = 0.0
        self.needed_from = 0
        """No step before this will be replayed. Any thread may raise it."""

    def save_if_due(self, step: int) -> None:
        """Copies the engine's state, which must be that of `step`, and deletes needless copies."""
        while self._steps[1:] and self._steps[1] < self.needed_from:
            self._path(self._steps.pop(0)).unlink()
        if (began := time.monotonic()) >= self._due:
            self.save(str(step))
            self._steps.append(step)
            self._due = began + max(_SECONDS_APART, (time.monotonic() - began) / _MAX_TIME_SHARE)

    def load_before(self, step: int) -> int:
        """Gives the engine the newest copy from before `step`, and returns that copy's step."""
        self.load(str(found := max(kept for kept in self._steps if kept < step)))
        return found

    def save(self, name: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        format2.write(self._path(name), self._engine.get_state(), CheckpointMetadata(), {})

    def load(self, name: str) -> None:
        arrays = format2.read(self._path(name)).arrays
        self._engine.set_state(map_named_arrays(lambda n, _: arrays[n], self._engine.get_state()))

    def _path(self, name: str | int) -> Path:
        return self._folder / str(name)
