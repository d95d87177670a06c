"""Evaluates a generator, and writes its model and samples into a checkpoint."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from keras import ops
from PIL import Image

from gradrail._spec.wgan import FRECHET, WganSpec

from ...core.state import ModelVariables, Tensor
from ...data.dataset import Dataset
from ...data.encoding import Array, Pixels
from ...data.tables.table import TableEncoding
from ...evaluation.scores import Scorer
from ...results import pictures
from ...results.files import write_model, write_samples
from ...results.rows import RowSampler
from ...results.sampler import GeneratorExport
from ..base import EvalResult
from ..synthetic_rows import RowReporter
from .assessment import assess
from .images import ImageReporter

EXPORTED_SAMPLES = 2000
# Large images are exported and compared in smaller numbers, to stay within this many values.
_MAX_VALUES = 2**26
_CRITIC_CHUNK = 250
# The critic's scores of examples as the networks see them, given their classes.
Critic = Callable[[Tensor, Array | None], Tensor]


class GanReporter:
    """Always samples from the same latents, so that steps can be compared picture by picture."""

    def __init__(
        self, spec: WganSpec, data: Dataset, export: GeneratorExport, images: ImageReporter | None
    ) -> None:
        self._spec, self._data, self._export, self._images = spec, data, export, images
        self._max_samples = max(_MAX_VALUES // math.prod(data.shape), pictures.GRID**2)
        self._eval_samples = min(spec.eval.samples, self._max_samples)

    def export(self, generator: ModelVariables, folder: Path) -> None:
        self._export.load(generator)
        write_model(folder, self._export.model, self._data.encoding)
        if self._rows:
            self._rows.export(self._row_sampler, folder)
            return
        count = min(EXPORTED_SAMPLES, self._max_samples)
        labels = write_samples(folder / "samples.npy", self._export, count, self._spec.seed)
        if labels is not None:
            np.save(folder / "labels.npy", labels)
        self._picture().save(folder / "samples.png")

    def evaluate(self, generator: ModelVariables, critic: Critic) -> EvalResult:
        self._export.load(generator)
        if not (scorer := self._scorer):
            return EvalResult({}, math.nan, self._picture())
        drawn = self._export.draw(self._eval_samples, self._spec.seed)
        if not drawn.is_finite:
            names = [name for name in self._spec.metric_names() if name.startswith("eval/")]
            return EvalResult(dict.fromkeys(names, math.nan), math.nan, self._picture())
        if self._rows:
            scores, picture = self._rows.evaluate(self._row_sampler)
            assert scores
            examples, labels, assessment = scores.examples, scores.labels, scores.assessment
            metrics = dict(scores.metrics)
            score = abs(metrics["eval/detection"] - 0.5)  # well under 0.5, the rows are copies
        else:
            examples, labels, picture = np.asarray(drawn.samples), drawn.labels, self._picture()
            metrics, kind = scorer.score(examples, labels), self._data.encoding.kind
            score, assessment = metrics[FRECHET[kind]], assess(metrics, scorer, kind)
        if unseen := self._data.unseen(self._eval_samples):
            level = self._mean_score(critic, *unseen)
            metrics["eval/critic_gap"] = level - self._mean_score(critic, examples, labels)
            if not self._data.is_private:
                trained = self._mean_score(critic, scorer.examples, scorer.labels)
                metrics["eval/critic_overfit"] = trained - level
        result = EvalResult(metrics, score, picture, assessment)
        return self._images.add_to(result, examples, self._export) if self._images else result

    @cached_property
    def _rows(self) -> RowReporter | None:
        is_table = isinstance(self._data.encoding, TableEncoding)
        return RowReporter(self._spec, self._data, self._eval_samples) if is_table else None

    @cached_property
    def _row_sampler(self) -> RowSampler:
        assert isinstance(self._data.encoding, TableEncoding)
        return RowSampler(self._data.encoding, self._export.rows)

    @cached_property
    def _scorer(self) -> Scorer | None:
        """A private job is scored only on its public `eval.data`, if it has any."""
        if self._rows:
            return self._rows.scorer
        shown = self._data.test if self._data.is_private else self._data
        return Scorer(shown, self._eval_samples) if shown else None

    def _mean_score(self, critic: Critic, examples: Array, labels: Array | None) -> float:
        random, scores = np.random.default_rng(0), []
        for start in range(0, len(examples), _CRITIC_CHUNK):
            part = slice(start, start + _CRITIC_CHUNK)
            encoded = ops.convert_to_tensor(self._data.encoding.encode(examples[part], random))
            scores.append(np.asarray(critic(encoded, None if labels is None else labels[part])))
        return float(np.concatenate(scores).mean(dtype=np.float64))

    def _picture(self) -> Image.Image:
        encoding, seed = self._data.encoding, self._spec.seed
        if not isinstance(encoding, Pixels):
            samples = self._export.draw(min(EXPORTED_SAMPLES, self._max_samples), seed).samples
            real = self._scorer.examples if self._scorer else None
            return pictures.draw(encoding.as_examples(samples), encoding, real)
        count, classes = pictures.GRID**2, len(encoding.classes)
        in_order = np.arange(count) * min(classes, count) // count if classes else None
        return pictures.draw(self._export.draw(count, seed, in_order).samples, encoding)
