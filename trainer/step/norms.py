"""Euclidean norms that stay right when the squares of finite elements overflow float32."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

_HUGE = 2.0**40
_SHRINK = 2.0**-80  # a power of two, so that shrinking rounds nothing


class Norm(NamedTuple):
    """The norm `shrunk / shrink`. Both parts are finite if and only if every element is."""

    shrunk: tf.Tensor
    shrink: tf.Tensor

    @property
    def value(self) -> tf.Tensor:
        return self.shrunk / self.shrink

    def factor(self, limit: tf.Tensor) -> tf.Tensor:
        """min(1, limit / norm), and exactly 1 for a norm within the limit."""
        return tf.where(self.value > limit, limit / self.shrunk * self.shrink, 1.0)


def norm_of(tensor: tf.Tensor, axes: Sequence[int] | None = None) -> Norm:
    """The norm of the whole tensor or, shaped to broadcast against it, its norms along `axes`."""
    along = {} if axes is None else {"axis": list(axes), "keepdims": True}
    shrink = tf.where(tf.reduce_max(tf.abs(tensor), **along) > _HUGE, _SHRINK, 1.0)
    return Norm(tf.sqrt(tf.reduce_sum(tf.square(tensor * shrink), **along)), shrink)
