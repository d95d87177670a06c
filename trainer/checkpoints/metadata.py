"""What a checkpoint holds besides the arrays of the training state."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from ..core.state import Arrays
from .manifest import NetworkManifest


class CheckpointMetadata(BaseModel):
    format: int = 2
    step: int = 0
    networks: dict[str, NetworkManifest] = {}
    optimizers: dict[str, str] = {}
    """For each network, the name of the optimizer that its slots belong to."""
    guard: dict[str, Any] = {}
    """The loop's `GuardState`."""
    judge: dict[str, Any] = {}
    """The loop's `JudgeState`."""
    recently_clipped: dict[str, list[float]] = {}
    """For each network, the `clipped` metric of the steps that make up its clip rate."""
    data_meaning: dict[str, Any] = {}
    """What the networks' inputs and outputs stand for, such as the classes in their order."""
    data_version: str = ""
    table: str | None = None
    """The encoding of a table that the job makes rows of, as JSON."""
    reads_as_released: bool = False
    """True if the job began with the first release, which gave some columns other types."""
    xla: bool = True
    """Compiled and uncompiled graphs draw different random numbers from one seed."""
    variant: str | None = None
    """The engine's way of computing the step, if it had a choice. Each rounds differently."""


class StoredState(NamedTuple):
    """A file of either format, opened."""

    metadata: CheckpointMetadata
    arrays: Arrays
    """By their paths in the state. `numpy.asarray` reads one."""
    frames: dict[int, bytes]
    """The PNG files that make up `progress.png`, by step."""
