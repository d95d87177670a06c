"""Where each array of a step lives among the replicas, and the form of those that are split."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gradrail._spec import Spec

from ...core.objective import Inputs
from ...core.packing import Packing
from ...core.state import Arrays, Tensor

_REPLICAS = "replicas"
# An array is split only if each replica then has this many of its values.
_MIN_SHARD_VALUES = 16


class Placement:
    """The replicas of a job, as a mesh with one axis."""

    def __init__(self, devices: Sequence[Any], spec: Spec) -> None:
        self.replicas, self.on_cpu = len(devices), devices[0].platform == "cpu"
        self.shards_state = spec.resources.sharding == "full" and self.replicas > 1
        self._mesh = Mesh(np.array(devices), (_REPLICAS,))
        self.whole = NamedSharding(self._mesh, PartitionSpec())

    def along(self, axis: int | None) -> NamedSharding:
        if axis is None or self.replicas == 1:
            return self.whole
        return NamedSharding(self._mesh, PartitionSpec(*[None] * axis, _REPLICAS))

    def of_weight(self, weight: Tensor) -> NamedSharding:
        """Of a packed weight, or of its gradient, EMA or optimizer slot."""
        return self.along(split_axis(weight.shape, self.replicas) if self.shards_state else None)

    def of_batches(self, batches: Tensor) -> NamedSharding:
        """An argument must divide evenly. Other batches are split inside the program."""
        return self.along(None if batches.shape[1] % self.replicas else 1)

    def by_example(self, arrays: Any, axis: int = 0) -> Any:
        """Has each replica compute its share of the examples."""
        if self.replicas == 1:
            return arrays
        return jax.lax.with_sharding_constraint(arrays, self.along(axis))

    def sum_over_replicas(
        self, function: Callable[[Inputs, Tensor], Arrays], examples: Inputs
    ) -> Arrays:
        """Has each replica compute `function(its examples, their weights)`. Padding weighs 0."""
        count = len(jax.tree.leaves(examples)[0])
        if self.replicas == 1:
            return function(examples, jnp.ones(count))
        places = np.arange(count + -count % self.replicas)
        if len(places) > count:
            examples = jax.tree.map(lambda it: it[np.minimum(places, count - 1)], examples)
        parts = jax.shard_map(
            lambda *own: jax.tree.map(lambda it: it[None], function(*own)),
            mesh=self._mesh,
            in_specs=PartitionSpec(_REPLICAS),
            out_specs=PartitionSpec(_REPLICAS),
            check_vma=False,  # or the gradient by a weight would be summed over the replicas
        )(examples, jnp.asarray(places < count, jnp.float32))
        return {name: part.sum(axis=0) for name, part in parts.items()}

    def by_weight(self, packed: Arrays) -> Arrays:
        if self.replicas == 1:
            return packed
        constrain = jax.lax.with_sharding_constraint
        return {name: constrain(it, self.of_weight(it)) for name, it in packed.items()}


def put(array: Tensor, sharding: NamedSharding) -> Tensor:
    """Gives this host's devices their parts of an array that every host has."""
    values = np.asarray(array)
    # A CPU device may adopt a NumPy array's memory, which a step would then overwrite.
    return jax.make_array_from_callback(values.shape, sharding, lambda part: np.array(values[part]))


def split_axis(shape: Sequence[int], replicas: int) -> int | None:
    """Returns the longest axis that the replicas divide, or else the longest one."""
    if math.prod(shape) < _MIN_SHARD_VALUES * replicas or max(shape) < replicas:
        return None
    return max(range(len(shape)), key=lambda axis: (shape[axis] % replicas == 0, shape[axis]))


class PaddedPacking(Packing):
    """Pads each array with zeros, so that the replicas get equal parts of it.

    The padding's gradient is zero, so it stays zero and adds nothing to any norm.
    """

    def __init__(self, params: Arrays, replicas: int) -> None:
        super().__init__(params)
        self._replicas = replicas

    def pack(self, arrays: Arrays) -> Arrays:
        return {name: self._padded(array) for name, array in arrays.items()}

    def unpack(self, arrays: Arrays) -> Arrays:
        return {name: it[tuple(map(slice, self.shapes[name]))] for name, it in arrays.items()}

    def _padded(self, array: Tensor) -> Tensor:
        axis = split_axis(array.shape, self._replicas)
        widths = [(0, -size % self._replicas * (n == axis)) for n, size in enumerate(array.shape)]
        if not any(map(any, widths)):
            return array
        return np.pad(array, widths) if isinstance(array, np.ndarray) else jnp.pad(array, widths)
