"""Plots samples: images in a grid, points as a scatter plot, and table columns as histograms."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..data.encoding import Array, Encoding, Pixels
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding

GRID = 10
_SIDE_PIXELS, _KEY_PIXELS = 640, 28
_REAL, _SYNTHETIC, _INK = "#c8c8c8", "#1f5fbf", "#101c38"
_MAX_PANELS, _MAX_BARS = 36, 24


def draw(samples: Array, encoding: Encoding, real: Array | None = None) -> Image.Image:
    """Returns a picture of the samples, with any `real` points or rows behind them in grey.

    Both are in the form in which a data set holds its examples.
    """
    if isinstance(encoding, Pixels):
        return grid(samples, encoding)
    real = samples[:0] if real is None else real
    if isinstance(encoding, TableEncoding):
        return _histograms(samples, real, encoding)
    return _scatter(samples, real)


def grid(images: Array, pixels: Pixels, across: int | None = None) -> Image.Image:
    across = across or math.ceil(math.sqrt(len(images)))
    margins = ((0, -len(images) % across), (1, 1), (1, 1), (0, 0))
    cells = np.pad(pixels.as_bytes(images[..., :3]), margins)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(cells, len(cells) // across)])
    picture = Image.fromarray(sheet if sheet.shape[2] == 3 else sheet[..., 0])
    zoom = max(round(_SIDE_PIXELS / max(picture.size)), 1)
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def beside_nearest(rows: Array, pixels: Pixels, titles: Sequence[str]) -> Image.Image:
    """`rows` are [panels, samples, images, ...]: each sample, and then its nearest real images."""
    panels = [grid(np.concatenate(own), pixels, across=own.shape[1]) for own in rows]
    (width, height), top = panels[0].size, 2 * _KEY_PIXELS
    picture = Image.new("RGB", (len(panels) * (width + _KEY_PIXELS), top + height), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for number, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        left, cell = (width + _KEY_PIXELS) * number + _KEY_PIXELS // 2, width // rows.shape[2]
        picture.paste(panel, (left, top))
        pen.text((left, 6), title, fill=_INK, font=font)
        pen.text((left, _KEY_PIXELS + 6), "sample", fill=_SYNTHETIC, font=font)
        pen.text((left + cell, _KEY_PIXELS + 6), "nearest real images", fill=_INK, font=font)
        pen.line((left + cell, top, left + cell, top + height), fill=_SYNTHETIC, width=3)
    return picture


def _scatter(samples: Array, real: Array) -> Image.Image:
    """Plots the first two features, or the only one against itself."""
    samples, real = (points[:, [0, min(1, points.shape[1] - 1)]] for points in (samples, real))
    frame = real if len(real) else np.nan_to_num(samples)
    low, high = frame.min(axis=0), frame.max(axis=0)
    middle, reach = (high + low) / 2, np.where(high > low, 0.625 * (high - low), 1)
    picture = Image.new("RGB", (_SIDE_PIXELS, _SIDE_PIXELS), "white")
    pen = ImageDraw.Draw(picture)
    for points, colour, radius in ((real, _REAL, 3), (samples, _SYNTHETIC, 1)):
        places = (points - middle) / reach
        for x, y in (places[(np.abs(places) <= 1).all(axis=1)] * [1, -1] + 1) * _SIDE_PIXELS / 2:
            pen.circle((x, y), radius, fill=colour)
    return picture


def _histograms(samples: Array, real: Array, table: TableEncoding) -> Image.Image:
    columns, width, height = table.learnt[:_MAX_PANELS], 260, 160
    across = math.ceil(math.sqrt(len(columns) * height / width))
    bottom = math.ceil(len(columns) / across) * height
    picture = Image.new("RGB", (across * width, bottom + _KEY_PIXELS), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for left, name, colour in [(10, "synthetic", _SYNTHETIC), (110, "real", _REAL)][
        : 1 + bool(len(real))
    ]:
        pen.rectangle((left, bottom + 8, left + 12, bottom + 20), fill=colour)
        pen.text((left + 18, bottom + 5), name, fill=_INK, font=font)
    for place, column in enumerate(columns):
        left, top = place % across * width + 10, place // across * height
        pen.text((left, top + 6), _title(column, table), fill=_INK, font=font)
        bars = _bars(column)
        shares = [
            np.bincount(bars[rows[:, place]], minlength=bars.max() + 1) / max(len(rows), 1)
            for rows in (real, samples)
        ]
        step, floor = (width - 20) / len(shares[0]), top + height - 8
        for heights, colour, inset in zip(shares, (_REAL, _SYNTHETIC), (0.05, 0.3), strict=True):
            for bar in np.flatnonzero(heights):
                roof = floor - heights[bar] / np.max(shares) * (height - 36)
                box = (left + (bar + inset) * step, roof, left + (bar + 1 - inset) * step, floor)
                pen.rectangle(box, fill=colour)
    return picture


def _title(column: Column, table: TableEncoding) -> str:
    """Pillow's own font has little beyond ASCII, so a name in another script gives its number."""
    letters = unicodedata.normalize("NFKD", " ".join(column.name.replace("ß", "ss").split()))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))[:32]
    if plain.isascii():
        return plain
    known = plain.encode("ascii", "ignore").decode().strip()
    return f"Column {table.columns.index(column) + 1} {known}"[:32]


def _bars(column: Column) -> Array:
    """Returns the bar of each code. Missing values, and categories past the limit, come last."""
    if not column.ranked:
        return np.minimum(np.arange(column.codes), _MAX_BARS)
    edges = np.histogram_bin_edges(column.values, _MAX_BARS)[1:-1]
    return np.append(
        np.searchsorted(edges, column.values), [_MAX_BARS] * column.has_missing
    ).astype(int)
