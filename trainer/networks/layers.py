"""What the built-in networks share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Concatenate, Conv2D, Cropping2D, Dense, Flatten, Reshape

from ..data.encoding import Encoding

_INITIALIZERS = {"glorot": keras.initializers.GlorotUniform, "he": keras.initializers.HeUniform}


def policy(precision: str) -> str:
    return "mixed_bfloat16" if precision == "bfloat16" else "float32"


class Kit:
    """Makes layers in one precision, each with first weights that follow from one seed."""

    def __init__(
        self, seed: int, precision: str, init: str = "glorot", *, by_example: bool = False
    ) -> None:
        self._seeds, self._initializer = np.random.default_rng(seed), _INITIALIZERS[init]
        self.dtype, self.by_example = policy(precision), by_example
        """Whether each example's gradient will be wanted by itself."""

    def seed(self) -> int:
        return int(self._seeds.integers(2**31))

    def layer(self, kind: type[keras.layers.Layer], *arguments: Any, **options: Any) -> Any:
        """A layer that has a kernel."""
        kind = PatchConv2D if self.by_example and kind is Conv2D else kind
        initializer = self._initializer(seed=self.seed())
        return kind(*arguments, kernel_initializer=initializer, dtype=self.dtype, **options)

    def embedding(self, count: int, width: int, spread: float) -> Any:
        initializer = keras.initializers.RandomNormal(stddev=spread, seed=self.seed())
        return keras.layers.Embedding(count, width, initializer, dtype=self.dtype)

    def joined(self, inputs: list[Any]) -> Any:
        """An example or a latent as a vector, followed by its class if it has one."""
        flat = Flatten(dtype=self.dtype)(inputs[0])
        return Concatenate(dtype=self.dtype)([flat, inputs[1]]) if inputs[1:] else flat

    def first_image(self, inputs: list[Any], data: Encoding, doublings: int, **dense: Any) -> Any:
        """The small image that a generator grows, with `dense["units"]` channels."""
        shape = [*(math.ceil(side / 2**doublings) for side in data.shape[:2]), dense["units"]]
        flat = self.layer(Dense, **{**dense, "units": math.prod(shape)})(self.joined(inputs))
        return Reshape(shape, dtype=self.dtype)(flat)

    def cropped(self, images: Any, data: Encoding) -> Any:
        excess = [(0, images.shape[axis + 1] - data.shape[axis]) for axis in (0, 1)]
        return Cropping2D(excess, dtype=self.dtype)(images)

    def score(self, features: Any, inputs: list[Any]) -> Any:
        """A critic's last layers. A class adds its own direction (Miyato and Koyama 2018).

        There is no bias: its gradient is rounding noise, which Adam would turn into full steps.
        """
        features = Flatten(dtype=self.dtype)(features)
        score = self.layer(Dense, 1, use_bias=False)(features)
        if not inputs[1:]:
            return score
        direction = self.layer(Dense, features.shape[1], use_bias=False)(inputs[1])
        return score + keras.ops.sum(features * direction, axis=1, keepdims=True)


class MaskedLeakyReLU(keras.layers.Layer):  # type: ignore[misc]
    """A leaky ReLU whose slopes are constants to the tape.

    Its values and derivatives are the usual ones, but differentiating the gradient penalty no
    longer sends a gradient of zeros back through the whole forward pass.
    """

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        one, leak = tf.constant(1, inputs.dtype), tf.constant(0.2, inputs.dtype)
        return inputs * tf.where(inputs > 0, one, leak)


class PatchConv2D(Conv2D):  # type: ignore[misc]
    """The same convolution as a product of patches and kernel.

    `tf.vectorized_map` takes the usual one's kernel gradient in a loop over the examples.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        x, sides = inputs, self.compute_output_shape(inputs.shape)[1:3]
        reaches = [(n - 1) * stride + 1 for n, stride in zip(sides, self.strides, strict=True)]
        lacks = [max(reaches[a] + kernel.shape[a] - 1 - x.shape[a + 1], 0) for a in (0, 1)]
        x = tf.pad(x, [(0, 0), *((lack // 2, lack - lack // 2) for lack in lacks), (0, 0)])
        (high, wide), (down, across) = reaches, self.strides
        x = tf.stack([x[:, n : n + high : down] for n in range(kernel.shape[0])], axis=3)
        x = tf.stack([x[:, :, n : n + wide : across] for n in range(kernel.shape[1])], axis=4)
        matrix = tf.reshape(kernel, [-1, self.filters])
        return tf.reshape(tf.reshape(x, [-1, matrix.shape[0]]) @ matrix, [-1, *sides, self.filters])


def inputs_of(shape: Sequence[int], data: Encoding) -> list[Any]:
    """A network's input and, for a conditional job, a second one for the class, one-hot."""
    shapes = [shape, [len(data.classes)]] if data.classes else [shape]
    return [keras.Input(tuple(shape)) for shape in shapes]


def network(name: str, inputs: list[Any], outputs: Any) -> keras.Model:
    return keras.Model(inputs if inputs[1:] else inputs[0], outputs, name=name)


def halvings(data: Encoding, down_to: int) -> int:
    return max(math.ceil(math.log2(max(data.shape[:2]) / down_to)), 1)


def all_layers(layer: keras.layers.Layer) -> Iterator[keras.layers.Layer]:
    """Also those inside other layers, which `Model.layers` leaves out."""
    yield from layer._flatten_layers()
