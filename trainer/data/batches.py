"""The order in which training sees a data set: shuffled epochs, cut into full batches.

A step's batches follow from the seed and its number alone, so resuming replays nothing.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import tensorflow as tf

from .dataset import Dataset
from .encoding import Array

# `examples` as the networks see them and, for a conditional job, their `labels`.
Batch = dict[str, Array]
_STEPS_AHEAD = 4


def make_batches(data: Dataset, batch_size: int, per_step: int, seed: int) -> "Batches":
    kind = Batches if isinstance(data.examples, np.ndarray) else StreamedBatches
    return kind(data, batch_size, per_step, seed)


class Batches:
    def __init__(self, data: Dataset, batch_size: int, per_step: int, seed: int) -> None:
        self._data, self._seed, self._step_shape = data, seed, (per_step, batch_size)
        self._training = data.training
        self.bytes_per_step = 4 * per_step * batch_size * int(np.prod(data.shape))

    def for_steps(self, steps: range) -> Batch:
        """Arrays of [steps, batches in a step, batch size, ...]."""
        made = [self._at(step) for step in steps]
        return {name: np.stack([batch[name] for batch in made]) for name in made[0]}

    def _at(self, step: int) -> Batch:
        size, count = len(self._training), self._step_shape[0] * self._step_shape[1]
        begin, end = (step - 1) * count, step * count
        order = [
            _shuffled(size, self._seed, epoch)[max(begin - epoch * size, 0) : end - epoch * size]
            for epoch in range(begin // size, (end - 1) // size + 1)
        ]
        indices = self._training[np.concatenate(order)]
        random = np.random.default_rng([self._seed, step, 1])
        examples = self._data.encoding.encode(self._data.take(indices, random), random)
        batch: Batch = {"examples": examples.reshape(*self._step_shape, *self._data.shape)}
        if (labels := self._data.labels_of(indices)) is not None:
            batch["labels"] = labels.reshape(self._step_shape)
        return batch


class StreamedBatches(Batches):
    """The same batches, which `tf.data` reads and decodes in parallel, ahead of their steps."""

    def __init__(self, data: Dataset, batch_size: int, per_step: int, seed: int) -> None:
        super().__init__(data, batch_size, per_step, seed)
        self._types = {"examples": tf.float32}
        if data.labels is not None:
            self._types["labels"] = tf.int32
        self._coming: Iterator[tuple[Array, ...]] = iter(())
        self._last: tuple[int, Batch] = (-1, {})
        self._failure: Exception | None = None

    def _at(self, step: int) -> Batch:
        if step != self._last[0]:  # a step that is tried and then trained is asked for twice
            if step != self._last[0] + 1:
                self._coming = self._stream_from(step)
            try:
                self._last = step, dict(zip(self._types, next(self._coming), strict=True))
            except tf.errors.OpError as error:
                raise self._failure or error from None
        return self._last[1]

    def _stream_from(self, first: int) -> Iterator[tuple[Array, ...]]:
        types = list(self._types.values())
        steps = tf.data.Dataset.counter(first).map(
            lambda step: tuple(tf.nest.flatten(tf.numpy_function(self._read, [step], types))),
            num_parallel_calls=_STEPS_AHEAD,
            deterministic=True,
        )
        yield from steps.prefetch(_STEPS_AHEAD).as_numpy_iterator()

    def _read(self, step: Array) -> list[Array]:
        try:
            return list(super()._at(int(step)).values())
        except Exception as error:  # TensorFlow would pass on only its text, in a traceback
            self._failure = error
            raise


@lru_cache(maxsize=2)
def _shuffled(size: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(size)
