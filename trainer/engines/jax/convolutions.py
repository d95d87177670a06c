"""Keras's convolutions as matrix multiplications, for a CPU.

XLA's own reach a fraction of that speed there, and much less still for each example's gradient.
"""

import math
from collections.abc import Sequence
from functools import cache, partial
from operator import ge
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.lax import optimization_barrier
from keras import ops
from keras.layers import Conv2D, Conv2DTranspose
from numpy.typing import NDArray

from ...core.state import Tensor

# Patches past the first size are made again for the gradient. Past the second, XLA convolves.
_MAX_KEPT_VALUES, _MAX_VALUES = 2**23, 2**28


class Use(NamedTuple):
    is_divided: bool
    """True if XLA divides the batch among replicas, which it can only do along a plain axis."""
    is_per_example: bool


class _Windows(NamedTuple):
    """How a kernel moves over an image. Each but the last is a pair, for the height and width."""

    image: tuple[int, ...]
    positions: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    is_divided: bool


def convolve(use: Use, layer: Conv2D, inputs: Tensor) -> Tensor:
    def multiply_patches(images: Tensor, matrix: Tensor) -> Tensor:
        patches = _patches(windows, images)
        if layer.groups == 1:
            return _product(use, patches.reshape(-1, len(matrix)), matrix)
        rows = patches.reshape(-1, places := math.prod(layer.kernel_size), layer.groups, depth)
        return jnp.einsum("rpgc,pcgf->rgf", rows, matrix.reshape(places, depth, layer.groups, -1))

    _, *sides, filters = shape = layer.compute_output_shape(inputs.shape)
    matrix = ops.convert_to_tensor(layer.kernel).reshape(-1, layer.filters)
    depth, values = (
        inputs.shape[3] // layer.groups,
        math.prod(shape[:3]) * len(matrix) * layer.groups,
    )
    is_depthwise = layer.groups > 1 and depth == 1  # which XLA does faster
    if is_depthwise or not _is_plain(layer, values):
        return Conv2D.call(layer, inputs)
    windows = _windows(use, layer, inputs.shape[1:3], sides)
    compute = jax.checkpoint(multiply_patches) if values > _MAX_KEPT_VALUES else multiply_patches
    return _finish(layer, compute(inputs, matrix).reshape(-1, *sides, filters))


def convolve_transposed(use: Use, layer: Conv2DTranspose, inputs: Tensor) -> Tensor:
    matrix = ops.convert_to_tensor(layer.kernel).reshape(-1, depth := inputs.shape[3]).T
    values = math.prod(inputs.shape[:3]) * matrix.shape[1]
    if not _is_plain(layer, values) or layer.output_padding is not None:
        return Conv2DTranspose.call(layer, inputs)
    sides = layer.compute_output_shape(inputs.shape)[1:3]
    patches = _product(use, inputs.reshape(-1, depth), matrix).reshape(
        len(inputs), -1, layer.filters
    )
    return _finish(layer, _overlap(_windows(use, layer, sides, inputs.shape[1:3]), patches))


def _is_plain(layer: Any, patch_values: int) -> bool:
    settings = layer.data_format, tuple(layer.dilation_rate)
    leaves_no_gaps = all(map(ge, layer.kernel_size, layer.strides))
    return settings == ("channels_last", (1, 1)) and leaves_no_gaps and patch_values <= _MAX_VALUES


def _windows(use: Use, layer: Any, image: Sequence[int], positions: Sequence[int]) -> _Windows:
    kernel, strides = tuple(layer.kernel_size), tuple(layer.strides)
    is_divided = use.is_divided and not use.is_per_example
    return _Windows(tuple(image), tuple(positions), kernel, strides, is_divided)


def _finish(layer: Any, outputs: Tensor) -> Tensor:
    bias = ops.convert_to_tensor(layer.bias) if layer.use_bias else 0
    return layer.activation(outputs + bias)


def _product(use: Use, rows: Tensor, matrix: Tensor) -> Tensor:
    return rows @ matrix if use.is_per_example else _multiply(rows, matrix)


@jax.custom_vjp  # type: ignore[untyped-decorator]
def _multiply(rows: Tensor, matrix: Tensor) -> Tensor:
    return rows @ matrix


def _multiply_backward(given: tuple[Tensor, Tensor], upstream: Tensor) -> tuple[Tensor, Tensor]:
    """XLA's fast kernels take no transposed left side, so the narrower one is transposed first."""
    rows, matrix = given
    if len(matrix) > matrix.shape[1]:
        by_matrix = (optimization_barrier(upstream.T) @ rows).T
    else:
        by_matrix = optimization_barrier(rows.T) @ upstream
    return _multiply(upstream, matrix.T), by_matrix


_multiply.defvjp(lambda *given: (_multiply(*given), given), _multiply_backward)


@cache
def _sources(windows: _Windows) -> NDArray[Any]:
    """Returns the pixel under each place of the kernel at each position, or -1 in the padding."""
    along = []
    for side, count, size, stride in zip(*windows[:4], strict=True):
        padding = max((count - 1) * stride + size - side, 0) // 2
        places = np.arange(count)[:, None] * stride + np.arange(size) - padding
        along.append(np.where((places >= 0) & (places < side), places, -1))
    rows, columns = along[0][:, None, :, None], along[1][None, :, None, :]
    return np.where(np.minimum(rows, columns) < 0, -1, rows * windows.image[1] + columns).ravel()


@cache
def _targets(windows: _Windows) -> NDArray[Any]:
    """Returns each pixel's places in `_sources`, as [the most that one has, pixels], or -1."""
    sources = _sources(windows)
    order = np.argsort(sources, kind="stable")[np.count_nonzero(sources < 0) :]
    pixels = sources[order]
    repeats = np.arange(len(order)) - np.searchsorted(pixels, pixels)
    targets = np.full((repeats.max() + 1, np.prod(windows.image)), -1)
    targets[repeats, pixels] = order
    return targets


def _take(rows: Tensor, places: NDArray[Any], is_divided: bool) -> Tensor:
    """Returns `rows[:, places]`, and zeros for -1. XLA is quickest along the first axis."""

    @custom_vmap  # type: ignore[untyped-decorator]
    def take(rows: Tensor) -> Tensor:
        (count, length, channels), known = rows.shape, np.maximum(places, 0)
        flat = rows.reshape(-1, channels).at[(jnp.arange(count)[:, None] * length + known).ravel()]
        taken = (
            (rows.at[:, known] if is_divided else flat)
            .get(mode="promise_in_bounds", wrap_negative_indices=False)
            .reshape(count, -1, channels)
        )
        return taken if places.min() >= 0 else jnp.where(places[:, None] >= 0, taken, 0)

    @take.def_vmap  # type: ignore[untyped-decorator]
    def take_for_each(_count: int, _is_mapped: Any, rows: Tensor) -> tuple[Tensor, bool]:
        taken = take(rows.reshape(-1, *rows.shape[2:]))
        return taken.reshape(*rows.shape[:2], *taken.shape[1:]), True

    return take(rows)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _patches(windows: _Windows, images: Tensor) -> Tensor:
    """Returns [images, positions x places in the kernel, channels]."""
    # Merged with the operations around it, this would be computed a value at a time.
    pixels = optimization_barrier(images).reshape(len(images), -1, images.shape[3])
    return optimization_barrier(_take(pixels, _sources(windows), windows.is_divided))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _overlap(windows: _Windows, patches: Tensor) -> Tensor:
    """Adds patches up into images. It is the transpose of `_patches`, without a slow scatter."""
    pixels = sum(_take(patches, places, windows.is_divided) for places in _targets(windows))
    return optimization_barrier(pixels).reshape(len(patches), *windows.image, -1)


_patches.defvjp(lambda at, x: (_patches(at, x), None), lambda at, _, g: (_overlap(at, g),))
_overlap.defvjp(lambda at, x: (_overlap(at, x), None), lambda at, _, g: (_patches(at, g),))
