"""The gradient of a network's loss on one replica's examples, with and without privacy."""

from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow import nest

from ...core.objective import Inputs, Loss
from ...core.privacy import CPU_EXAMPLES, clip_and_sum, examples_at_once, leftovers_of_a_blank
from ...core.state import Arrays
from ...core.update import BatchGradient
from .control_flow import sum_micro_batches


def local_gradients(
    loss: Loss,
    examples: Inputs,
    example_weights: tf.Tensor,
    loss_factor: tf.Tensor,
    micro_batch_size: int | None = None,
    jit_each: bool = False,
) -> BatchGradient:
    """Returns these examples' part of the global batch's mean gradient and mean metrics.

    An example's weight is 1 / the global batch size, so the parts add up to the true mean however
    the batch is cut into replicas and micro-batches.
    """

    def gradients_of(examples: Inputs, weights: tf.Tensor) -> tuple[Any, Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(loss.params)
            per_example, *left = loss(loss.params, examples)
            means = {name: tf.reduce_sum(values * weights) for name, values in per_example.items()}
            means["loss"] *= loss_factor
        return (_dense_gradients(tape, means["loss"], loss.params), means), left

    sums, left = sum_micro_batches(
        gradients_of, examples, example_weights, micro_batch_size, jit_each
    )
    return BatchGradient(*sums, *left)


def clipped_gradient_sum(
    loss: Loss,
    examples: Inputs,
    example_weights: tf.Tensor,
    micro_batch_size: int | None = None,
    *,
    on_cpu: bool,
) -> BatchGradient:
    """Returns the sum of the examples' clipped gradients for DP-SGD, and no metric to leak."""

    def clipped_sum_of(examples: Inputs, weights: tf.Tensor) -> tuple[Arrays, Any]:
        is_counted, max_norm = examples["present"] & (weights > 0), loss.hyperparams["example_clip"]
        return clip_and_sum(per_example_gradients(loss, examples), is_counted, max_norm), ()

    most = examples_at_once(loss.params, micro_batch_size, CPU_EXAMPLES if on_cpu else None)
    total, _ = sum_micro_batches(clipped_sum_of, examples, example_weights, most)
    return BatchGradient(total, {}, *leftovers_of_a_blank(loss, examples))


def per_example_gradients(loss: Loss, examples: Inputs) -> Arrays:
    """Returns the gradient of each example's own loss, along a new first axis."""

    def gradients_of(params: Arrays, examples: Inputs) -> Arrays:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(params)
            losses = loss(params, examples).metrics["loss"]
        return _dense_gradients(tape, losses, params)

    if loss.objective.accepts_per_example_params:
        count = nest.flatten(examples)[0].shape[0]
        copies = {name: tf.broadcast_to(w, [count, *w.shape]) for name, w in loss.params.items()}
        return gradients_of(copies, examples)
    batches_of_one = nest.map_structure(partial(tf.expand_dims, axis=1), examples)
    found: Arrays = tf.vectorized_map(
        partial(gradients_of, loss.params), batches_of_one, warn=False
    )
    return found


def _dense_gradients(tape: tf.GradientTape, loss: tf.Tensor, params: Arrays) -> Arrays:
    """An embedding's gradient is sparse until it is converted."""
    found = tape.gradient(loss, params, unconnected_gradients="zero")
    return {name: tf.convert_to_tensor(gradient) for name, gradient in found.items()}
