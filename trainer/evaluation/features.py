"""Scores images in a pretrained network's features (Stein et al. 2023)."""

import hashlib
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from gradrail._spec.wgan import GanEvaluation
from gradrail.resources import ImageScores

from ..data.cache import cached_arrays
from ..data.dataset import Dataset
from ..data.encoding import Array, Pixels
from ..models.pretrained.dinov2 import Dinov2
from .distances import Reference, kernel_distance

_BATCH = 10
# Real images are read, and their features cached, in groups of this many.
_GROUP = 100
# Precision and recall depend on the sets' sizes, and papers take this many.
_MAX_NEIGHBOURS = 10_000
_STANDARD_ERRORS_FOR_95 = 1.96
_PROGRESS_SECONDS = 60


class FeatureScorer:
    def __init__(self, config: GanEvaluation, data: Dataset, compile: Callable[..., Any]) -> None:
        assert data.pretrained
        assert isinstance(data.encoding, Pixels)
        self._files, self._pixels, self._side = data.pretrained, data.encoding, config.feature_size
        self._data, self._reference_name = data.test or data, "eval.data" if data.test else "data"
        self.count = config.feature_samples or config.samples
        """How many samples to score."""
        self._model = Dinov2(self._files, self._side)
        self._features = compile(self._model.features, xla=True)

    def score(self, samples: Iterable[Array]) -> ImageScores:
        """`samples` are chunks of images in the data's units, which are not all held at once."""
        real, fake = self._real, _gathered(map(self.extract, samples), self.count, "samples")
        kernel, most = kernel_distance(real, fake), min(len(real), len(fake), _MAX_NEIGHBOURS)
        precision, recall, _ = Reference(real[:most]).neighbourhoods(fake[:most])
        margin = _STANDARD_ERRORS_FOR_95 * kernel.error
        return ImageScores(
            fd_dinov2=Reference(real).frechet(fake),
            kd_dinov2=kernel.mean,
            kd_interval=(kernel.mean - margin, kernel.mean + margin),
            precision_dinov2=precision,
            recall_dinov2=recall,
            extractor=self._files.title,
            revision=self._files.commit,
            resizing=f"8-bit RGB, bicubic to {self._side} x {self._side}",
            samples=len(fake),
            real_images=len(real),
            reference=self._reference_name,
        )

    def extract(self, images: Array) -> Array:
        """Every batch is filled to one size, so that the network is compiled only once."""
        found = []
        for start in range(0, len(images), _BATCH):
            batch = np.stack([*map(self._resized, images[start : start + _BATCH])])
            filled = ops.convert_to_tensor(np.resize(batch, (_BATCH, *batch.shape[1:])))
            found.append(np.asarray(self._features(self._model.weights, filled))[: len(batch)])
        return np.concatenate(found)

    def _resized(self, image: Array) -> Array:
        colours = self._pixels.as_bytes(image)[..., :3]
        picture = Image.fromarray(np.broadcast_to(colours, (*colours.shape[:2], 3)))
        return np.asarray(picture.resize((self._side, self._side), Image.Resampling.BICUBIC))

    @cached_property
    def _real(self) -> Array:
        random = np.random.default_rng(0)
        chosen = self._data.training_sample(self.count, random)
        groups = (chosen[start : start + _GROUP] for start in range(0, len(chosen), _GROUP))
        features = (self._cached(self._data.take(group, random)) for group in groups)
        return _gathered(features, len(chosen), "real images")

    def _cached(self, images: Array) -> Array:
        """The cache's key is the images' content, so changed data can never get old features."""
        if not self._files.cache:
            return self.extract(images)
        key = hashlib.sha256(self._model.fingerprint + repr((self._side, images.shape)).encode())
        key.update(self._pixels.as_bytes(images).tobytes())
        path = self._files.cache / f"features-1-{key.hexdigest()}.npz"
        return cached_arrays(path, lambda: {"features": self.extract(images)})["features"]


def metrics_of(scores: ImageScores) -> dict[str, float]:
    named = {f"eval/{name}": value for name, value in scores if name.endswith("_dinov2")}
    low, high = scores.kd_interval
    return named | {"eval/kd_dinov2/low": low, "eval/kd_dinov2/high": high}


def _gathered(chunks: Iterable[Array], total: int, what: str) -> Array:
    """Joins the chunks, and logs the progress if they come slowly."""
    found, logged_at = list[Array](), time.monotonic()
    for chunk in chunks:
        found.append(chunk)
        if time.monotonic() - logged_at > _PROGRESS_SECONDS:
            logged_at = time.monotonic()
            print(f"Computed the features of {sum(map(len, found)):,} of {total:,} {what}.")
    return np.concatenate(found, dtype=np.float64)
