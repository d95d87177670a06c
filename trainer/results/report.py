"""What a generator's weights come to: a checkpoint's files, and an evaluation's scores."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from gradrail._protocol import ENCODING_FILE, MODEL_FILE
from gradrail._spec.wgan import FRECHET, WganSpec

from ..data.dataset import Dataset
from ..data.encoding import Array, Pixels
from ..data.tables.columns import Columns
from ..evaluation.scores import Scorer
from . import pictures
from .files import write_samples
from .sampler import Exporter

EXPORTED_SAMPLES = 2000
# Large images are exported and compared in smaller numbers, to stay within this many values.
_MAX_VALUES = 2**26
_CRITIC_CHUNK = 250
# The critic's scores of examples as the networks see them, given their classes.
Critic = Callable[[tf.Tensor, Array | None], tf.Tensor]


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    score: float
    """By which checkpoints are ranked; the lowest is the best."""
    picture: Image.Image


class Reporter:
    """Always from the same latents, so that steps can be compared picture by picture."""

    def __init__(self, spec: WganSpec, data: Dataset, exporter: Exporter) -> None:
        self._spec, self._data, self._exporter = spec, data, exporter
        self._most = max(_MAX_VALUES // math.prod(data.shape), pictures.GRID**2)
        self._compared = min(spec.eval.samples, self._most)

    def export(self, weights: list[tf.Tensor], folder: Path) -> None:
        self._exporter.load(weights)
        self._exporter.model.save(folder / MODEL_FILE)
        (folder / ENCODING_FILE).write_text(self._data.encoding.model_dump_json(), "utf-8")
        name = "samples.csv" if isinstance(self._data.encoding, Columns) else "samples.npy"
        count = min(EXPORTED_SAMPLES, self._most)
        labels = write_samples(folder / name, self._exporter, count, self._spec.seed)
        if labels is not None:
            np.save(folder / "labels.npy", labels)
        self._picture().save(folder / "samples.png")

    def evaluate(self, weights: list[tf.Tensor], critic: Critic) -> Evaluation:
        self._exporter.load(weights)
        drawn = self._exporter.draw(self._compared, self._spec.seed)
        if not drawn.is_finite:
            names = [name for name in self._spec.metric_names() if name.startswith("eval/")]
            return Evaluation(dict.fromkeys(names, math.nan), math.nan, self._picture())
        examples = self._data.encoding.as_examples(drawn.samples)
        metrics = self._scorer.score(examples, drawn.labels)
        if len(unseen := self._data.held_out[: self._compared]):
            held_out = self._data.take(unseen, np.random.default_rng(0))
            level = self._mean_score(critic, held_out, self._data.labels_of(unseen))
            trained = self._mean_score(critic, self._scorer.examples, self._scorer.labels)
            metrics["eval/critic_gap"] = level - self._mean_score(critic, examples, drawn.labels)
            metrics["eval/critic_overfit"] = trained - level
        score = metrics.get("eval/detection", metrics[FRECHET[self._data.encoding.kind]])
        return Evaluation(metrics, score, self._picture())

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._data, self._compared)

    def _mean_score(self, critic: Critic, examples: Array, labels: Array | None) -> float:
        random, scores = np.random.default_rng(0), []
        for start in range(0, len(examples), _CRITIC_CHUNK):
            part = slice(start, start + _CRITIC_CHUNK)
            seen = tf.constant(self._data.encoding.encode(examples[part], random))
            scores.append(critic(seen, None if labels is None else labels[part]).numpy())
        return float(np.concatenate(scores).mean(dtype=np.float64))

    def _picture(self) -> Image.Image:
        encoding, seed = self._data.encoding, self._spec.seed
        if not isinstance(encoding, Pixels):
            samples = self._exporter.draw(min(EXPORTED_SAMPLES, self._most), seed).samples
            return pictures.draw(encoding.as_examples(samples), encoding, self._scorer.examples)
        count, classes = pictures.GRID**2, len(encoding.classes)
        in_order = np.arange(count) * min(classes, count) // count if classes else None
        return pictures.draw(self._exporter.draw(count, seed, in_order).samples, encoding)
