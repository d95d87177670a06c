"""The layers that pretrained models are made of.

Matrices are multiplied in the job's precision. Norms, softmaxes and residuals are float32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

from gradrail._spec.language_model import Lora

from ...core.state import Tensor
from ..layers import dtype_policy

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": ops.silu,
    "relu": ops.relu,
    "gelu": partial(ops.gelu, approximate=False),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), partial(ops.gelu, approximate=True)),
}
ADAPTER_WEIGHTS = ("lora_A", "lora_B")
_HIDDEN = -1e30


class Options(NamedTuple):
    precision: str = "float32"
    is_frozen: bool = True
    lora: Lora | None = None


class Module(keras.layers.Layer):  # type: ignore[misc]
    """A layer that makes its weights at once, and casts its own inputs."""

    def __init__(self, options: Options, name: str) -> None:
        super().__init__(name=name, dtype=dtype_policy(options.precision), autocast=False)
        self._is_frozen, self.built = options.is_frozen, True

    def stored(self, name: str, *shape: int) -> keras.Variable:
        """Adds a weight of the model's own. A frozen matrix is kept in the job's precision."""
        dtype = self.compute_dtype if self._is_frozen and shape[1:] else "float32"
        return self._add(name, shape, dtype, trainable=not self._is_frozen)

    def cast(self, tensor: Tensor) -> Tensor:
        return ops.cast(tensor, self.compute_dtype)

    def _add(self, name: str, shape: Any, dtype: str, *, trainable: bool) -> keras.Variable:
        return self.add_weight(
            shape, "zeros", dtype, trainable=trainable, autocast=False, name=name
        )


class Linear(Module):
    def __init__(
        self, options: Options, name: str, inputs: int, outputs: int, *, has_bias: bool
    ) -> None:
        super().__init__(options, name)
        self.weight = self.stored("weight", inputs, outputs)
        self.bias = self.stored("bias", outputs) if has_bias else None
        lora = options.lora
        self._lora = lora if lora and name in (lora.targets or [name]) else None
        if self._lora:
            self.down = self._add("lora_A", (inputs, self._lora.rank), "float32", trainable=True)
            self.up = self._add("lora_B", (self._lora.rank, outputs), "float32", trainable=True)

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        x = self.cast(x)
        y = _multiply(x, self.cast(self.weight))
        y = y if self.bias is None else y + self.cast(self.bias)
        if not self._lora:
            return y
        if training and self._lora.dropout:
            x = keras.random.dropout(x, self._lora.dropout)
        narrow = _multiply(x, self.cast(self.down)) * self._lora.scale
        return y + _multiply(narrow, self.cast(self.up))


def _multiply(x: Tensor, matrix: Tensor) -> Tensor:
    """`matrix` may be a copy for each example, whose gradient is then that example's own."""
    if len(matrix.shape) == 3:
        return ops.matmul(x, matrix)
    flat = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), matrix)
    return ops.reshape(flat, (*x.shape[:-1], matrix.shape[1]))


class Embedding(Module):
    def __init__(self, options: Options, name: str, count: int, width: int) -> None:
        super().__init__(options, name)
        self.weight = self.stored("weight", count, width)

    def call(self, indices: Tensor) -> Tensor:
        return ops.cast(ops.take(self.weight.value, indices, axis=0), "float32")


class Norm(Module):
    """Layer normalisation or, if it is not centred, RMS normalisation."""

    def __init__(
        self, options: Options, name: str, width: int, epsilon: float, *, is_centred: bool
    ) -> None:
        super().__init__(options, name)
        self.weight, self._epsilon = self.stored("weight", width), epsilon
        self.bias = self.stored("bias", width) if is_centred else None

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        x = x if self.bias is None else x - ops.mean(x, axis=-1, keepdims=True)
        x *= ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + self._epsilon)
        x *= self.weight.value
        return x if self.bias is None else x + self.bias.value


def split_heads(x: Tensor, head_size: int) -> Tensor:
    """Returns [sequences, heads, tokens, head size]."""
    count, tokens, width = x.shape
    return ops.transpose(
        ops.reshape(x, (count, tokens, width // head_size, head_size)), (0, 2, 1, 3)
    )


def attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
    """Returns [sequences, tokens, all heads' features]. `visible` is [sequences, tokens, keys].

    The queries of a group that shares its keys are taken as one longer sequence.
    """
    (count, heads, tokens, size), (_, key_heads, known, _) = queries.shape, keys.shape
    grouped = ops.reshape(queries, (count, key_heads, heads // key_heads * tokens, size))
    scores = ops.cast(ops.matmul(grouped, ops.swapaxes(keys, 2, 3)), "float32") * size**-0.5
    if visible is not None:
        by_head = ops.reshape(scores, (count, heads, tokens, known))
        scores = ops.reshape(ops.where(visible[:, None], by_head, _HIDDEN), scores.shape)
    mixed = ops.matmul(ops.cast(ops.softmax(scores), values.dtype), values)
    by_token = ops.transpose(ops.reshape(mixed, queries.shape), (0, 2, 1, 3))
    return ops.reshape(by_token, (count, tokens, heads * size))
