"""Random numbers that depend on the step and on the position in the global batch, and no more."""

import zlib
from collections.abc import Callable, Sequence

import tensorflow as tf


class Draws:
    """One replica's part of a step's random numbers.

    Each draw is made for the whole batch and then cut, so the number of replicas changes nothing.
    """

    def __init__(self, key: tf.Tensor, positions: tf.Tensor, batch_size: int) -> None:
        self._key, self._positions, self._batch_size = key, positions, batch_size

    def normal(self, purpose: str, batches: int, shape: Sequence[int]) -> tf.Tensor:
        """Standard normal values, as [batches, examples on this replica, *shape]."""
        return self._draw(tf.random.stateless_normal, purpose, batches, shape)

    def uniform(self, purpose: str, batches: int, shape: Sequence[int]) -> tf.Tensor:
        """Values in [0, 1), as [batches, examples on this replica, *shape]."""
        return self._draw(tf.random.stateless_uniform, purpose, batches, shape)

    def _draw(
        self, sampler: Callable[..., tf.Tensor], purpose: str, batches: int, shape: Sequence[int]
    ) -> tf.Tensor:
        seed = tf.bitwise.bitwise_xor(self._key, [zlib.crc32(purpose.encode()) >> 1, 0])
        values = sampler([batches, self._batch_size, *shape], seed=seed, alg="philox")
        return tf.gather(values, self._positions, axis=1)
