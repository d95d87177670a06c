"""Reads the `rows` of a request, by the same rules as a file of them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gradrail._spec.base import suggest
from gradrail._spec.data import Data

from ..errors import InputError
from .dataset import Dataset
from .encoding import Array, Encoding
from .sources import load_as, load_columns_as
from .tables.layout import RawColumn
from .tables.table import TableEncoding

_SOURCE = "rows"


def load_rows_as(encoding: Encoding, config: Data, source: Path) -> Dataset:
    """`source` holds a JSON list. Arrays are saved beside it, for their own readers."""
    rows = json.loads(source.read_bytes())
    if isinstance(encoding, TableEncoding):
        by_name = _by_key(rows, [column.name for column in encoding.learnt])
        return load_columns_as(encoding, config, [_as_column(*it) for it in by_name.items()])
    with (path := source.with_suffix(".arrays")).open("wb") as file:
        if isinstance(rows[0], Mapping) and encoding.kind == "arrays":
            parts: Any = {key: _as_array(it) for key, it in _by_key(rows, [*rows[0]]).items()}
            np.savez(file, **parts)
        else:
            np.save(file, _as_array(rows), allow_pickle=False)
    return load_as(encoding, config, path, _SOURCE)


def _by_key(rows: list[Any], names: list[str]) -> dict[str, list[Any]]:
    """A key that is left out is refused, since it is more often misspelt than meant."""
    found: dict[str, list[Any]] = {name: [] for name in names}
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise InputError(f"rows: row {number} must be an object with: {', '.join(names):.500}.")
        known = row
        if not found.keys() <= row.keys():
            known = {key.strip().casefold(): value for key, value in row.items()} | dict(row)
        for name, cells in found.items():
            if (key := name if name in known else name.casefold()) not in known:
                near = suggest(name, row.keys() - {*names}).replace("Did you mean", "Is it")
                remedy = near if near.endswith("?") else "For a missing value, send null."
                raise InputError(f"rows: row {number} has no `{name}`. {remedy}")
            cells.append(known[key])
    return found


def _as_column(name: str, cells: list[Any]) -> RawColumn:
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds & {list, dict}:
        number = next(n for n, it in enumerate(cells, start=1) if isinstance(it, list | dict))
        raise InputError(f"rows: `{name}` of row {number} must be a number, a text or null.")
    # JSON's numbers have a decimal point, whatever the training data had.
    declared = "numeric" if kinds <= {int, float} else "text"
    return RawColumn(
        _SOURCE, name, [*map(_as_text, cells)], range(1, len(cells) + 1), declared=declared
    )


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:
        return ""
    return str(cell).lower().removesuffix(".0")


def _as_array(examples: list[Any]) -> Array:
    try:
        array = np.array(examples)
    except ValueError:
        raise InputError("rows: every example must have the same shape.") from None
    if array.dtype.kind not in "buif":
        raise InputError("rows: this job's examples are numbers. Send each as nested lists.")
    return array
