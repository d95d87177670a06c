"""Functions and loops inside a TensorFlow graph, in forms that XLA can compile."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow import nest

from ...core.step import micro_batches

Result = TypeVar("Result")


class TracedOnce:
    """A pure function that is traced once, however many replicas and updates call it."""

    def __init__(self, function: Callable[..., Any], jit: bool = False) -> None:
        self._function = tf.function(function, jit_compile=jit or None, autograph=False)
        self._traced: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return self.trace(*arguments)(*arguments)

    def trace(self, *arguments: Any) -> Any:
        if self._traced is None:
            signature = nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), arguments)
            self._traced = self._function.get_concrete_function(*signature)
        return self._traced

    @property
    def outputs(self) -> Any:
        """Symbolic tensors with the structure and shapes of its result, once it is traced."""
        return self._traced.structured_outputs


def repeat(
    function: Callable[[Any, Result], tuple[Result, tf.Tensor]],
    count: int,
    state: Result,
    *,
    unroll: bool,
) -> tuple[Result, tf.Tensor]:
    """Runs `state, row = function(index, state)` `count` times. Returns the state and all rows.

    In a loop, XLA compiles the function once. An all-reduce must be unrolled, because
    `tf.distribute` cannot run one inside a replica's loop.
    """
    if unroll or count == 1:
        rows = []
        for index in range(count):
            state, row = function(index, state)
            rows.append(row)
        return state, tf.stack(rows)

    def body(index: tf.Tensor, carry: tuple[Result, tf.TensorArray]) -> tuple[Any, ...]:
        state, row = function(index, carry[0])
        return state, carry[1].write(index, row)

    state, table = _loop(count, body, (state, tf.TensorArray(tf.float32, size=count)))
    return state, table.stack()


def sum_micro_batches(
    function: Callable[[Any, tf.Tensor], tuple[Result, Any]],
    examples: Any,
    weights: tf.Tensor,
    max_size: int | None,
    jit_each: bool = False,
) -> tuple[Result, Any]:
    """Adds up `function(examples, weights)` over micro-batches of at most `max_size` examples.

    Of the pair that it returns, only the first part is added up. The second is the last one's.
    Examples lie along the first axis. The last micro-batch is padded with examples of weight 0.
    With `jit_each`, XLA compiles the work on one micro-batch, and the loop stays outside XLA.
    """
    function = TracedOnce(function, jit=True) if jit_each else function
    count, size = micro_batches(total := weights.shape[0], max_size)
    if count == 1:
        return function(examples, weights)

    def micro_batch(index: tf.Tensor) -> tuple[Result, Any]:
        places = index * size + tf.range(size)
        take = partial(tf.gather, indices=tf.minimum(places, total - 1))
        return function(
            nest.map_structure(take, examples), tf.where(places < total, take(weights), 0.0)
        )

    traced = TracedOnce(micro_batch).trace(tf.constant(0))
    zeros = nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), traced.structured_outputs)

    def add(index: tf.Tensor, so_far: tuple[Result, Any]) -> tuple[Result, Any]:
        part, rest = traced(index)
        return nest.map_structure(tf.add, so_far[0], part), rest

    sums, last = _loop(count, add, zeros)
    return sums, last


def map_micro_batches(
    function: Callable[[Any, tf.Tensor], Result],
    batches: Any,
    positions: tf.Tensor,
    max_size: int | None,
    jit_each: bool = False,
) -> Result:
    """Computes `function(batches, positions)` for at most `max_size` examples at a time.

    Examples lie along the second axis of `batches` and of the result.
    With `jit_each`, XLA compiles the work on one micro-batch, and the loop stays outside XLA.
    """
    function = TracedOnce(function, jit=True) if jit_each else function
    count, size = micro_batches(total := positions.shape[0], max_size)
    if count == 1:
        return function(batches, positions)

    def micro_batch(index: tf.Tensor) -> Result:
        places = tf.minimum(index * size + tf.range(size), total - 1)
        own = nest.map_structure(partial(tf.gather, indices=places, axis=1), batches)
        return function(own, tf.gather(positions, places))

    def join_examples(parts: tf.Tensor) -> tf.Tensor:
        by_batch = tf.transpose(parts, [1, 0, *range(2, parts.shape.rank)])
        return tf.reshape(by_batch, [parts.shape[1], count * size, *parts.shape[3:]])[:, :total]

    traced = TracedOnce(micro_batch).trace(tf.constant(0))
    signature = nest.map_structure(tf.TensorSpec.from_tensor, traced.structured_outputs)
    parts = tf.map_fn(traced, tf.range(count), parallel_iterations=1, fn_output_signature=signature)
    joined: Result = nest.map_structure(join_examples, parts)
    return joined


def split_like(structure: Any, vector: tf.Tensor) -> Any:
    """Undoes `join(nest.flatten(structure))`."""
    shapes = [tensor.shape for tensor in nest.flatten(structure)]
    parts = tf.split(vector, [math.prod(shape) for shape in shapes])
    return nest.pack_sequence_as(structure, [*map(tf.reshape, parts, shapes)])


def _loop(count: int, body: Callable[[tf.Tensor, Any], Any], carry: Any) -> Any:
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, carry: (index + 1, body(index, carry)),
        (0, carry),
        parallel_iterations=1,
        maximum_iterations=count,
    )[1]
