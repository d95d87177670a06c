"""The file that holds a job's training state: named arrays and one JSON record, with no pickle."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from pydantic import BaseModel

from .guard import GuardState
from .step.step import State

_RECORD = "record"


class Record(BaseModel):
    """The state that is not on the devices."""

    format: Literal[1] = 1
    step: int = 0
    optimizers: dict[str, str] = {}
    """For each network, the name of the optimizer that its slots belong to."""
    guard: GuardState = GuardState()
    recently_clipped: dict[str, list[float]] = {}


def write_state(path: Path, state: State, record: Record) -> None:
    arrays = {name: tensor.numpy() for name, tensor in _named(state)}
    arrays[_RECORD] = np.frombuffer(record.model_dump_json().encode(), np.uint8)
    np.savez(path, allow_pickle=False, **arrays)


def read_state(path: Path, like: State) -> tuple[State, Record]:
    arrays, record = _read(path)
    return _filled(like, arrays), record


def inherit_state(path: Path, fresh: State, optimizers: Mapping[str, str]) -> State:
    """The start of a fork: its parent's weights and, if the optimizer is the same, its slots."""
    arrays, record = _read(path)
    wanted = ("weights", "average", "updates")
    kept = dict(_named(fresh))
    for name in kept.keys() & arrays.keys():
        network, field, *_ = name.split("/")
        same_optimizer = record.optimizers[network] == optimizers[network]
        if field in wanted or (same_optimizer and field in ("slots", "optimizer_updates")):
            kept[name] = arrays[name]
    return _filled(fresh, kept)


def _read(path: Path) -> tuple[dict[str, Any], Record]:
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    return arrays, Record.model_validate_json(arrays.pop(_RECORD).tobytes())


def _named(state: State) -> Iterator[tuple[str, tf.Tensor]]:
    for network, part in state.items():
        fields = part._asdict()
        fields |= {f"slots/{name}": slot for name, slot in fields.pop("slots").items()}
        yield from ((f"{network}/{field}", tensor) for field, tensor in fields.items())


def _filled(like: State, arrays: Mapping[str, Any]) -> State:
    return {
        network: part._replace(
            slots={name: arrays[f"{network}/slots/{name}"] for name in part.slots},
            **{field: arrays[f"{network}/{field}"] for field in part._fields if field != "slots"},
        )
        for network, part in like.items()
    }
