"""Random numbers that depend on the step and on the position in the global batch, and no more."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf


class Draws:
    """One replica's part of a step's random numbers.

    Each draw is made for the whole batch and then cut, so the number of replicas changes nothing.
    """

    def __init__(
        self, key: tf.Tensor, positions: tf.Tensor, batch_size: int, *, compile_each: bool = False
    ) -> None:
        """`compile_each` gives a plain graph the numbers that XLA would draw."""
        self._compile_each = compile_each
        self._key, self._positions, self._batch_size = key[:2], positions, batch_size

    def normal(self, purpose: str, batches: int, shape: Sequence[int]) -> tf.Tensor:
        """Standard normal values, as [batches, examples on this replica, *shape]."""
        return self._draw(tf.random.stateless_normal, purpose, batches, shape)

    def uniform(self, purpose: str, batches: int, shape: Sequence[int]) -> tf.Tensor:
        """Values in [0, 1), as [batches, examples on this replica, *shape]."""
        return self._draw(tf.random.stateless_uniform, purpose, batches, shape)

    def seeds(self, purpose: str, batches: int, count: int) -> tf.Tensor:
        """For layers that draw their own numbers, as [batches, examples here, count, 2]."""
        sampler = partial(tf.random.stateless_uniform, minval=0, maxval=2**30, dtype=tf.int32)
        return self._draw(sampler, purpose, batches, [count, 2])

    def _seed(self, purpose: str) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(self._key, [zlib.crc32(purpose.encode()) >> 1, 0])

    def _draw(
        self, sampler: Callable[..., tf.Tensor], purpose: str, batches: int, shape: Sequence[int]
    ) -> tf.Tensor:
        def draw(seed: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
            values = sampler([batches, self._batch_size, *shape], seed=seed, alg="philox")
            return tf.gather(values, positions, axis=1)

        run = tf.function(draw, jit_compile=True, autograph=False) if self._compile_each else draw
        return run(self._seed(purpose), self._positions)
