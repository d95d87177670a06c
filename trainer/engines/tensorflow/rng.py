"""A step's random numbers, and DP-SGD's secret noise. Both come from the step's key."""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

_NOISE_DRAWS = 4


class PhiloxRng:
    """A `StepRng` that draws for the whole global batch, and keeps the rows at `positions`."""

    def __init__(
        self, key: tf.Tensor, positions: tf.Tensor, batch_rows: int, *, jit: bool = False
    ) -> None:
        """`jit` compiles each draw, so that an uncompiled graph gets the numbers that XLA draws."""
        self._key, self._positions, self._batch_rows, self._jit = (
            key[:2],
            positions,
            batch_rows,
            jit,
        )

    def normal(self, purpose: str, batches: int, shape: Sequence[int]) -> tf.Tensor:
        return self._draw(tf.random.stateless_normal, purpose, batches, shape)

    def uniform(self, purpose: str, batches: int, shape: Sequence[int]) -> tf.Tensor:
        return self._draw(tf.random.stateless_uniform, purpose, batches, shape)

    def seeds(self, purpose: str, batches: int, count: int) -> tf.Tensor:
        sampler = partial(tf.random.stateless_uniform, minval=0, maxval=2**30, dtype=tf.int32)
        own = self._draw(sampler, purpose, batches, [count, 2])
        first = PhiloxRng(self._key, 0 * self._positions, self._batch_rows, jit=self._jit)
        return tf.concat([own, first._draw(sampler, f"{purpose}/shared", batches, [count, 2])], 3)

    def _draw(
        self, sampler: Callable[..., tf.Tensor], purpose: str, batches: int, shape: Sequence[int]
    ) -> tf.Tensor:
        def draw(seed: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
            values = sampler([batches, self._batch_rows, *shape], seed=seed, alg="philox")
            return tf.gather(values, positions, axis=1)

        seed = tf.bitwise.bitwise_xor(self._key, [zlib.crc32(purpose.encode()) >> 1, 0])
        run = tf.function(draw, jit_compile=True, autograph=False) if self._jit else draw
        return run(seed, self._positions)


def secret_noise(key: tf.Tensor, update_index: tf.Tensor, size: int) -> tf.Tensor:
    """Returns standard normal values from the key's six secret words, the same on every replica.

    The words are Philox's whole key and counter, of which a seed would fill only a third. One
    float32 draw has coarse tails that end below 6, so several are summed.
    """
    words = tf.cast(tf.bitcast(key[2:], tf.uint32), tf.uint64)
    state = words[:3] * 2**32 + words[3:]
    draws = tf.raw_ops.StatelessRandomNormalV2(
        shape=[_NOISE_DRAWS, size],
        key=tf.bitwise.bitwise_xor(state[:1], tf.cast(update_index, tf.uint64)),
        counter=state[1:],
        alg=tf.random.Algorithm.PHILOX.value,
    )
    return tf.reduce_sum(draws, axis=0) / math.sqrt(_NOISE_DRAWS)
