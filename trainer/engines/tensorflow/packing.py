"""Joins a small network's weights into one vector inside the engine.

The optimizer, the norm and the finiteness check are then one operation each, and not one for every
tensor. That makes a small step quicker to compile and to run. Nothing outside the engine sees it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import nest

from gradrail._spec.optimization import Clipping

from ...core.clipping import ignores_tensor_boundaries
from ...core.state import Arrays, NetworkState

# Past this many weights, the copies cost more time and memory than the operations that they save.
MAX_PACKED_WEIGHTS = 2**22
_VECTOR = "packed"


class Packing:
    """Converts between named arrays and the engine's form of them, which may be the same."""

    def __init__(self, params: Arrays, clipping: Clipping) -> None:
        self._shapes = {name: tuple(weight.shape) for name, weight in params.items()}
        self.size = sum(map(math.prod, self._shapes.values()))
        self._is_packed = self.size <= MAX_PACKED_WEIGHTS and ignores_tensor_boundaries(clipping)

    def pack(self, arrays: Arrays) -> Arrays:
        if not (self._is_packed and arrays):
            return arrays
        return {_VECTOR: join([arrays[name] for name in self._shapes])}

    def unpack(self, arrays: Arrays) -> Arrays:
        return self._split(arrays[_VECTOR]) if self._is_packed and arrays else arrays

    def from_vector(self, vector: tf.Tensor) -> Arrays:
        """Returns the engine's form of one value for each weight, in the order of the layers."""
        return {_VECTOR: vector} if self._is_packed else self._split(vector)

    def pack_state(self, state: NetworkState) -> NetworkState:
        if not self._is_packed:
            return state
        return _map_weight_shaped(self.pack, nest.map_structure(np.asarray, state))

    def unpack_state(self, state: NetworkState) -> NetworkState:
        return _map_weight_shaped(self.unpack, state)

    def _split(self, vector: tf.Tensor) -> Arrays:
        return dict(zip(self._shapes, _split(vector, [*self._shapes.values()]), strict=True))


def join(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Spells out each size, because the TPU's bridge cannot work out what -1 stands for."""
    return tf.concat([tf.reshape(tensor, [math.prod(tensor.shape)]) for tensor in tensors], axis=0)


def split_like(structure: Any, vector: tf.Tensor) -> Any:
    """Undoes `join(nest.flatten(structure))`."""
    shapes = [tensor.shape for tensor in nest.flatten(structure)]
    return nest.pack_sequence_as(structure, _split(vector, shapes))


def _split(vector: tf.Tensor, shapes: Sequence[Sequence[int]]) -> list[tf.Tensor]:
    parts = tf.split(vector, [math.prod(shape) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


def _map_weight_shaped(convert: Callable[[Arrays], Arrays], state: NetworkState) -> NetworkState:
    slots = {slot: convert(arrays) for slot, arrays in state.slots.items()}
    return state._replace(params=convert(state.params), ema=convert(state.ema), slots=slots)
