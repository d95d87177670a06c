"""Encodings that come from a private job's spec, with nothing measured from its data."""

import math

import numpy as np

from gradrail._spec import data as spec
from gradrail._spec.columns import Column as ColumnSpec

from ..errors import InputError
from .dataset import Dataset
from .encoding import Encoding, Pixels, Points
from .tables.columns import QUANTILES, Column, Type
from .tables.fakes import Fake
from .tables.styles import DAY_SECONDS, Style

_SHARE_UNITS = 1_000_000


def declared_arrays(data: Dataset, config: spec.Data) -> Encoding:
    """Returns the encoding of images or points, from the spec's range and classes.

    An array's shape and type are treated as public, like a table's column names.
    """
    shape, classes = list(data.shape), declared_classes(config)
    if not isinstance(data.examples, np.ndarray) or data.names:
        _require(config, "size", "channels")
    if data.encoding.kind == "points" or data.examples[np.arange(1)].dtype != np.uint8:
        _require(config, "range")
    low, high = config.range or (0, 255)
    if isinstance(data.encoding, Pixels):
        return Pixels(shape=shape, black=low, white=high, classes=classes)
    scale, offset = [(high - low) / 2] * shape[0], [(high + low) / 2] * shape[0]
    return Points(shape=shape, scale=scale, offset=offset, classes=classes)


def declared_column(name: str, wanted: ColumnSpec, locale: str | None) -> Column:
    if wanted.type in ("id", "fake"):
        fake = Fake(kind=wanted.kind, locale=locale) if wanted.kind else None
        return Column(name=name, type="id", fake=fake)
    low, high = wanted.bounds
    if low is None or high is None:
        names = dict.fromkeys(wanted.categories + [""] * wanted.optional)
        return Column(name=name, type="categorical", values=list(names))
    kind: Type = "integer" if wanted.type == "integer" else "numeric"
    decimals = 0 if kind == "integer" else 3 - math.floor(math.log10(high - low or 1))
    grid = np.linspace(low, high, QUANTILES).round(max(decimals, 0))
    if wanted.is_dated:
        kind = "datetime" if low % DAY_SECONDS or high % DAY_SECONDS else "date"
        grid = np.rint(grid / DAY_SECONDS) * DAY_SECONDS if kind == "date" else grid.round()
    cells = np.append(np.unique(grid.clip(low, high)), [np.nan] * wanted.optional)
    style = Style(pattern=wanted.format) if wanted.format else None
    return Column.fit(name, kind, cells, as_released=True).changed(style=style)


def declared_classes(config: spec.Data) -> dict[str, int]:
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
