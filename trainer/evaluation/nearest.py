"""Finds each sample's nearest training images in pixel space, to tell whether it copies one."""

import math
from typing import NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..data.encoding import Array
from .distances import squared_distances

NEAREST = 3
# A copy's nearest image is this many times nearer than its next (Yoon et al. 2023).
_COPY_RATIO = 3
_VALUES_AT_ONCE, _SAMPLES_AT_ONCE = 2**22, 250


class Neighbours(NamedTuple):
    indices: Array
    """For each sample, its nearest images' places in the data, the nearest first."""
    ratios: Array
    """The distance to the nearest, divided by that to the second."""

    @property
    def copies(self) -> float:
        return float(np.mean(self.ratios < 1 / _COPY_RATIO))


class NearestImages:
    def __init__(self, data: Dataset, most: int, *, is_mirrored: bool) -> None:
        """Keeps `most` training images. If `is_mirrored`, a mirror image is a copy too."""
        self._data, self._is_mirrored = data, is_mirrored
        chosen = np.sort(data.training_sample(most, np.random.default_rng(0)))
        # A duplicate would be as near as its twin, and so hide that both are copied.
        distinct: dict[bytes, int] = {}
        for part in self._parts(chosen):
            distinct |= zip(map(bytes, self._rows(self.images(part))), part.tolist(), strict=True)
        self._indices = np.array([*distinct.values()])
        self._known = np.frombuffer(b"".join(distinct), np.float32).reshape(len(distinct), -1)

    def images(self, indices: Array) -> Array:
        return self._data.take(indices, np.random.default_rng(0))

    def of(self, samples: Array) -> Neighbours:
        indices, distances = map(
            np.concatenate, zip(*map(self._nearest, self._parts(samples)), strict=True)
        )
        first, second = np.sqrt(distances[:, :2].clip(0)).T
        return Neighbours(indices, np.divide(first, second, np.ones_like(first), where=second > 0))

    def _nearest(self, samples: Array) -> tuple[Array, Array]:
        views = [samples, *[samples[:, :, ::-1]] * self._is_mirrored]
        distances = np.min([squared_distances(self._rows(it), self._known) for it in views], axis=0)
        rows, found = np.arange(len(samples)), []
        for _ in range(NEAREST):  # for so few, this is faster than sorting
            found.append(
                (self._indices[nearest := distances.argmin(axis=1)], distances[rows, nearest])
            )
            distances[rows, nearest] = np.inf
        indices, least = zip(*found, strict=True)
        return np.stack(indices, axis=1), np.stack(least, axis=1)

    def _rows(self, images: Array) -> Array:
        encoding = self._data.encoding
        return encoding.features(encoding.encode(images, np.random.default_rng(0))).astype(
            np.float32
        )

    def _parts(self, items: Array) -> list[Array]:
        size = min(math.ceil(_VALUES_AT_ONCE / math.prod(self._data.shape)), _SAMPLES_AT_ONCE)
        return [items[start : start + size] for start in range(0, len(items), size)]
