"""Checks that a stored state suits this attempt, and takes from it what a resume or fork needs.

In each function, `now` describes this attempt's networks and data, and `fresh` is its new state.
"""

from itertools import chain
from pathlib import Path
from typing import Any

from gradrail._protocol import FORMAT_1_STATE_FILE

from ..core.state import State, Tensor, map_named_arrays
from ..errors import InputError
from . import format1, format2
from .manifest import layer_changes, weight_changes
from .metadata import CheckpointMetadata, StoredState

_REMEDY = "Use what the checkpoint was trained with, or submit a job that starts from scratch."


def resume(path: Path, fresh: State, now: CheckpointMetadata) -> tuple[State, StoredState]:
    """Returns the whole stored state. The networks and the data must be as they were."""
    stored = _open(path, now)
    if stored.metadata.data_version != now.data_version:
        raise InputError(
            "The files at `data.uri`, or the examples of `dataset()`, have changed since the job "
            "began, so it cannot go on as it would have. Fork it to train on them as they are now."
        )
    for network, then in stored.metadata.networks.items():
        pair = then, now.networks[network]
        _refuse(network, next(chain(layer_changes(*pair), weight_changes(*pair)), None))

    def take(name: str, new: Tensor) -> Tensor:
        is_lacking = stored.metadata.format == 1 and name.split("/")[1] == "layer_state"
        return new if is_lacking else stored.arrays[name]

    return map_named_arrays(take, fresh), stored


def fork(path: Path, fresh: State, now: CheckpointMetadata) -> State:
    """Returns a state with the parent's weights and, if the optimizer is the same, its slots.

    Layers may have changed, so long as the weights still fit them by name.
    """
    stored = _open(path, now)
    for network, then in stored.metadata.networks.items():
        _refuse(network, next(weight_changes(then, now.networks[network]), None))
        if change := next(layer_changes(then, now.networks[network]), None):
            print(f"The {network} differs from its parent's: {change}.")

    def take(name: str, new: Tensor) -> Tensor:
        network, field, *_ = name.split("/")
        inherited = {"params", "layer_state", "task_state", "ema", "updates"}
        if stored.metadata.optimizers[network] == now.optimizers[network]:
            inherited |= {"slots", "optimizer_updates"}
        return stored.arrays.get(name, new) if field in inherited else new

    state: State = map_named_arrays(take, fresh)
    return state


def read_metadata(path: Path) -> CheckpointMetadata:
    is_format_1 = path.name == FORMAT_1_STATE_FILE
    return format1.read_metadata(path) if is_format_1 else format2.read(path).metadata


def _open(path: Path, now: CheckpointMetadata) -> StoredState:
    is_format_1, then = path.name == FORMAT_1_STATE_FILE, read_metadata(path)
    for aspect, old in then.data_meaning.items():
        if old != (new := now.data_meaning.get(aspect)):
            first, second = (old, new) if aspect == "shape" else _differing(old, new or [])
            raise InputError(
                f"The checkpoint's weights are for data with the {aspect} {first!s:.300}, and "
                f"this data has {second!s:.300}. {_REMEDY}"
            )
    return format1.read(path, now.networks) if is_format_1 else format2.read(path)


def _refuse(network: str, change: str | None) -> None:
    if change:
        raise InputError(f"The {network} has changed since the checkpoint: {change}. {_REMEDY}")


def _differing(one: list[Any], other: list[Any]) -> tuple[list[Any], list[Any]]:
    """Of long lists, such as a table's columns, returns only the items that differ."""
    return [x for x in one if x not in other] or one, [x for x in other if x not in one] or other
