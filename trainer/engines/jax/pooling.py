"""Max pooling with a gradient that is quick on a CPU."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from keras.layers import MaxPooling2D

from ...core.state import Tensor


def max_pool(layer: MaxPooling2D, images: Tensor) -> Tensor:
    """The built-in classifier's pooling, over 2 x 2 pixels at a stride of 1."""
    if layer.padding == "same":
        images = jnp.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=-np.inf)
    return _largest_of_four(images)


def _corners(images: Tensor) -> list[Tensor]:
    images, halves = optimization_barrier(images), (slice(-1), slice(1, None))
    return [images[:, rows, columns] for rows in halves for columns in halves]


@jax.custom_vjp  # type: ignore[untyped-decorator]
def _largest_of_four(images: Tensor) -> Tensor:
    return reduce(jnp.maximum, _corners(images))


def _largest_and_its_corner(images: Tensor) -> tuple[Tensor, Tensor]:
    largest = reduce(jnp.maximum, corners := _corners(images))
    chosen = jnp.full_like(largest, 3)
    for number in (2, 1, 0):
        chosen = jnp.where(corners[number] == largest, number, chosen)
    return largest, chosen


def _to_its_corner(chosen: Tensor, upstream: Tensor) -> tuple[Tensor]:
    """Each pixel looks at the four windows that hold it. XLA's own gradient is a slow scatter."""
    around = (_corners(jnp.pad(it, [(0, 0), (1, 1), (1, 1), (0, 0)])) for it in (chosen, upstream))
    pairs = enumerate(reversed([*zip(*around, strict=True)]))
    return (sum(jnp.where(corner == number, value, 0) for number, (corner, value) in pairs),)


_largest_of_four.defvjp(_largest_and_its_corner, _to_its_corner)
