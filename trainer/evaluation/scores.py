"""The `eval/` metrics of a generator's samples."""

from functools import cached_property

import numpy as np

from gradrail._spec.wgan import FRECHET

from ..data.dataset import Dataset
from ..data.encoding import Array
from ..data.tables.table import TableEncoding
from . import tables
from .distances import Reference


class Scorer:
    def __init__(self, data: Dataset, count: int) -> None:
        self._encoding, self._frechet = data.encoding, FRECHET[data.encoding.kind]
        random = np.random.default_rng(0)
        chosen = data.training_sample(count, random)
        self.examples, self.labels = data.take(chosen, random), data.labels_of(chosen)
        """The training examples that samples are compared with."""
        self._reference = Reference(self._encoding.features(self.examples))

    @cached_property
    def independent_scores(self) -> dict[str, float]:
        """The scores of the trivial generator, which draws each column or pixel by itself."""
        shuffled = np.random.default_rng(0).permuted(self.examples, axis=0)
        return self.score(shuffled, self.labels)

    @cached_property
    def frechet_noise(self) -> float:
        """The Fréchet distance that sampling alone gives, found by resampling the real rows."""
        chosen = np.random.default_rng(0).integers(len(self.examples), size=len(self.examples))
        rows = self._encoding.features(self.examples[chosen])
        return self._reference.frechet(rows) / (self._reference.variance or 1)

    def score(self, examples: Array, labels: Array | None) -> dict[str, float]:
        rows, real = self._encoding.features(examples), self._reference
        precision, recall, diversity = real.neighbourhoods(rows)
        scores = {
            "eval/precision": precision,
            "eval/recall": recall,
            self._frechet: real.frechet(rows) / (real.variance or 1),
            "eval/diversity": diversity,
            "eval/mode_coverage": real.coverage(rows),
        }
        if isinstance(self._encoding, TableEncoding):
            both = (_with_labels(self.examples, self.labels), _with_labels(examples, labels))
            scores["eval/detection"] = tables.detection(*both)
            scores |= tables.column_distances(self._encoding, self.examples, examples)
        return scores


def _with_labels(examples: Array, labels: Array | None) -> Array:
    return examples if labels is None else np.column_stack([examples, labels])
