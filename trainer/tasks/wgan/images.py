"""What an evaluation adds for images: the check for copies, and scores in DINOv2's features."""

import io
from functools import cached_property

import numpy as np

from gradrail._protocol import IMAGE_SCORES_FILE
from gradrail._spec.wgan import WganSpec

from ...data.dataset import Dataset
from ...data.encoding import Array, Pixels
from ...evaluation.assessment import SIGNIFICANT, Flaw
from ...evaluation.features import FeatureScorer, metrics_of
from ...evaluation.nearest import NearestImages, Neighbours
from ...results import pictures
from ...results.sampler import Sampler
from ..base import Compile, EvalResult

# How many training images are searched for copies: in training, and in an evaluation by itself.
_SEARCHED, _SEARCHED_AT_LAST = 10_000, 50_000
_SHOWN, _MAX_HELD_OUT = 10, 500
# The share of copies, above that among held-out images, at which a model is in doubt.
_TOO_MANY_COPIES = 0.1


class ImageReporter:
    def __init__(self, spec: WganSpec, data: Dataset, compile: Compile) -> None:
        self._spec, self._data = spec, data
        self._features = FeatureScorer(spec.eval, data, compile) if data.pretrained else None

    def add_to(self, result: EvalResult, samples: Array, sampler: Sampler) -> EvalResult:
        if not self._data.is_private:
            result = self._with_copies(result, samples)
        if not self._features:
            return result
        chunks = sampler.chunks(self._features.count, self._spec.seed)
        scores = self._features.score(chunk.samples for chunk in chunks)
        print(scores.summary)
        return result._replace(
            metrics=result.metrics | metrics_of(scores),
            score=scores.fd_dinov2,
            files={**result.files, IMAGE_SCORES_FILE: scores.model_dump_json().encode()},
        )

    def _with_copies(self, result: EvalResult, samples: Array) -> EvalResult:
        found, assessment = self._nearest.of(samples), result.assessment
        assert assessment
        margin = max(_TOO_MANY_COPIES, SIGNIFICANT / len(samples))
        if found.copies > margin and found.copies > self._copies_by_chance + margin:
            flaw = Flaw(
                f"{found.copies:.0%} of the samples are copies of training images: see "
                "nearest.png. Use more data, `augment`, or an earlier checkpoint."
            )
            assessment = assessment._replace(flaws=[*assessment.flaws, flaw])
        return result._replace(
            metrics=result.metrics | {"eval/copies": found.copies},
            assessment=assessment,
            files={"nearest.png": self._picture(samples, found)},
        )

    @cached_property
    def _nearest(self) -> NearestImages:
        most = _SEARCHED_AT_LAST if self._spec.eval.only else _SEARCHED
        return NearestImages(self._data, most, is_mirrored=self._spec.data.flip)

    @cached_property
    def _copies_by_chance(self) -> float:
        """If the data repeats itself, so does a perfect generator."""
        unseen = self._data.unseen(_MAX_HELD_OUT)
        return self._nearest.of(unseen[0]).copies if unseen else 0.0

    def _picture(self, samples: Array, found: Neighbours) -> bytes:
        assert isinstance(self._data.encoding, Pixels)
        panels = {
            "The first samples": np.arange(len(samples))[:_SHOWN],
            "Those most like a copy": np.argsort(found.ratios, kind="stable")[:_SHOWN],
        }
        rows = [
            [[samples[place], *self._nearest.images(found.indices[place])] for place in places]
            for places in panels.values()
        ]
        picture = pictures.beside_nearest(np.array(rows), self._data.encoding, [*panels])
        picture.save(file := io.BytesIO(), "png", compress_level=1)
        return file.getvalue()
