"""Encodings that come from a private job's spec, with nothing measured from its data."""

import math

import numpy as np

from gradrail._spec import data as spec

from ..errors import InputError
from .dataset import Dataset
from .encoding import Encoding, Pixels, Points
from .labels import wants_classes
from .tables.columns import QUANTILES, Column, TableEncoding

_SHARE_UNITS = 1_000_000


def declared_arrays(data: Dataset, config: spec.Data) -> Encoding:
    """Returns the encoding of images or points, from the spec's range and classes.

    An array's shape and type are treated as public, like a table's column names.
    """
    shape, classes = list(data.shape), _classes(config)
    if not isinstance(data.examples, np.ndarray) or data.names:
        _require(config, "size", "channels")
    if data.encoding.kind == "points" or data.examples[np.arange(1)].dtype != np.uint8:
        _require(config, "range")
    low, high = config.range or (0, 255)
    if isinstance(data.encoding, Pixels):
        return Pixels(shape=shape, black=low, white=high, classes=classes)
    scale, offset = [(high - low) / 2] * shape[0], [(high + low) / 2] * shape[0]
    return Points(shape=shape, scale=scale, offset=offset, classes=classes)


def declared_table(config: spec.Data) -> TableEncoding:
    classes, targets = _classes(config), config.label_names if config.conditional else []
    label = config.label_name if config.conditional and wants_classes(config) else None
    columns = [
        _column(name, wanted)
        for name, wanted in config.columns.items()
        if wanted.type != "ignore" and name.casefold() not in map(str.casefold, targets)
    ]
    columns += [Column(name=label, type="categorical", values=list(classes))] if label else []
    return TableEncoding.of(columns, label, classes, "`data.columns`")


def _column(name: str, wanted: spec.Column) -> Column:
    if wanted.type == "id":
        return Column(name=name, type="id")
    if wanted.min is None or wanted.max is None:
        names = dict.fromkeys(wanted.categories + [""] * wanted.optional)
        return Column(name=name, type="categorical", values=list(names))
    is_whole = wanted.type == "integer"
    decimals = 0 if is_whole else 3 - math.floor(math.log10(wanted.max - wanted.min or 1))
    grid = np.linspace(wanted.min, wanted.max, QUANTILES).round(max(decimals, 0))
    cells = np.append(np.unique(grid.clip(wanted.min, wanted.max)), [np.nan] * wanted.optional)
    return Column.fit(name, "integer" if is_whole else "numeric", cells)


def _classes(config: spec.Data) -> dict[str, int]:
    if not (config.conditional and config.classes):
        return {}
    shares = np.array(config.class_shares or [1] * len(config.classes))
    counts = np.ceil(shares / shares.sum() * _SHARE_UNITS).astype(int).tolist()
    return dict(zip(config.classes, counts, strict=True))


def _require(config: spec.Data, *fields: str) -> None:
    if missing := [f"`data.{field}`" for field in fields if not getattr(config, field)]:
        raise InputError(
            f"With `privacy`, this data needs {' and '.join(missing)} in the spec, because "
            "measuring that from the data would leak."
        )
