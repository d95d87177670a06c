"""The two halves of a DP-SGD update (Abadi et al. 2016), either side of the all-reduce."""

import math
from functools import partial
from typing import Any

import tensorflow as tf

from ..tasks.base import Controls, Task, Weights
from .layout import join

# On a CPU, this many examples' gradients stay in the cache while they are clipped and summed.
_CPU_CHUNK = 32
_MAX_CHUNK_VALUES = 2**27
_NOISE_DRAWS = 4


def example_gradients(
    task: Task, network: str, weights: Weights, inputs: Any, controls: Controls
) -> list[tf.Tensor]:
    """For each weight, the gradient of each example's whole loss, along a new first axis."""

    def gradients(own: list[tf.Tensor], rows: Any) -> list[tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(own)
            losses = task.measure(network, {**weights, network: own}, rows, controls)["loss"]
        found = tape.gradient(losses, own, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in found]

    if task.takes_stacked_weights:
        count = tf.nest.flatten(inputs)[0].shape[0]
        return gradients([tf.broadcast_to(w, [count, *w.shape]) for w in weights[network]], inputs)
    batches_of_one = tf.nest.map_structure(partial(tf.expand_dims, axis=1), inputs)
    found: list[tf.Tensor] = tf.vectorized_map(
        partial(gradients, weights[network]), batches_of_one, warn=False
    )
    return found


def clipped_sum(
    task: Task,
    network: str,
    weights: Weights,
    inputs: Any,
    counted: tf.Tensor,
    controls: Controls,
    *,
    on_cpu: bool,
) -> tf.Tensor:
    """The sum of the `counted` examples' gradients, each cut to a norm of `example_clip`.

    A gradient that is not finite counts as zero, so that no skipped update can betray it.
    """
    rows, size = counted.shape[0], sum(math.prod(weight.shape) for weight in weights[network])
    most = max(min(_MAX_CHUNK_VALUES // size, _CPU_CHUNK if on_cpu else rows), 1)
    chunks = math.ceil(rows / most)
    chunk = math.ceil(rows / chunks)
    limit = controls["example_clip"]

    def add(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        places = index * chunk + tf.range(chunk)
        take = partial(tf.gather, indices=tf.minimum(places, rows - 1))
        given = tf.nest.map_structure(take, inputs)
        parts = example_gradients(task, network, weights, given, controls)
        parts = [tf.reshape(part, [chunk, -1]) for part in parts]
        norms = tf.sqrt(sum(tf.reduce_sum(tf.square(part), axis=1) for part in parts))
        kept = (take(counted) & (places < rows) & tf.math.is_finite(norms))[:, tf.newaxis]
        factors = limit / tf.maximum(norms, limit)[:, tf.newaxis]
        sums = [tf.reduce_sum(tf.where(kept, part * factors, 0.0), axis=0) for part in parts]
        return index + 1, total + join(sums)

    return tf.while_loop(lambda index, _: index < chunks, add, (0, tf.zeros([size])))[1]


def noise(secret: tf.Tensor, update: tf.Tensor, size: int) -> tf.Tensor:
    """Standard normal values from six secret words, the same on every replica.

    The words are Philox's whole key and counter, of which a seed would fill only a third. One
    float32 draw has coarse tails that end below 6, so several are summed.
    """
    words = tf.cast(tf.bitcast(secret, tf.uint32), tf.uint64)
    state = words[:3] * 2**32 + words[3:]
    key = tf.bitwise.bitwise_xor(state[:1], tf.cast(update, tf.uint64))
    draws = tf.raw_ops.StatelessRandomNormalV2(
        shape=[_NOISE_DRAWS, size],
        key=key,
        counter=state[1:],
        alg=tf.random.Algorithm.PHILOX.value,
    )
    return tf.reduce_sum(draws, axis=0) / math.sqrt(_NOISE_DRAWS)
