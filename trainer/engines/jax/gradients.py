"""The gradient of a network's loss on the global batch, with and without privacy.

The program is written for the whole batch. XLA divides it among the replicas and adds the sums
between them, so batch normalisation and losses that mix examples need nothing more.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from keras.layers import Dense

from ...core.objective import Inputs, Loss
from ...core.privacy import (
    CPU_EXAMPLES,
    OuterProducts,
    clip_and_sum,
    examples_at_once,
    leftovers_of_a_blank,
)
from ...core.state import Arrays, Tensor
from ...core.stateless import replaced_calls, reported_layers
from ...core.step import micro_batches
from ...core.update import BatchGradient
from .sharding import Placement

Result = TypeVar("Result")
# A CPU's cache holds about this many values of the examples' gradients.
_CACHED_VALUES = 2**20


class Splitting(NamedTuple):
    """How a batch is cut into micro-batches, each of which all the replicas share."""

    by_example: Callable[..., Any]
    """`Placement.by_example`, or what stands in for it on one replica."""
    max_size: int | None
    """The most examples in one, over all replicas."""

    def sum(
        self,
        function: Callable[[Inputs, Tensor], tuple[Result, Any]],
        examples: Inputs,
        weights: Tensor,
    ) -> tuple[Result, Any]:
        """Adds up `function(examples, weights)`. Any padding has a weight of 0.

        Of the pair that it returns, only the first part is added up. The second is the last one's.
        """
        count, size = micro_batches(len(weights), self.max_size)
        if count == 1:
            return function(examples, weights)
        parts = jax.tree.map(partial(_dealt, count=count, size=size), examples)
        parts = parts, _dealt(weights, count, size, "constant")
        traced = jax.jit(lambda part: function(*self.by_example(part)))

        def add(so_far: tuple[Result, Any], part: Any) -> tuple[tuple[Result, Any], None]:
            found, rest = traced(part)
            return (jax.tree.map(jnp.add, so_far[0], found), rest), None

        shapes = traced.eval_shape(jax.tree.map(lambda it: it[0], parts))
        zeros = jax.tree.map(lambda it: jnp.zeros(it.shape, it.dtype), shapes)
        sums, last = jax.lax.scan(add, zeros, self.by_example(parts, axis=1))[0]
        return sums, last

    def map(self, function: Callable[[Inputs, Tensor | None], Result], batches: Inputs) -> Result:
        """Computes `function(batches, positions)`. Examples lie along the second axis of both."""
        count, size = micro_batches(total := jax.tree.leaves(batches)[0].shape[1], self.max_size)
        if count == 1:
            return function(batches, None)

        def compute(part: Any) -> Result:
            own, positions = self.by_example(part)
            return function(jax.tree.map(lambda it: it.swapaxes(0, 1), own), positions)

        def join(parts: Tensor) -> Tensor:
            in_order = jnp.moveaxis(parts, 0, 2)
            return in_order.reshape(len(in_order), count * size, *parts.shape[3:])[:, :total]

        by_example = jax.tree.map(lambda it: it.swapaxes(0, 1), batches), jnp.arange(total)
        parts = jax.tree.map(partial(_dealt, count=count, size=size), by_example)
        joined: Result = jax.tree.map(join, jax.lax.map(compute, parts))
        return joined


def _dealt(rows: Tensor, count: int, size: int, padding: str = "edge") -> Tensor:
    """Deals the rows out in turn, so that each micro-batch has some of every replica's."""
    widths = [(0, count * size - len(rows)), *[(0, 0)] * (rows.ndim - 1)]
    return jnp.pad(rows, widths, padding).reshape(size, count, *rows.shape[1:]).swapaxes(0, 1)


def mean_gradients(
    loss: Loss, examples: Inputs, loss_factors: Tensor, splitting: Splitting, *, is_sharded: bool
) -> BatchGradient:
    """Returns the batch's mean gradient and mean metrics.

    `loss_factors` are 1 for each example, unless a drill spoils its loss on purpose.
    """

    def weighted_loss(params: Arrays, examples: Inputs, factors: Tensor) -> tuple[Tensor, Any]:
        per_example, *left = loss(params, examples)
        weights = (factors != 0) / len(loss_factors)
        means = {name: jnp.sum(values * weights) for name, values in per_example.items()}
        means["loss"] = jnp.sum(per_example["loss"] * (weights * factors))
        return means["loss"], (OrderedDict(means), left)  # JAX would sort a plain one

    if is_sharded:
        # This recomputes nothing. But the backward pass gathers each weight again, so that the
        # forward pass need not keep them all.
        weighted_loss = jax.checkpoint(
            weighted_loss, policy=jax.checkpoint_policies.everything_saveable
        )

    def gradients_of(examples: Inputs, factors: Tensor) -> tuple[Any, Any]:
        found, (means, left) = jax.grad(weighted_loss, has_aux=True)(loss.params, examples, factors)
        return (found, means), left

    sums, left = splitting.sum(gradients_of, examples, loss_factors)
    return BatchGradient(*sums, *left)


def clipped_gradient_sum(
    loss: Loss,
    examples: Inputs,
    placement: Placement,
    micro_batch_size: int | None,
    *,
    is_built_in: bool,
) -> BatchGradient:
    """Returns the sum of the examples' clipped gradients for DP-SGD, and no metric to leak.

    Each replica is given its own examples here. Left to divide the grouped convolutions that
    per-example gradients become, XLA computes some of them wrongly.
    """

    def clipped_sum_of(examples: Inputs, weights: Tensor) -> tuple[Arrays, Any]:
        is_counted, max_norm = examples["present"] & (weights > 0), loss.hyperparams["example_clip"]
        formed, products = per_example_gradients(loss, examples, dense)
        # Rounded as an accelerator usually does, a clipped gradient could exceed its bound.
        with jax.default_matmul_precision("highest"):
            return clip_and_sum(formed, is_counted, max_norm, products), ()

    def own_sum(examples: Inputs, weights: Tensor) -> Arrays:
        return Splitting(lambda arrays, axis=0: arrays, most).sum(
            clipped_sum_of, examples, weights
        )[0]

    dense = _dense_layers_used_once(loss, examples) if is_built_in else {}
    formed = {name: weight for name, weight in loss.params.items() if name not in dense}
    size = sum(weight.size for weight in formed.values())
    cached = max(_CACHED_VALUES // size, CPU_EXAMPLES) if placement.on_cpu else None
    most = examples_at_once(formed, micro_batch_size, cached)
    total = placement.sum_over_replicas(own_sum, examples)
    return BatchGradient(total, {}, *leftovers_of_a_blank(loss, examples))


def per_example_gradients(
    loss: Loss, examples: Inputs, dense: Mapping[str, Dense]
) -> tuple[Arrays, OuterProducts]:
    """Returns the gradient of each example's own loss, along a new first axis.

    For the kernels of the `dense` layers it returns that layer's inputs and its product's gradient.
    """

    def own_loss(formed: Arrays, nudges: Arrays, example: Inputs) -> tuple[Tensor, Arrays]:
        seen: Arrays = {}

        def call(layer: Dense, inputs: Tensor, training: bool | None = None) -> Tensor:
            if not (name := names.get(id(layer))):
                return Dense.call(layer, inputs)
            seen[name] = inputs[0].astype(jnp.float32)
            outputs = inputs @ layer.kernel.value + nudges[name].astype(inputs.dtype)
            return layer.activation(outputs + layer.bias.value)

        with replaced_calls(dense.values(), {Dense: call}):
            batch_of_one = jax.tree.map(lambda it: it[None], example)
            return loss(loss.params | formed, batch_of_one).metrics["loss"][0], seen

    names = {id(layer): name for name, layer in dense.items()}
    formed = {name: weight for name, weight in loss.params.items() if name not in dense}
    nudges = {name: jnp.zeros(layer.units) for name, layer in dense.items()}
    differentiate = partial(jax.grad(own_loss, (0, 1), has_aux=True), formed, nudges)
    (found, by_output), inputs = jax.vmap(differentiate)(examples)
    return found, {name: (inputs[name], by_output[name]) for name in dense}


def _dense_layers_used_once(loss: Loss, examples: Inputs) -> dict[str, Dense]:
    """Returns the layers that multiply one vector for each example, by their kernels' names.

    A user's network may also use a kernel outside its layer, so this suits only built-in ones.
    Spectral normalisation does so too, and the layers that it wraps are left out.
    """
    model = loss.objective.networks[loss.network]
    layers, calls = reported_layers(model.keras_model), dict[int, list[tuple[int, ...]]]()

    def call(layer: Dense, inputs: Tensor, training: bool | None = None) -> Tensor:
        calls.setdefault(id(layer), []).append(inputs.shape[:-1])
        return Dense.call(layer, inputs)

    with replaced_calls(layers.values(), {Dense: call}):
        jax.eval_shape(lambda: loss(loss.params, jax.tree.map(lambda it: it[:1], examples)).metrics)
    return {
        f"{path}/kernel": layer
        for path, layer in layers.items()
        if calls.get(id(layer)) == [(1,)] and layer.use_bias
    }
