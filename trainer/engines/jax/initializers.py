"""Draws first weights as TensorFlow's CPU kernels do, so that a seed means one model everywhere.

A checkpoint does not store frozen weights, so it opens on the other engine only if they are built
alike there. NumPy also spares JAX a compilation for each shape.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ...core.keras_internals import replace_seeded_draws
from ...core.state import Tensor
from .philox import Words, advanced, box_muller, from_seed, philox

# Takes a key, a first counter and the numbers of some groups, and gives four values for each.
_Sampler = Callable[[Words, Words, NDArray[Any]], NDArray[Any]]
_GROUPS_AT_ONCE = 2**14
# A truncated group draws until it has four values, so each is given this many blocks of words.
_RESERVED_BLOCKS = 256


def install() -> None:
    replace_seeded_draws(
        uniform=_uniform,
        normal=partial(_scaled, _normal_groups),
        truncated_normal=partial(_scaled, _truncated_groups),
    )


def _uniform(shape: Any, minval: Any, maxval: Any, dtype: Any, seed: int) -> Tensor:
    low, high = (np.array(it, np.float32) if np.isscalar(it) else it for it in (minval, maxval))
    return jnp.asarray(_draw(_unit_groups, shape, seed) * (high - low) + low, dtype or "float32")


def _scaled(sampler: _Sampler, shape: Any, mean: Any, stddev: Any, dtype: Any, seed: int) -> Tensor:
    return jnp.asarray(_draw(sampler, shape, seed) * stddev + mean, dtype or "float32")


def _draw(sampler: _Sampler, shape: Any, seed: int) -> NDArray[Any]:
    key, counter = from_seed(np.array([seed % (2**31 - 2), 0], np.int32))
    values = np.empty((math.ceil((size := math.prod(shape)) / 4), 4), np.float32)
    for start in range(0, len(values), _GROUPS_AT_ONCE):
        groups = np.arange(start, min(start + _GROUPS_AT_ONCE, len(values)))
        values[groups] = sampler(key, counter, groups)
    return values.ravel()[:size].reshape(shape)


def _unit_groups(key: Words, counter: Words, blocks: NDArray[Any]) -> Tensor:
    counters = advanced(counter, blocks.astype(np.uint32), (blocks >> 32).astype(np.uint32))
    return (np.stack(philox(key, counters), -1) & 0x7FFFFF).astype(np.float32) * 2.0**-23


def _normal_groups(key: Words, counter: Words, blocks: NDArray[Any]) -> NDArray[Any]:
    units = _unit_groups(key, counter, blocks)
    return np.stack(box_muller(units[..., 0::2], units[..., 1::2]), -1).reshape(units.shape)


def _truncated_groups(
    key: Words, counter: Words, groups: NDArray[Any], tried: int = 2
) -> NDArray[Any]:
    blocks = groups[:, None] * _RESERVED_BLOCKS + np.arange(tried)
    candidates = _normal_groups(key, counter, blocks).reshape(len(groups), -1)
    first_four = np.argsort(np.abs(candidates) >= 2, axis=1, kind="stable")[:, :4]
    values = np.take_along_axis(candidates, first_four, axis=1)
    if (is_short := (np.abs(values) >= 2).any(axis=1)).any():
        values[is_short] = _truncated_groups(key, counter, groups[is_short], 2 * tried)
    return values
