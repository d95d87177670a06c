"""Euclidean norms that stay right when the squares of finite elements overflow float32."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from keras import ops, tree

from .state import Arrays, Tensor

_HUGE = 2.0**40
_SCALE = 2.0**-80  # a power of two, so that scaling rounds nothing
# XLA copies a chain of scalar operations into each operation that uses its result. For hundreds of
# tensors, that takes minutes to compile.
_MAX_CHAINED = 32


class Norm(NamedTuple):
    """The norm `scaled / scale`. Huge values are scaled down before they are squared.

    `scaled` is finite if and only if every element is, even where the norm itself overflows.
    """

    scaled: Tensor
    scale: Tensor

    @property
    def value(self) -> Tensor:
        return self.scaled / self.scale

    def clip_factor(self, limit: Tensor) -> Tensor:
        """Returns min(1, limit / norm), which is exactly 1 for a norm within the limit."""
        return ops.where(self.value > limit, limit / self.scaled * self.scale, 1.0)


def global_norm(arrays: Arrays) -> Norm:
    """Returns the norm of all the arrays together, as if they were one vector."""
    tensors = tree.flatten(arrays)
    largest = _combined([ops.max(ops.abs(tensor)) for tensor in tensors], ops.maximum, ops.max)
    scale = _scale_for(largest)
    squares = [ops.sum(ops.square(tensor * scale)) for tensor in tensors]
    return Norm(ops.sqrt(_combined(squares, ops.add, ops.sum)), scale)


def tensor_norm(tensor: Tensor, axes: Sequence[int] | None = None) -> Norm:
    """Returns the tensor's norm, or its norms along `axes`, shaped to broadcast against it."""
    along = {} if axes is None else {"axis": tuple(axes), "keepdims": True}
    scale = _scale_for(ops.max(ops.abs(tensor), **along))
    return Norm(ops.sqrt(ops.sum(ops.square(tensor * scale), **along)), scale)


def _combined(
    sizes: list[Tensor], of_two: Callable[..., Tensor], of_all: Callable[..., Tensor]
) -> Tensor:
    """`sizes` are not negative. Their `abs` keeps XLA from making a chain of the stack again."""
    return of_all(ops.abs(ops.stack(sizes))) if sizes[_MAX_CHAINED:] else reduce(of_two, sizes)


def _scale_for(largest: Tensor) -> Tensor:
    return ops.where(largest > _HUGE, _SCALE, 1.0)
