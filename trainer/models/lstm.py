"""An LSTM language model: its Keras layers, which are exported, and the same function to train.

Keras's loop adds to the recurrent kernel's gradient at every token, and cannot be vectorised over
examples. `logits` computes that gradient in one matrix multiplication after the loop. It also takes
a copy of the weights for each example, whose gradients are then the examples' own, for DP-SGD.
"""

from collections.abc import Callable

import keras
from keras import ops
from keras.layers import LSTM, Dense

from gradrail._spec.language_model import Lstm

from ..core.state import Arrays, Tensor
from .layers import LayerFactory

_Tensors = tuple[Tensor, ...]


def lstm(config: Lstm, vocabulary_size: int, make: LayerFactory) -> keras.Model:
    inputs = keras.Input((None,), dtype="int32", name="tokens")
    x = make.embedding(vocabulary_size, config.embedding, 1.0, name="embedding")(inputs)
    for name in _layer_names(config):
        first = keras.initializers.GlorotUniform(make.next_seed())
        x = make.layer(
            LSTM, config.width, recurrent_initializer=first, return_sequences=True, name=name
        )(x)
        x = make.dropout(x, config.dropout)
    return keras.Model(inputs, make.layer(Dense, vocabulary_size, name="output")(x), name="model")


def logits(
    config: Lstm, params: Arrays, tokens: Tensor, dtype: str, dropout: float = 0.0
) -> Tensor:
    """Computes what `lstm` does. Matrices are multiplied in `dtype`, and the cells are float32."""
    x = ops.transpose(_embed(params["embedding/embeddings"], tokens), (1, 0, 2))  # time is first
    for cell in (f"{name}/lstm_cell" for name in _layer_names(config)):
        gate_inputs = _project(x, params[f"{cell}/kernel"], dtype) + params[f"{cell}/bias"]
        x = _recurrence(gate_inputs, ops.cast(params[f"{cell}/recurrent_kernel"], dtype))
        if dropout:  # each example has its own random numbers, along the first axis
            x = ops.swapaxes(keras.random.dropout(ops.swapaxes(x, 0, 1), dropout), 0, 1)
    x = _project(x, params["output/kernel"], dtype) + params["output/bias"]
    return ops.transpose(x, (1, 0, 2))


def _layer_names(config: Lstm) -> list[str]:
    return [f"lstm_{number}" for number in range(1, config.depth + 1)]


def _embed(table: Tensor, tokens: Tensor) -> Tensor:
    if len(table.shape) == 3:  # each example looks in its own copy
        copies, rows, width = table.shape
        table, tokens = ops.reshape(table, (-1, width)), tokens + rows * ops.arange(copies)[:, None]
    return ops.take(table, tokens, axis=0)


def _project(x: Tensor, kernel: Tensor, dtype: str) -> Tensor:
    equation = "tbi,bio->tbo" if len(kernel.shape) == 3 else "tbi,io->tbo"
    return ops.cast(ops.einsum(equation, ops.cast(x, dtype), ops.cast(kernel, dtype)), "float32")


def _multiply(x: Tensor, matrix: Tensor) -> Tensor:
    return ops.cast(ops.cast(x, matrix.dtype) @ matrix, "float32")


@ops.custom_gradient  # type: ignore[untyped-decorator]
def _recurrence(gate_inputs: Tensor, kernels: Tensor) -> tuple[Tensor, Callable[..., _Tensors]]:
    """Returns the hidden states, given what the layer's inputs add to the gates at each token.

    `kernels` is the recurrent kernel, or equal copies of it. `d_x` is the loss's gradient by `x`.
    """
    is_per_example = len(kernels.shape) == 3
    kernel = kernels[0] if is_per_example else kernels
    zero_gates = ops.zeros_like(gate_inputs[0])
    zero_state = zero_gates[:, : kernel.shape[0]]

    def forward(previous: _Tensors, gate_input: Tensor) -> tuple[_Tensors, _Tensors]:
        hidden, cell, _ = previous
        i, f, c, o = ops.split(gate_input + _multiply(hidden, kernel), 4, axis=1)
        gates = [ops.sigmoid(i), ops.sigmoid(f), ops.tanh(c), ops.sigmoid(o)]
        input_gate, forget_gate, cell_gate, output_gate = gates
        cell = forget_gate * cell + input_gate * cell_gate
        state = output_gate * ops.tanh(cell), cell, ops.concatenate(gates, axis=1)
        return state, state

    _, (hiddens, cells, gates) = ops.scan(
        forward, (zero_state, zero_state, zero_gates), gate_inputs
    )

    def gradient(d_hiddens: Tensor) -> _Tensors:
        transposed = ops.transpose(kernel)

        def backward(following: _Tensors, now: _Tensors) -> tuple[_Tensors, _Tensors]:
            (d_next_gates, d_cell), (d_hidden, cell, previous_cell, gates) = following, now
            input_gate, forget_gate, cell_gate, output_gate = ops.split(gates, 4, axis=1)
            d_hidden, tanh_cell = d_hidden + _multiply(d_next_gates, transposed), ops.tanh(cell)
            d_cell = d_cell + d_hidden * output_gate * (1 - tanh_cell * tanh_cell)
            d_gates = [
                d_cell * cell_gate * input_gate * (1 - input_gate),
                d_cell * previous_cell * forget_gate * (1 - forget_gate),
                d_cell * input_gate * (1 - cell_gate * cell_gate),
                d_hidden * tanh_cell * output_gate * (1 - output_gate),
            ]
            state = ops.concatenate(d_gates, axis=1), d_cell * forget_gate
            return state, state

        previous_cells, previous_hiddens = (
            ops.concatenate([zero_state[None], states[:-1]]) for states in (cells, hiddens)
        )
        by_token = d_hiddens, cells, previous_cells, gates
        _, (d_gate_inputs, _) = ops.scan(backward, (zero_gates, zero_state), by_token, reverse=True)
        factors = (ops.cast(x, kernels.dtype) for x in (previous_hiddens, d_gate_inputs))
        return d_gate_inputs, ops.einsum(
            "tbi,tbo->bio" if is_per_example else "tbi,tbo->io", *factors
        )

    return hiddens, gradient
