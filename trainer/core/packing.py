"""The form in which an engine holds a network's arrays. Nothing outside the engine sees it."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from keras import ops

from gradrail._spec.optimization import Clipping

from .clipping import ignores_tensor_boundaries
from .state import Arrays, NetworkState, Tensor, map_named_arrays

# Past this many weights, the copies cost more time and memory than the operations that they save.
MAX_PACKED_WEIGHTS = 2**22
_VECTOR = "packed"


class Packing:
    """Converts between named arrays and the engine's form of them. Here the two are the same."""

    def __init__(self, params: Arrays) -> None:
        self.shapes = {name: tuple(weight.shape) for name, weight in params.items()}
        self.size = sum(map(math.prod, self.shapes.values()))

    def pack(self, arrays: Arrays) -> Arrays:
        return arrays

    def unpack(self, arrays: Arrays) -> Arrays:
        return arrays

    def from_slices(self, values: Callable[[int, int], Tensor]) -> Arrays:
        """Returns the engine's form of one value for each weight, in the order of the layers.

        `values(start, count)` gives a stretch of them.
        """
        return self.pack(self._split(values))

    def squared_norms(self, groups: Sequence[Arrays]) -> Arrays:
        """Returns for each weight a vector, with its squared norm in each packed group."""
        named = [*map(self.unpack, groups)]
        return {n: ops.stack([ops.sum(ops.square(it[n])) for it in named]) for n in self.shapes}

    def pack_state(self, state: NetworkState) -> NetworkState:
        return _map_weight_shaped(self.pack, state)

    def unpack_state(self, state: NetworkState) -> NetworkState:
        return _map_weight_shaped(self.unpack, state)

    def _split(self, values: Callable[[int, int], Tensor]) -> Arrays:
        sizes = [*map(math.prod, self.shapes.values())]
        parts = map(values, accumulate(sizes, initial=0), sizes)
        return {
            name: _library(part).reshape(part, shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }


class VectorPacking(Packing):
    """Joins a small network's weights into one vector.

    The optimizer, the norm and the finiteness check are then one operation each, and not one for
    every tensor. That makes a small step quicker to compile and to run.
    """

    def pack(self, arrays: Arrays) -> Arrays:
        return arrays and {_VECTOR: join([arrays[name] for name in self.shapes])}

    def unpack(self, arrays: Arrays) -> Arrays:
        return arrays and self._split(lambda start, count: arrays[_VECTOR][start : start + count])

    def from_slices(self, values: Callable[[int, int], Tensor]) -> Arrays:
        return {_VECTOR: values(0, self.size)}

    def squared_norms(self, groups: Sequence[Arrays]) -> Arrays:
        squares = ops.square(ops.stack([group[_VECTOR] for group in groups]))
        bounds = pairwise(accumulate(map(math.prod, self.shapes.values()), initial=0))
        sums = (ops.sum(squares[:, start:end], axis=1) for start, end in bounds)
        return dict(zip(self.shapes, sums, strict=True))

    def pack_state(self, state: NetworkState) -> NetworkState:
        return super().pack_state(map_named_arrays(lambda _, array: np.asarray(array), state))


def packing_for(params: Arrays, clipping: Clipping) -> Packing:
    is_small = (plain := Packing(params)).size <= MAX_PACKED_WEIGHTS
    return VectorPacking(params) if is_small and ignores_tensor_boundaries(clipping) else plain


def join(tensors: list[Tensor]) -> Tensor:
    """Spells out each size, because the TPU's bridge cannot work out what -1 stands for."""
    library = _library(tensors[0])
    return library.concatenate([library.reshape(it, (math.prod(it.shape),)) for it in tensors])


def _library(array: Tensor) -> Any:
    """Arrays on the host stay there."""
    return ops if ops.is_tensor(array) else np


def _map_weight_shaped(convert: Callable[[Arrays], Arrays], state: NetworkState) -> NetworkState:
    slots = {slot: convert(arrays) for slot, arrays in state.slots.items()}
    return state._replace(params=convert(state.params), ema=convert(state.ema), slots=slots)
