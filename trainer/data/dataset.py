"""A data set in memory, and the order in which training sees it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Dataset:
    examples: NDArray[np.float32]
    """In the data's own units: [N, features] or, for images, [N, height, width, channels]."""
    pixel_range: tuple[float, float] | None = None
    """For images, the values of black and white. Networks see them as -1 and 1."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.examples.shape[1:]

    @property
    def scale_and_offset(self) -> tuple[float, float]:
        """An example is `scale` times what the networks see, plus `offset`."""
        black, white = self.pixel_range or (-1.0, 1.0)
        return (white - black) / 2, (white + black) / 2

    def for_networks(self) -> NDArray[np.float32]:
        scale, offset = self.scale_and_offset
        return ((self.examples - offset) / scale).astype(np.float32)


class Batches:
    """An endless run of shuffled epochs, cut into full batches and addressed by step."""

    def __init__(self, dataset: Dataset, batch_size: int, per_step: int, seed: int) -> None:
        self._examples, self._seed = dataset.for_networks(), seed
        self._step_shape = (per_step, batch_size)
        self.bytes_per_step = per_step * batch_size * self._examples[0].nbytes

    def for_steps(self, steps: range) -> NDArray[np.float32]:
        """An array of [steps, batches in a step, batch size, *example shape]."""
        size, per_step = len(self._examples), self._step_shape[0] * self._step_shape[1]
        begin, end = (steps.start - 1) * per_step, (steps.stop - 1) * per_step
        order = [
            _shuffled(size, self._seed, epoch)[max(begin - epoch * size, 0) : end - epoch * size]
            for epoch in range(begin // size, (end - 1) // size + 1)
        ]
        return self._examples[np.concatenate(order).reshape(len(steps), *self._step_shape)]


@lru_cache(maxsize=2)
def _shuffled(size: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(size)
