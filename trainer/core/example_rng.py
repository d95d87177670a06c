"""`keras.random` for a forward pass, with each example's numbers drawn from its own seed.

A number is a hash of that seed, of how many draws came before it, and of its place in the example.
So it is the same whichever replica or micro-batch holds the example, and each draws only its own.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from .state import Tensor

# A draw's number within its forward pass, and its shape.
Draw = tuple[int, tuple[int, ...]]
# The multipliers of MurmurHash3's 32-bit finaliser, and the golden ratio, as signed integers.
_MULTIPLIERS, _GOLDEN = (-2048144789, -1028477387), -1640531527
_RESOLUTION = 2.0**-24
# The probability that a normal value lies within two standard deviations.
_WITHIN_TWO = math.erf(2 / math.sqrt(2))
_compile: ContextVar[Callable[..., Any] | None] = ContextVar("compile", default=None)


@contextmanager
def hashing_with(compile: Callable[..., Any]) -> Iterator[None]:
    """Compiles each draw's hash by itself, since its twenty operations are slow one at a time."""
    token = _compile.set(compile)
    try:
        yield
    finally:
        _compile.reset(token)


def fixed_seeds(count: int, *key: int) -> Tensor:
    """Returns seeds for a pass outside training, which follow from `key`."""
    seeds = np.random.default_rng(key).integers(2**30, size=(count, 4), dtype=np.int32)
    seeds[:, 2:] = seeds[0, 2:]
    return ops.convert_to_tensor(seeds)


class ExampleRng:
    def __init__(self, seeds: Tensor | None, shared: Collection[Draw] = ()) -> None:
        """`seeds` are [examples, 4]: two integers for each example, and two that all have alike.

        A draw is taken to have the examples along its first axis, once or several times over,
        unless that does not fit or it is among `shared`.
        """
        self._seeds, self._shared = seeds, shared
        self.draws: list[Draw] = []

    def draw(self, function: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
        """Stands in for a function of `keras.random`."""
        given = {name: value for name, value in arguments.items() if name != "seed"}
        if own := getattr(self, f"_{function.__name__}", None):
            return own(**given)
        # These few depend on the batch's size, so a model that uses them gets the whole batch.
        return function(**given, seed=_FixedSeed(ops.concatenate(self._keys((), is_shared=True))))

    def _normal(self, shape: Any, mean: Any, stddev: Any, dtype: Any, within: float = 1) -> Tensor:
        centred = 2 * self._unit(shape) - 1 + _RESOLUTION
        standard = math.sqrt(2) * ops.erfinv(within * centred)
        return ops.cast(ops.add(mean, ops.multiply(stddev, standard)), dtype or "float32")

    def _truncated_normal(self, **arguments: Any) -> Tensor:
        return self._normal(**arguments, within=_WITHIN_TWO)

    def _uniform(self, shape: Any, minval: Any, maxval: Any, dtype: Any) -> Tensor:
        low, high = (ops.cast(bound, "float32") for bound in (minval, maxval))
        return ops.cast(low + (high - low) * self._unit(shape), dtype or "float32")

    def _randint(self, shape: Any, minval: Any, maxval: Any, dtype: Any) -> Tensor:
        low, high = (ops.cast(bound, "int32") for bound in (minval, maxval))
        return ops.cast(
            low + ops.mod(self._bits(shape, partial(_shifted, count=1)), high - low), dtype
        )

    def _categorical(self, logits: Tensor, num_samples: int, dtype: Any) -> Tensor:
        unit = self._unit((logits.shape[0], num_samples, logits.shape[1]))
        gumbel = -ops.log(-ops.log(ops.maximum(unit, _RESOLUTION / 2)))
        return ops.cast(ops.argmax(ops.cast(logits, "float32")[:, None] + gumbel, axis=2), dtype)

    def _dropout(self, inputs: Tensor, rate: float, noise_shape: Any) -> Tensor:
        if isinstance(rate, int | float) and rate in (0, 1):
            return ops.zeros_like(inputs) if rate else inputs
        sizes = [None] * len(inputs.shape) if noise_shape is None else noise_shape
        shape = [inputs.shape[axis] if size is None else size for axis, size in enumerate(sizes)]
        return ops.where(self._unit(shape) >= rate, inputs / (1 - rate), ops.zeros_like(inputs))

    def _unit(self, shape: Any) -> Tensor:
        """Returns values in [0, 1), with the 24 bits that float32 can hold."""
        return self._bits(shape, lambda bits: ops.cast(_shifted(bits, 8), "float32") * _RESOLUTION)

    def _bits(self, shape: Any, convert: Callable[[Tensor], Tensor]) -> Tensor:
        assert self._seeds is not None, "a random layer needs seeds"
        shape, count = tuple(ops.zeros(shape).shape), self._seeds.shape[0]
        if not shape or shape[0] % count or (len(self.draws), shape) in self._shared:
            count = 0
        first, second = (key[:, None] for key in self._keys(shape, is_shared=not count))
        repeats = shape[0] // count if count else 1

        def hashed(first: Tensor, second: Tensor) -> Tensor:
            places = ops.arange(math.prod(shape) // (count or 1), dtype="int32")
            places = ops.reshape(places, (repeats, 1, -1))
            bits = _mixed(_mixed(ops.bitwise_xor(places, first)) + second)
            return convert(ops.reshape(bits, shape))

        compile = _compile.get()
        return (compile(hashed) if compile else hashed)(first, second)

    def _keys(self, shape: tuple[int, ...], *, is_shared: bool) -> Sequence[Tensor]:
        """Returns the next draw's two keys, for each example or else for the batch."""
        assert self._seeds is not None, "a random layer needs seeds"
        self.draws.append((len(self.draws), shape))
        seeds = self._seeds[:1, 2:] if is_shared else self._seeds[:, :2]
        offset = int(np.int64(_GOLDEN * len(self.draws)).astype(np.int32))
        first = _mixed(seeds[:, 0] + offset)
        return first, _mixed(seeds[:, 1] + first)


class _FixedSeed(keras.random.SeedGenerator):  # type: ignore[misc]
    """Hands a tensor to `keras.random`, which takes only numbers and generators as seeds."""

    def __init__(self, seed: Tensor) -> None:
        self._seed = seed

    def next(self, ordered: bool = True) -> Tensor:
        return ops.cast(self._seed, "uint32" if keras.backend.backend() == "jax" else "int32")


def _mixed(bits: Tensor) -> Tensor:
    """Each bit of the result depends on every bit given. The products wrap around."""
    for shift, multiplier in zip((16, 13), _MULTIPLIERS, strict=True):
        bits = ops.bitwise_xor(bits, _shifted(bits, shift)) * multiplier
    return ops.bitwise_xor(bits, _shifted(bits, 16))


def _shifted(bits: Tensor, count: int) -> Tensor:
    """Shifts signed integers to the right as if they had no sign."""
    return ops.bitwise_and(ops.right_shift(bits, count), 2 ** (32 - count) - 1)
