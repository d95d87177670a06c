"""The order in which training sees a data set.

Without privacy, a step's batches depend only on the seed and the step number, so resuming need not
replay earlier steps. With privacy they are secret, and never the same twice.
"""

import secrets
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradrail._protocol import Spend

from ..errors import InputError
from .dataset import Dataset
from .encoding import Array, Batch, Random
from .records.packing import Sequences

_STEPS_AHEAD = 4


class BatchIndices(NamedTuple):
    """One step's indices into the training examples, and a random generator for augmentation.

    `positions` has the shape [batches in a step, rows].
    """

    positions: Array
    present: Array | None
    random: Random


class Epochs(NamedTuple):
    """Shuffled epochs, cut into full batches."""

    rows: int
    seed: int

    def choose(self, step: int, batches: int, size: int) -> BatchIndices:
        begin, end = (step - 1) * batches * self.rows, step * batches * self.rows
        order = [
            _shuffled(size, self.seed, epoch)[max(begin - epoch * size, 0) : end - epoch * size]
            for epoch in range(begin // size, (end - 1) // size + 1)
        ]
        random = np.random.default_rng([self.seed, step, 1])
        return BatchIndices(np.concatenate(order).reshape(batches, self.rows), None, random)


class Poisson(NamedTuple):
    """Poisson sampling: examples join a batch independently. Oversized ones are cut at random."""

    spend: Spend
    rows: int

    def choose(self, step: int, batches: int, size: int) -> BatchIndices:
        random, examples = np.random.default_rng(secrets.randbits(256)), self.spend.examples
        counts = random.binomial(examples, self.spend.batch_size / examples, size=(batches, 1))
        # Any prefix of a random draw is a uniform sample too, so the first `counts` rows are the
        # batch. The rest are padding, but are still read.
        positions = np.stack([random.choice(examples, self.rows, replace=False) for _ in counts])
        # If there are fewer examples than the accountant was told, the missing ones count as blank.
        return BatchIndices(
            positions % size, (np.arange(self.rows) < counts) & (positions < size), random
        )


def encode_batches(data: Dataset, indices: Array, random: Random) -> Batch:
    """`indices` are [batches, rows], and so are the first axes of the result."""
    examples, labels = data.take(indices.ravel(), random), data.labels_of(indices.ravel())
    batch = data.encoding.batch(examples, labels, random)
    return {name: rows.reshape(*indices.shape, *rows.shape[1:]) for name, rows in batch.items()}


def make_batches(data: Dataset, order: Epochs | Poisson, per_step: int) -> "Batches":
    if isinstance(data.examples, Sequences) and isinstance(order, Epochs):
        return PackedBatches(data, order)
    kind = Batches if isinstance(data.examples, np.ndarray) else StreamedBatches
    return kind(data, order, per_step)


class Batches:
    def __init__(self, data: Dataset, order: Epochs | Poisson, per_step: int) -> None:
        self._data, self._order, self._per_step = data, order, per_step
        self._training = data.training
        one = data.encoding.trial_batch(1, np.random.default_rng(0))
        self.bytes_per_step = per_step * order.rows * sum(it.nbytes for it in one.values())

    def for_steps(self, steps: range) -> Batch:
        """Returns the steps' batches, as arrays of shape [steps, batches in a step, rows, ...]."""
        made = [self._at(step) for step in steps]
        return {name: np.stack([batch[name] for batch in made]) for name in made[0]}

    def by_example(self, step: int) -> tuple[Batch, Array]:
        """Returns a step's batches with one example in each row, and those examples' indices."""
        chosen = self._order.choose(step, self._per_step, len(self._training))
        return self._at(step), self._training[chosen.positions]

    def _at(self, step: int) -> Batch:
        positions, present, random = self._order.choose(step, self._per_step, len(self._training))
        batch = encode_batches(self._data, self._training[positions], random)
        return batch if present is None else {**batch, "present": present}


class PackedBatches(Batches):
    """Batches of sequences, in each of which several examples may lie."""

    def __init__(self, data: Dataset, order: Epochs) -> None:
        super().__init__(data, order, 1)
        assert isinstance(data.examples, Sequences)
        self._sequences, self._groups = data.examples, data.examples.groups(data.training)
        if not self._groups:
            raise InputError("data.exclude: it leaves no example to train on.")

    def by_example(self, step: int) -> tuple[Batch, Array]:
        """The batch has more rows than the step's own, and the same gradient."""
        indices = np.concatenate(self._groups_at(step))
        longest = int(self._sequences.sizes[indices].max())
        return self._encoded(indices[:, None].tolist(), longest), indices[None]

    def _at(self, step: int) -> Batch:
        return self._encoded(self._groups_at(step))

    def _groups_at(self, step: int) -> list[list[int]]:
        return [
            self._groups[n] for n in self._order.choose(step, 1, len(self._groups)).positions[0]
        ]

    def _encoded(self, groups: list[list[int]], length: int | None = None) -> Batch:
        rows = self._sequences.rows(groups, length)
        batch = self._data.encoding.batch(rows, None, np.random.default_rng(0))
        return {name: values[None] for name, values in batch.items()}


class StreamedBatches(Batches):
    """Batches that background threads prefetch and decode."""

    def __init__(self, data: Dataset, order: Epochs | Poisson, per_step: int) -> None:
        super().__init__(data, order, per_step)
        self._threads = ThreadPoolExecutor(_STEPS_AHEAD)
        self._coming: dict[int, Future[Batch]] = {}

    def _at(self, step: int) -> Batch:
        # The current step is kept too, because a trial step asks for its batches twice.
        read = super()._at
        self._coming = {
            ahead: self._coming.get(ahead) or self._threads.submit(read, ahead)
            for ahead in range(step, step + _STEPS_AHEAD + 1)
        }
        return self._coming[step].result()


@lru_cache(maxsize=2)
def _shuffled(size: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(size)
