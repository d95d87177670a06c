"""The order in which training sees a data set.

Without privacy, a step's batches follow from the seed and its number alone, so resuming replays
nothing. With it they are secret, and never the same twice.
"""

import secrets
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from gradrail._protocol import Spend

from .dataset import Dataset
from .encoding import Array, Random

# `examples` as the networks see them; `labels` if the job uses classes; and with privacy,
# `present`, which is false for padding.
Batch = dict[str, Array]
_STEPS_AHEAD = 4


class Choice(NamedTuple):
    """Places among the training examples, as [batches in a step, rows], and how to vary them."""

    places: Array
    present: Array | None
    random: Random


class Epochs(NamedTuple):
    """Shuffled epochs, cut into full batches."""

    rows: int
    seed: int

    def choose(self, step: int, batches: int, size: int) -> Choice:
        begin, end = (step - 1) * batches * self.rows, step * batches * self.rows
        order = [
            _shuffled(size, self.seed, epoch)[max(begin - epoch * size, 0) : end - epoch * size]
            for epoch in range(begin // size, (end - 1) // size + 1)
        ]
        random = np.random.default_rng([self.seed, step, 1])
        return Choice(np.concatenate(order).reshape(batches, self.rows), None, random)


class Poisson(NamedTuple):
    """Each example joins each batch by its own coin. A batch that is too large is cut at random."""

    spend: Spend

    @property
    def rows(self) -> int:
        return self.spend.max_batch_size

    def choose(self, step: int, batches: int, size: int) -> Choice:
        random, examples = np.random.default_rng(secrets.randbits(256)), self.spend.examples
        counts = random.binomial(examples, self.spend.batch_size / examples, size=(batches, 1))
        # The first of a shuffled few are a fair sample of any size. The rest are read all the same.
        places = np.stack([random.choice(examples, self.rows, replace=False) for _ in counts])
        # Where there are fewer examples than the accountant was told of, the rest are blank.
        return Choice(places % size, (np.arange(self.rows) < counts) & (places < size), random)


def make_batches(data: Dataset, order: Epochs | Poisson, per_step: int) -> "Batches":
    kind = Batches if isinstance(data.examples, np.ndarray) else StreamedBatches
    return kind(data, order, per_step)


class Batches:
    def __init__(self, data: Dataset, order: Epochs | Poisson, per_step: int) -> None:
        self._data, self._order, self._per_step = data, order, per_step
        self._training = data.training
        self.bytes_per_step = 4 * per_step * order.rows * int(np.prod(data.shape))

    def for_steps(self, steps: range) -> Batch:
        """Arrays of [steps, batches in a step, rows, ...]."""
        made = [self._at(step) for step in steps]
        return {name: np.stack([batch[name] for batch in made]) for name in made[0]}

    def _at(self, step: int) -> Batch:
        places, present, random = self._order.choose(step, self._per_step, len(self._training))
        indices = self._training[places.ravel()]
        examples = self._data.encoding.encode(self._data.take(indices, random), random)
        batch: Batch = {"examples": examples.reshape(*places.shape, *self._data.shape)}
        if (labels := self._data.labels_of(indices)) is not None:
            batch["labels"] = labels.reshape(places.shape)
        return batch if present is None else {**batch, "present": present}


class StreamedBatches(Batches):
    """The same batches, which `tf.data` reads and decodes in parallel, ahead of their steps."""

    def __init__(self, data: Dataset, order: Epochs | Poisson, per_step: int) -> None:
        super().__init__(data, order, per_step)
        self._types = {"examples": tf.float32}
        if data.labels is not None:
            self._types["labels"] = tf.int32
        if isinstance(order, Poisson):
            self._types["present"] = tf.bool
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
