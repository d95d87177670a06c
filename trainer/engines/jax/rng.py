"""A step's random numbers, and DP-SGD's secret noise. Both come from the step's key.

The bits become numbers as they do in the TensorFlow engine's compiled step.
"""

import math
import zlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ...core.state import Tensor
from .philox import Words, advanced, box_muller, from_seed, philox

_NOISE_DRAWS = 4


class PhiloxRng:
    """A `StepRng` that draws for the whole global batch, and keeps any rows at `positions`."""

    def __init__(self, key: Tensor, batch_rows: int, positions: Tensor | None = None) -> None:
        self._key, self._batch_rows, self._positions = key[:2], batch_rows, positions

    def normal(self, purpose: str, batches: int, shape: Sequence[int]) -> Tensor:
        return self._own(_normal(self._seed(purpose), (batches, self._batch_rows, *shape)))

    def uniform(self, purpose: str, batches: int, shape: Sequence[int]) -> Tensor:
        bits = _seeded_bits(self._seed(purpose), (batches, self._batch_rows, *shape))
        return self._own(_unit(bits))

    def seeds(self, purpose: str, batches: int, count: int) -> Tensor:
        own, shared = (
            (_seeded_bits(self._seed(it), (batches, self._batch_rows, count, 2)) % 2**30)
            for it in (purpose, f"{purpose}/shared")
        )
        both = jnp.concatenate([own, jnp.broadcast_to(shared[:, :1], own.shape)], axis=3)
        return self._own(both.astype(jnp.int32))

    def _seed(self, purpose: str) -> Tensor:
        return self._key ^ np.array([zlib.crc32(purpose.encode()) >> 1, 0], np.int32)

    def _own(self, values: Tensor) -> Tensor:
        return values if self._positions is None else values[:, self._positions]


def secret_noise(key: Tensor, update_index: Tensor, size: int, start: int, count: int) -> Tensor:
    """Returns a stretch of `size` standard normal values from the key's six secret words.

    The words are Philox's whole key and counter, of which a seed would fill only a third. One
    float32 draw has coarse tails that end below 6, so several are summed.
    """
    high, low = jax.lax.bitcast_convert_type(key[2:], jnp.uint32).reshape(2, 3)
    own_key = [low[0] ^ jnp.uint32(update_index), high[0]]
    starts = [draw * size + start for draw in range(_NOISE_DRAWS)]
    units = _unit(_bits(own_key, [low[1], high[1], low[2], high[2]], starts, count))
    return jnp.add(*box_muller(units[0::2], units[1::2])).sum(axis=0) / math.sqrt(_NOISE_DRAWS)


def _bits(key: Words, counter: Words, starts: Sequence[int], count: int) -> Tensor:
    """Returns `count` words of the stream from each of these places on, as rows."""
    high, low = np.array([divmod(start // 4, 2**32) for start in starts], np.uint32).T[:, :, None]
    blocks = jnp.arange(math.ceil((max(at % 4 for at in starts) + count) / 4), dtype=jnp.uint32)
    counters = advanced(advanced(counter, low, high), blocks, np.uint32(0))
    rows = jnp.stack(philox(key, counters), axis=2).reshape(len(starts), -1)
    return jnp.stack([rows[n, at % 4 :][:count] for n, at in enumerate(starts)])


@jax.jit(static_argnums=1)  # type: ignore[untyped-decorator]
def _seeded_bits(seed: Tensor, shape: tuple[int, ...]) -> Tensor:
    return _bits(*from_seed(seed), [0], math.prod(shape)).reshape(shape)


@jax.jit(static_argnums=1)  # type: ignore[untyped-decorator]
def _normal(seed: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Neighbours along one axis are a pair: the first even axis, or else the longest."""
    axis = next((n for n, size in enumerate(shape) if size % 2 == 0), shape.index(max(shape)))
    before, pairs, after = shape[:axis], math.ceil(shape[axis] / 2), shape[axis + 1 :]
    units = _unit(_seeded_bits(seed, (*before, pairs, 2, *after)))
    values = jnp.stack(box_muller(*jnp.unstack(units, axis=axis + 1)), axis + 1)
    return jax.lax.slice_in_dim(values.reshape(*before, -1, *after), 0, shape[axis], axis=axis)


def _unit(bits: Tensor) -> Tensor:
    return (bits >> 9).astype(jnp.float32) * 2.0**-23
