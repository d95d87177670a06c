"""Recomputes part of a forward pass in the backward pass.

`tf.recompute_grad` cannot be differentiated twice, as a gradient penalty needs, and gives no
gradient to a tensor that the function only refers to.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .internals import call_with_captures


def checkpoint(function: Callable[[], list[tf.Tensor]]) -> list[tf.Tensor]:
    traced = tf.function(function, autograph=False).get_concrete_function()
    captured = traced.captured_inputs

    def run(floats: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        given = iter(floats)
        return call_with_captures(traced, [next(given) if _is_float(it) else it for it in captured])

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def forward(*floats: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        def backward(*upstream: Any) -> Any:
            places = [
                n for n, it in enumerate(upstream) if it is not None and _is_float(outputs[n])
            ]
            arriving = [tf.convert_to_tensor(upstream[n]) for n in places]
            zero = _zero_after(arriving)
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(again := [it + tf.cast(zero, it.dtype) for it in floats])
                repeated = run(again)
            found = tape.gradient([repeated[n] for n in places], again, arriving, "zero")
            return [*map(tf.ensure_shape, found, (it.shape for it in floats))]

        return (outputs := run([*map(tf.stop_gradient, floats)])), backward

    return list(forward(*filter(_is_float, captured)))


def _zero_after(gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns 0, or NaN if a gradient already begins with one.

    A compiler cannot know which. So it must wait for the gradients, and cannot merge what is
    computed from this with the first pass.
    """
    first = sum(tf.cast(tf.reduce_sum(tf.reshape(it, [-1])[:1]), tf.float32) for it in gradients)
    return tf.stop_gradient(tf.where(tf.math.is_nan(first), first, 0.0))


def _is_float(tensor: tf.Tensor) -> bool:
    return bool(tensor.dtype.is_floating)
