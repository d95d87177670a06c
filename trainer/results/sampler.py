"""Draws samples from an exported generator, in a checkpoint and in `gradrail sample` alike."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from ..core.state import ModelVariables
from ..core.stateless import StatelessModel, named_layers
from ..data.encoding import Array, Encoding
from ..data.tables.table import Cells, TableEncoding

_MAX_CHUNK, _MAX_ROWS, _CHUNK_VALUES = 500, 8192, 2**21


class Samples(NamedTuple):
    samples: Any
    """An array or, for a table, one for each column."""
    labels: Array | None
    is_finite: bool


class Latents(NamedTuple):
    truncation: float = 1.0
    stops: int = 0
    """If not 0, the latents are a walk at an even pace through this many random ones."""


class Sampler:
    def __init__(self, model: keras.Model, encoding: Encoding) -> None:
        self.model, self.encoding = model, encoding
        self._latent: int = model.inputs[0].shape[1]
        self._chunk = min(max(_CHUNK_VALUES // int(np.prod(encoding.shape)), 1), _MAX_CHUNK)
        if isinstance(encoding, TableEncoding) and encoding.format > 1:
            self._chunk = min(max(_CHUNK_VALUES // encoding.shape[0], 1), _MAX_ROWS)

    def chunks(
        self,
        count: int,
        seed: int,
        labels: Array | None = None,
        latents: Latents = Latents(),  # noqa: B008
    ) -> Iterator[Samples]:
        """Yields `count` samples in chunks.

        It cycles through `labels`. Without them, classes are drawn in proportion to the data's, and
        a walk stays within one.
        """
        random, noise, classes = (np.random.default_rng([seed, part]) for part in (1, 2, 3))
        counts = np.array(list(self.encoding.classes.values()))
        if latents.stops and labels is None and len(counts):
            labels = classes.choice(len(counts), 1, p=counts / counts.sum())
        for start in range(0, count, self._chunk):
            size, chosen = min(self._chunk, count - start), None
            inputs: Any = random.standard_normal((size, self._latent), np.float32)
            if latents.stops:
                places = np.arange(start, start + size) * (latents.stops - 1) / (count - 1)
                inputs = _walk(places, seed, self._latent)
            inputs *= latents.truncation
            if labels is not None:
                chosen = labels[np.arange(start, start + size) % len(labels)]
            elif len(counts):
                chosen = classes.choice(len(counts), size, p=counts / counts.sum())
            outputs = self.model(inputs if chosen is None else [inputs, chosen.astype(np.int32)])
            samples = self.encoding.decode(ops.convert_to_numpy(outputs), chosen, noise)
            yield Samples(samples, chosen, bool(np.isfinite(outputs).all()))

    def rows(
        self, count: int, seed: int, where: object, labels: Array | None = None
    ) -> Iterator[Cells]:
        """Yields a table's rows without end. A generator can make no use of conditions."""
        for chunk in chain(self.chunks(count, seed, labels), self.chunks(2**62, seed + 1, labels)):
            yield chunk.samples

    def draw(self, count: int, seed: int, labels: Array | None = None) -> Samples:
        samples, chosen, finite = zip(*self.chunks(count, seed, labels), strict=True)
        return Samples(
            tree.map_structure(lambda *parts: np.concatenate(parts), *samples),
            None if chosen[0] is None else np.concatenate(chosen),
            all(finite),
        )


class GeneratorExport(Sampler):
    """The exported generator, which takes class indices and returns values in the data's units."""

    def __init__(
        self, trained: StatelessModel, generator: keras.Model, latent: int, encoding: Encoding
    ) -> None:
        """Wraps `generator`, which is a float32 copy of the `trained` one."""
        self._trained, self._generator, classes = trained, generator, len(encoding.classes)
        inputs = given = keras.Input((latent,), name="latent")
        if classes:
            label = keras.Input((), dtype="int32", name="label")
            inputs, given = [inputs, label], [inputs, keras.ops.one_hot(label, classes)]
        outputs = keras.layers.Rescaling(*encoding.scale_and_offset)(generator(given))
        super().__init__(keras.Model(inputs, outputs, name="model"), encoding)

    def load(self, variables: ModelVariables) -> None:
        self._trained.load_into(self._generator, variables)
        if variables.layer_state:
            self._recalibrate()

    def _recalibrate(self) -> None:
        """Runs one large batch in training mode, so that layer state suits the averaged weights.

        Batch normalisation takes that batch's statistics, and spectral normalisation scales its
        kernel, which it does not do when sampling.
        """
        random, counts = np.random.default_rng(0), np.array(list(self.encoding.classes.values()))
        inputs = ops.array(random.standard_normal((_MAX_CHUNK, self._latent), np.float32))
        if len(counts):
            labels = random.choice(len(counts), _MAX_CHUNK, p=counts / counts.sum())
            inputs = [inputs, ops.one_hot(labels, len(counts))]
        layers = named_layers(self._generator).values()
        momenta = {x: x.momentum for x in layers if isinstance(x, keras.layers.BatchNormalization)}
        for layer in momenta:
            layer.momentum = 0.0
        # In this scope, dropout's seeds stay as they are, so that every export draws alike.
        with keras.StatelessScope() as scope:
            self._generator(inputs, training=True)
        for weight in self._generator.weights:
            if (value := scope.get_current_value(weight)) is not None:
                weight.assign(value)
        for layer, momentum in momenta.items():
            layer.momentum = momentum


def _walk(places: Array, seed: int, width: int) -> Array:
    """Returns the latents at these places, of which the whole numbers are the stops.

    Between two stops it follows a quarter circle. So every latent is a standard normal one, where
    on a straight line those in the middle would be too short.
    """

    def stops(numbers: Array) -> Array:
        return np.stack(
            [np.random.default_rng([seed, 4, n]).standard_normal(width) for n in numbers]
        )

    before, angles = places.astype(int), places[:, None] % 1 * np.pi / 2
    return np.asarray(
        np.cos(angles) * stops(before) + np.sin(angles) * stops(before + 1), np.float32
    )
