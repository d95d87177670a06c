"""Encodes examples as network inputs, and decodes network outputs as samples.

A checkpoint holds its encoding as `data.json`, so that samples can be drawn without the data.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Array = NDArray[Any]
Random = np.random.Generator
# A batch has `examples`, encoded for the networks; `labels`, if the job uses any; and with privacy
# `present`, which is false for padding.
Batch = dict[str, Array]
# Images are pooled down to at most this side for evaluation, which bounds its time and memory.
_FEATURE_SIDE = 32


class Target(BaseModel):
    """A number that a regression predicts. Its network gives `(value - offset) / scale`."""

    name: str
    scale: float = 1.0
    offset: float = 0.0


class ArrayInfo(BaseModel):
    """An array that each example has, and that the networks see as it is."""

    shape: list[int]
    dtype: str
    low: float = 0
    high: float = 1
    """The range of the made-up values with which a model is tried out."""

    @classmethod
    def of(cls, rows: Array, *, is_private: bool) -> "ArrayInfo":
        found = cls(shape=list(rows.shape[1:]), dtype=rows.dtype.name)
        if not is_private and (finite := rows[np.isfinite(rows)].astype(np.float64)).size:
            found.low, found.high = np.quantile(finite, [0.001, 0.999], method="nearest").tolist()
        return found

    def made_up(self, count: int, random: Random) -> Array:
        values = random.uniform(self.low, self.high, (count, *self.shape))
        return (values if "float" in self.dtype else values.round()).astype(self.dtype)


class Encoding(BaseModel):
    format: Literal[1] = 1
    kind: str
    shape: list[int]
    """The shape of one encoded example."""
    classes: dict[str, int] = {}
    """If the job uses classes, each class's weight in the data, in the order of their indices."""
    targets: list[Target] = []
    given_labels: ArrayInfo | None = None
    """A custom task's labels, if they are not classes."""

    @abstractmethod
    def encode(self, examples: Array, random: Random) -> Array: ...

    def batch(self, examples: Array, labels: Array | None, random: Random) -> Batch:
        return {"examples": self.encode(examples, random)} | self._encoded_labels(labels)

    def trial_batch(self, count: int, random: Random) -> Batch:
        """Returns made-up examples, so that trying a model out needs no data and leaks none."""
        batch = self._made_up_inputs(count, random)
        if self.targets:
            batch["labels"] = random.standard_normal((count, len(self.targets)), np.float32)
        elif self.given_labels:
            batch["labels"] = self.given_labels.made_up(count, random)
        elif self.classes:
            batch["labels"] = np.arange(count, dtype=np.int32) % len(self.classes)
        return batch

    def inputs_of(self, batch: Mapping[str, Any]) -> Any:
        """Returns what the model is called with."""
        return batch["examples"]

    def labels_of(self, batch: Mapping[str, Any]) -> Any:
        """Returns what a user's loss gets as its labels."""
        return batch.get("labels")

    @property
    def input_shape(self) -> Any:
        return tuple(self.shape)

    @property
    def target_scale_and_offset(self) -> tuple[Array, Array]:
        scale, offset = np.array([(it.scale, it.offset) for it in self.targets]).T
        return scale, offset

    def _encoded_labels(self, labels: Array | None) -> Batch:
        if labels is None or not self.targets:
            return {} if labels is None else {"labels": labels}
        scale, offset = self.target_scale_and_offset
        return {"labels": ((labels - offset) / scale).astype(np.float32)}

    def _made_up_inputs(self, count: int, random: Random) -> Batch:
        return {"examples": random.uniform(-1, 1, (count, *self.shape)).astype(np.float32)}

    def decode(self, outputs: Array, labels: Array | None, random: Random) -> Any:
        """Converts the exported model's outputs into samples as users get them."""
        return outputs

    def as_examples(self, samples: Any) -> Array:
        """Converts samples to the form in which the data set holds its examples."""
        return np.asarray(samples)

    def features(self, examples: Array) -> Array:
        """Returns the feature vectors between which evaluation measures distances."""
        return examples.reshape(len(examples), -1).astype(np.float64)

    def meaning(self) -> dict[str, list[Any]]:
        """Returns what two encodings must share for weights trained on one to suit the other."""
        targets = {"targets": [it.name for it in self.targets]} if self.targets else {}
        return {"shape": self.shape, "classes": list(self.classes), **targets}

    @property
    def scale_and_offset(self) -> tuple[Any, Any]:
        """Returns the scale and offset that the export applies to the generator's output."""
        return 1.0, 0.0


class Pixels(Encoding):
    kind: Literal["images"] = "images"
    black: float
    white: float
    """The networks see `black` as -1, and `white` as 1."""

    @property
    def scale_and_offset(self) -> tuple[float, float]:
        return (self.white - self.black) / 2, (self.white + self.black) / 2

    def encode(self, examples: Array, random: Random) -> NDArray[np.float32]:
        scale, offset = self.scale_and_offset
        return (examples.astype(np.float32) - offset) / scale

    def as_bytes(self, images: Array) -> NDArray[np.uint8]:
        """Returns the images as an 8-bit picture file would hold them."""
        levels = np.nan_to_num((images.astype(np.float32) - self.black) / (self.white - self.black))
        return np.asarray(np.rint(levels.clip(0, 1) * 255), np.uint8)

    def features(self, examples: Array) -> Array:
        starts = [np.arange(0, n, math.ceil(n / _FEATURE_SIDE)) for n in self.shape[:2]]
        rows = np.add.reduceat(examples, starts[0], axis=1, dtype=np.float64)
        return super().features(np.add.reduceat(rows, starts[1], axis=2))


class Points(Encoding):
    kind: Literal["points"] = "points"
    scale: list[float]
    offset: list[float]

    @property
    def scale_and_offset(self) -> tuple[list[float], list[float]]:
        return self.scale, self.offset

    def encode(self, examples: Array, random: Random) -> NDArray[np.float32]:
        return self.features(examples).astype(np.float32)

    def features(self, examples: Array) -> Array:
        # A feature that never varies has a scale of 0, which also keeps it fixed in the samples.
        rows: Array = (examples - np.array(self.offset)) / [scale or 1 for scale in self.scale]
        return rows
