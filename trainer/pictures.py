"""Draws `samples.png`."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .data.dataset import Dataset

_SIDE_PIXELS = 640
_GRID = 10


def draw(samples: NDArray[np.float32], data: Dataset) -> Image.Image:
    """A grid of images, or points in blue over the data in grey."""
    if data.pixel_range:
        return _grid(samples[: _GRID**2], *data.pixel_range)
    return _scatter(samples, data.examples)


def _grid(images: NDArray[np.float32], black: float, white: float) -> Image.Image:
    levels = np.nan_to_num((images - black) / (white - black)).clip(0, 1)
    cells = np.pad(np.rint(levels * 255).astype(np.uint8), ((0, 0), (1, 1), (1, 1), (0, 0)))
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(cells, _GRID)])
    picture = Image.fromarray(sheet.squeeze())
    zoom = max(_SIDE_PIXELS // max(picture.size), 1)
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def _scatter(samples: NDArray[np.float32], data: NDArray[np.float32]) -> Image.Image:
    reach = 1.25 * float(np.abs(data).max())
    picture = Image.new("RGB", (_SIDE_PIXELS, _SIDE_PIXELS), "white")
    pen = ImageDraw.Draw(picture)
    real = data[np.random.default_rng(0).integers(len(data), size=len(samples))]
    for points, colour, radius in ((real, "#c8c8c8", 3), (samples, "#1f5fbf", 1)):
        visible = points[(np.abs(points) <= reach).all(axis=1)]
        for x, y in (visible * [1, -1] / reach + 1) * _SIDE_PIXELS / 2:
            pen.circle((x, y), radius, fill=colour)
    return picture
