"""Writes safetensors one array at a time. The library's own writer wants them all at once."""

import json
import math
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np


def write_arrays(file: IO[bytes], arrays: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Each array is fetched by `numpy.asarray` when its turn comes."""
    # Wider types come first, so that every array is aligned.
    arrays = dict(sorted(arrays.items(), key=lambda item: -_dtype(item[1]).itemsize))
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    start = 0
    for name, array in arrays.items():
        dtype, shape = _dtype(array), [*array.shape]
        end = start + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _type_code(dtype), "shape": shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(struct.pack("<Q", len(text)) + text)
    for array in arrays.values():
        file.write(np.asarray(array).reshape(-1).view(np.uint8).data)


def _dtype(array: Any) -> np.dtype[Any]:
    return np.dtype(str(array.dtype.name))


def _type_code(dtype: np.dtype[Any]) -> str:
    special = {"bool": "BOOL", "bfloat16": "BF16"}
    return special.get(dtype.name, f"{dtype.kind.upper()}{8 * dtype.itemsize}")
