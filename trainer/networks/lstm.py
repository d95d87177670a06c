"""An LSTM language model: its Keras layers, and the same function as it is trained.

Keras's loop sums the recurrent weights' gradient at every token, and cannot be vectorised over
examples. `logits` takes that gradient in one product after the loop, and also takes weights that
are stacked, one copy for each example, whose gradients are then the examples' own.
"""

from collections.abc import Callable

import keras
import tensorflow as tf
from keras.layers import LSTM, Dense

from gradrail._spec.language_model import Lstm

from .layers import Kit

Pair = tuple[tf.Tensor, tf.Tensor]


def lstm(config: Lstm, tokens: int, kit: Kit) -> keras.Model:
    inputs = keras.Input((None,), dtype="int32", name="tokens")
    x = kit.embedding(tokens, config.embedding, 1.0)(inputs)
    for _ in range(config.depth):
        start = keras.initializers.GlorotUniform(kit.seed())
        x = kit.layer(LSTM, config.width, recurrent_initializer=start, return_sequences=True)(x)
    return keras.Model(inputs, kit.layer(Dense, tokens)(x), name="model")


def logits(weights: list[tf.Tensor], tokens: tf.Tensor, dtype: str) -> tf.Tensor:
    """`dtype` is that of the products. The cells are float32."""
    embedding, *layers, kernel, bias = weights
    x = tf.gather(embedding, tokens, batch_dims=embedding.shape.rank - 2)
    x = tf.transpose(x, [1, 0, 2])  # time comes first from here on
    for first in range(0, len(layers), 3):
        inward, recurrent, shift = layers[first : first + 3]
        x = _recur(_project(x, inward, dtype) + shift, tf.cast(recurrent, dtype))
    return tf.transpose(_project(x, kernel, dtype) + bias, [1, 0, 2])


def _project(x: tf.Tensor, kernel: tf.Tensor, dtype: str) -> tf.Tensor:
    equation = "tbi,bio->tbo" if kernel.shape.rank == 3 else "tbi,io->tbo"
    return tf.cast(tf.einsum(equation, tf.cast(x, dtype), tf.cast(kernel, dtype)), tf.float32)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _recur(drives: tf.Tensor, stack: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Pair]]:
    """The hidden states, given what the inputs add to the gates at each token."""
    kernel = stack[0] if stack.shape.rank == 3 else stack
    no_gates = tf.zeros_like(drives[0])
    nothing = no_gates[:, : kernel.shape[0]]

    def times(x: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(x, matrix.dtype) @ matrix, tf.float32)

    def forward(before: tuple[tf.Tensor, ...], drive: tf.Tensor) -> tuple[tf.Tensor, ...]:
        hidden, cell, _ = before
        admit, keep, new, show = tf.split(drive + times(hidden, kernel), 4, axis=1)
        gates = [tf.sigmoid(admit), tf.sigmoid(keep), tf.tanh(new), tf.sigmoid(show)]
        cell = gates[1] * cell + gates[0] * gates[2]
        return gates[3] * tf.tanh(cell), cell, tf.concat(gates, axis=1)

    hiddens, cells, all_gates = tf.scan(forward, drives, (nothing, nothing, no_gates))

    def gradient(d_hiddens: tf.Tensor) -> Pair:
        transposed = tf.transpose(kernel)

        def backward(after: Pair, now: tuple[tf.Tensor, ...]) -> Pair:
            d_hidden, cell, cell_before, gates = now
            admit, keep, new, show = tf.split(gates, 4, axis=1)
            d_hidden, squashed = d_hidden + times(after[0], transposed), tf.tanh(cell)
            d_cell = after[1] + d_hidden * show * (1 - squashed * squashed)
            d_drive = [
                d_cell * new * admit * (1 - admit),
                d_cell * cell_before * keep * (1 - keep),
                d_cell * admit * (1 - new * new),
                d_hidden * squashed * show * (1 - show),
            ]
            return tf.concat(d_drive, axis=1), d_cell * keep

        cells_before, before = (tf.concat([[nothing], x[:-1]], 0) for x in (cells, hiddens))
        given = d_hiddens, cells, cells_before, all_gates
        d_drives, _ = tf.scan(backward, given, (no_gates, nothing), reverse=True)
        equation = "tbi,tbo->bio" if stack.shape.rank == 3 else "tbi,tbo->io"
        return d_drives, tf.einsum(equation, *(tf.cast(x, stack.dtype) for x in (before, d_drives)))

    return hiddens, gradient
