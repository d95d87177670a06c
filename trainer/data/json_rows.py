"""Turns the `rows` of a request into a file, so that they are read as any upload is."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gradrail._spec.base import suggest

from ..errors import InputError
from .encoding import Array, Encoding
from .tables.table import TableEncoding


def as_file(source: Path, encoding: Encoding) -> Path:
    """`source` holds a JSON list. Returns a Parquet, `.npy` or `.npz` file beside it."""
    rows, path = json.loads(source.read_bytes()), source.with_suffix(".converted")
    with path.open("wb") as file:
        if isinstance(encoding, TableEncoding):
            names = [column.name for column in encoding.learnt]
            columns = {
                name: _as_column(name, cells) for name, cells in _by_key(rows, names).items()
            }
            pq.write_table(pa.table(columns), file, compression="none", write_statistics=False)
        elif isinstance(rows[0], Mapping) and encoding.kind == "arrays":
            parts: Any = {key: _as_array(it) for key, it in _by_key(rows, [*rows[0]]).items()}
            np.savez(file, **parts)
        else:
            np.save(file, _as_array(rows), allow_pickle=False)
    return path


def _by_key(rows: list[Any], names: list[str]) -> dict[str, list[Any]]:
    """A key that is left out is refused, since it is more often misspelt than meant."""
    found: dict[str, list[Any]] = {name: [] for name in names}
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise InputError(f"rows: row {number} must be an object with: {', '.join(names):.500}.")
        known = {key.strip().casefold(): value for key, value in row.items()} | dict(row)
        for name, cells in found.items():
            if (key := name if name in known else name.casefold()) not in known:
                near = suggest(name, row.keys() - {*names}).replace("Did you mean", "Is it")
                remedy = near if near.endswith("?") else "For a missing value, send null."
                raise InputError(f"rows: row {number} has no `{name}`. {remedy}")
            cells.append(known[key])
    return found


def _as_column(name: str, cells: list[Any]) -> Any:
    for number, cell in enumerate(cells, start=1):
        if isinstance(cell, list | dict):
            raise InputError(f"rows: `{name}` of row {number} must be a number, a text or null.")
    kinds = {type(cell) for cell in cells if cell is not None}
    if float in kinds and kinds <= {int, float}:  # as numbers, their decimal mark is beyond doubt
        return pa.array([None if it is None else float(str(it)) for it in cells], from_pandas=True)
    texts = [json.dumps(it) if isinstance(it, int | float) else it for it in cells]
    return pa.array(texts, pa.string())


def _as_array(examples: list[Any]) -> Array:
    try:
        array = np.array(examples)
    except ValueError:
        raise InputError("rows: every example must have the same shape.") from None
    if array.dtype.kind not in "buif":
        raise InputError("rows: this job's examples are numbers. Send each as nested lists.")
    return array
