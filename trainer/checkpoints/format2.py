"""Format 2: the state's named arrays in a safetensors file, with the metadata in its header."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from ..core.state import State, named_arrays
from .metadata import CheckpointMetadata, StoredState
from .safetensors_file import write_arrays

_METADATA, _FRAME = "gradrail", "frames/"


def write(
    path: Path, state: State, metadata: CheckpointMetadata, frames: Mapping[int, bytes]
) -> None:
    arrays = dict(named_arrays(state))
    arrays |= {f"{_FRAME}{step}": np.frombuffer(png, np.uint8) for step, png in frames.items()}
    with path.open("wb") as file:
        write_arrays(file, arrays, {_METADATA: metadata.model_dump_json()})


def read(path: Path) -> StoredState:
    file: Any = safe_open(path, "numpy", backend="pread")  # a mapped file would count as memory
    names = file.keys()
    steps = sorted(int(name.removeprefix(_FRAME)) for name in names if name.startswith(_FRAME))
    return StoredState(
        CheckpointMetadata.model_validate_json(file.metadata()[_METADATA]),
        {name: _StoredArray(file, name) for name in names if not name.startswith(_FRAME)},
        {step: file.get_tensor(f"{_FRAME}{step}").tobytes() for step in steps},
    )


class _StoredArray:
    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._file.get_tensor(self._name), dtype)
