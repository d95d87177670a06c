"""Draws samples from an exported generator, in a checkpoint and in `gradrail sample` alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ..data.encoding import Array, Encoding
from ..networks.calling import load_weights, settle_batch_norms

_MAX_CHUNK, _CHUNK_VALUES = 500, 2**21


class Drawn(NamedTuple):
    samples: Any
    """An array or, for a table, one for each column."""
    labels: Array | None
    is_finite: bool


class Sampler:
    def __init__(self, model: keras.Model, encoding: Encoding) -> None:
        self.model, self.encoding = model, encoding
        self._latent: int = model.inputs[0].shape[1]
        self._chunk = min(max(_CHUNK_VALUES // int(np.prod(encoding.shape)), 1), _MAX_CHUNK)

    def chunks(self, count: int, seed: int, labels: Array | None = None) -> Iterator[Drawn]:
        """`labels` are cycled through. Without them, classes have their shares in the data."""
        latents, noise, classes = (np.random.default_rng([seed, part]) for part in (1, 2, 3))
        counts = np.array(list(self.encoding.classes.values()))
        for start in range(0, count, self._chunk):
            size, chosen = min(self._chunk, count - start), None
            inputs: Any = latents.standard_normal((size, self._latent), np.float32)
            if labels is not None:
                chosen = labels[np.arange(start, start + size) % len(labels)]
            elif len(counts):
                chosen = classes.choice(len(counts), size, p=counts / counts.sum())
            outputs = self.model(inputs if chosen is None else [inputs, chosen.astype(np.int32)])
            samples = self.encoding.decode(outputs.numpy(), chosen, noise)
            yield Drawn(samples, chosen, bool(np.isfinite(outputs).all()))

    def draw(self, count: int, seed: int, labels: Array | None = None) -> Drawn:
        samples, chosen, finite = zip(*self.chunks(count, seed, labels), strict=True)
        return Drawn(
            tf.nest.map_structure(lambda *parts: np.concatenate(parts), *samples),
            None if chosen[0] is None else np.concatenate(chosen),
            all(finite),
        )


class Exporter(Sampler):
    """Wraps a float32 generator so that it takes class numbers, and gives the data's own units."""

    def __init__(self, generator: keras.Model, latent: int, encoding: Encoding) -> None:
        self._generator, classes = generator, len(encoding.classes)
        inputs = given = keras.Input((latent,), name="latent")
        if classes:
            label = keras.Input((), dtype="int32", name="label")
            inputs, given = [inputs, label], [inputs, keras.ops.one_hot(label, classes)]
        outputs = keras.layers.Rescaling(*encoding.scale_and_offset)(generator(given))
        super().__init__(keras.Model(inputs, outputs, name="model"), encoding)

    def load(self, weights: list[tf.Tensor]) -> None:
        load_weights(self._generator, weights)
        random, counts = np.random.default_rng(0), np.array(list(self.encoding.classes.values()))
        inputs = tf.constant(random.standard_normal((_MAX_CHUNK, self._latent), np.float32))
        if len(counts):
            labels = random.choice(len(counts), _MAX_CHUNK, p=counts / counts.sum())
            inputs = [inputs, tf.one_hot(labels, len(counts))]
        settle_batch_norms(self._generator, inputs)
