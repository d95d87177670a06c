"""Lets a replica that holds only a share of the batch take statistics over all of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from keras import ops

from .state import Tensor


class BatchShare(NamedTuple):
    is_counted: Tensor
    """For each of this replica's examples, False if it is only padding."""
    sum_over_replicas: Callable[[Tensor], Tensor]
    """Its gradient is summed over the replicas too."""

    def moments(
        self, inputs: Tensor, axes: tuple[int, ...], mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the global batch's mean and variance, as batch normalisation wants them.

        The variance takes a second sum, because the mean of the squares less the square of the
        mean loses its digits when the mean is large.
        """
        repeats, rest = divmod(inputs.shape[0], self.is_counted.shape[0])
        rows = ops.ones(inputs.shape[:1], "bool") if rest else ops.tile(self.is_counted, [repeats])
        counted = ops.reshape(rows, (-1, *[1] * (len(inputs.shape) - 1)))
        if mask is not None:
            counted = ops.logical_and(counted, ops.expand_dims(mask, -1))

        def total(values: Tensor) -> Tensor:
            return ops.sum(ops.where(counted, values, 0.0), axes, keepdims=True)

        sums = self.sum_over_replicas(ops.stack([total(inputs), total(ops.ones_like(inputs))]))
        count = ops.maximum(ops.stop_gradient(sums[1]), 1.0)
        mean = sums[0] / count
        squares = self.sum_over_replicas(total(ops.square(inputs - ops.stop_gradient(mean))))
        return ops.reshape(mean, (-1,)), ops.reshape(squares / count, (-1,))


_current: ContextVar[BatchShare | None] = ContextVar("share", default=None)


def current_share() -> BatchShare | None:
    """Returns None if the forward passes of this thread see the whole batch."""
    return _current.get()


@contextmanager
def holding(share: BatchShare | None) -> Iterator[None]:
    token = _current.set(share)
    try:
        yield
    finally:
        _current.reset(token)
