"""Philox4x32-10 (Salmon et al. 2011), keyed as TensorFlow keys it, on NumPy or JAX arrays.

With it a seed gives the same first weights and the same random numbers on both engines.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.state import Tensor

# Arrays of uint32. A key has two words and a counter four, the lowest first.
Words = list[Tensor]
_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57], np.uint32)
_KEY_STEPS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
_SEED_KEY = np.array([[0x3EC8F720], [0x02461E29]], np.uint32)
_ROUNDS = 10


def philox(key: Words, counter: Words) -> Words:
    """Returns four random words for each counter."""

    def one_round(number: Any, words: Words) -> Words:
        high = [_high_word(words[2 * n], _MULTIPLIERS[n]) for n in (0, 1)]
        keys = [key[n] + _KEY_STEPS[n : n + 1] * number for n in (0, 1)]
        return [
            high[1] ^ words[1] ^ keys[0],
            words[2] * _MULTIPLIERS[1],
            high[0] ^ words[3] ^ keys[1],
            words[0] * _MULTIPLIERS[0],
        ]

    if isinstance(counter[0], np.ndarray):
        for number in range(_ROUNDS):
            counter = one_round(np.uint32(number), counter)
        return counter
    # As a loop it compiles several times faster.
    bounds = np.array([0, _ROUNDS], np.uint32)
    words: Words = jax.lax.fori_loop(*bounds, one_round, [*jnp.broadcast_arrays(*counter)])
    return words


def from_seed(seed: Tensor) -> tuple[Words, Words]:
    """Returns the key and the first counter for a seed of two int32."""
    low, high = seed.astype(np.uint32), (seed >> 31).astype(np.uint32)
    mixed = philox([*_SEED_KEY], [low[:1], high[:1], low[1:], high[1:]])
    return mixed[:2], [0 * mixed[2], 0 * mixed[2], *mixed[2:]]


def advanced(counter: Words, low: Tensor, high: Tensor) -> Words:
    """Adds a 64-bit number, given as its two words, to the 128-bit counter."""
    words, carry = [], np.uint32(0)
    for word, added in zip(counter, (low, high, np.uint32(0), np.uint32(0)), strict=True):
        words.append(total := (part := word + added) + carry)
        carry = ((part < word) | (total < part)).astype(np.uint32)
    return words


def box_muller(first: Tensor, second: Tensor) -> list[Tensor]:
    """Turns two uniform values into two standard normal ones."""
    library = np if isinstance(first, np.ndarray) else jnp
    radius = library.sqrt(-2 * library.log(library.maximum(first, 1e-7)))
    angle = 2 * math.pi * second
    return [library.sin(angle) * radius, library.cos(angle) * radius]


def _high_word(words: Tensor, multiplier: Tensor) -> Tensor:
    if isinstance(words, np.ndarray):
        return (words.astype(np.uint64) * multiplier >> 32).astype(np.uint32)
    # JAX has no 64-bit integers by default, and its `mulhi` does not compile for several devices.
    low, high, (by_high, by_low) = words & 0xFFFF, words >> 16, divmod(multiplier, 2**16)
    middle = high * by_low + (low * by_low >> 16)
    return high * by_high + (middle >> 16) + ((middle & 0xFFFF) + low * by_high >> 16)
