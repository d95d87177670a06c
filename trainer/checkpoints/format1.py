"""Reads format 1, `state.npz`, in which each network's weights are one flat vector."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core.state import Arrays
from ..errors import InputError
from .manifest import NetworkManifest
from .metadata import CheckpointMetadata, StoredState

_RENAMED = {"weights": "params", "average": "ema", "norms": "recent_norms"}
_TASK_FLAGS = ("was_varied", "collapsed")


def read(path: Path, networks: Mapping[str, NetworkManifest]) -> StoredState:
    """The file has no names or shapes, so its vectors are cut up as `networks` describes."""
    arrays, frames = Arrays(), {}
    with np.load(path, allow_pickle=False) as file:
        for key in (key for key in file if key != "record"):
            network, _, field = key.partition("/")
            name, values = f"{network}/{_RENAMED.get(field, field)}", file[key]
            if network == "frames":
                frames[int(field)] = values.tobytes()
            elif not field.startswith(("weights", "average", "slots/")):
                arrays[name] = values
            elif len(values):
                parts = _split(values, network, networks[network])
                arrays |= {f"{name}/{weight}": part for weight, part in parts.items()}
    return StoredState(read_metadata(path), arrays, frames)


def read_metadata(path: Path) -> CheckpointMetadata:
    with np.load(path, allow_pickle=False) as file:
        record = json.loads(file["record"].tobytes())
    guard = record["guard"]
    guard["task_flags"] = {flag: guard.pop(flag) for flag in _TASK_FLAGS if flag in guard}
    return CheckpointMetadata(**record, reads_as_released=True)


def _split(vector: np.ndarray, network: str, manifest: NetworkManifest) -> Arrays:
    shapes = {name: w.shape for name, w in manifest.weights.items() if w.kind == "trainable"}
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    if ends[-1] != len(vector):
        raise InputError(
            f"The {network} has {ends[-1]:,} weights, and the checkpoint's {len(vector):,}. "
            "Use what the checkpoint was trained with, or submit a job that starts from scratch."
        )
    parts = np.split(vector, ends[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
