"""What the built-in networks share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class Kit:
    """Makes layers in one precision, each with first weights that follow from one seed."""

    def __init__(self, seed: int, precision: str) -> None:
        self._seeds = np.random.default_rng(seed)
        self.dtype = "mixed_bfloat16" if precision == "bfloat16" else "float32"

    def layer(self, kind: type[keras.layers.Layer], *arguments: Any, **options: Any) -> Any:
        """A layer that has a kernel."""
        initializer = keras.initializers.GlorotUniform(seed=int(self._seeds.integers(2**31)))
        return kind(*arguments, kernel_initializer=initializer, dtype=self.dtype, **options)

    def score(self) -> list[Any]:
        """A critic's last layers.

        There is no bias: its gradient is rounding noise, which Adam would turn into full steps.
        """
        flatten = keras.layers.Flatten(dtype=self.dtype)
        return [flatten, self.layer(keras.layers.Dense, 1, use_bias=False)]


class MaskedLeakyReLU(keras.layers.Layer):  # type: ignore[misc]
    """A leaky ReLU whose slopes are constants to the tape.

    Its values and derivatives are the usual ones, but differentiating the gradient penalty no
    longer sends a gradient of zeros back through the whole forward pass.
    """

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        one, leak = tf.constant(1, inputs.dtype), tf.constant(0.2, inputs.dtype)
        return inputs * tf.where(inputs > 0, one, leak)


def stack(name: str, input_shape: Sequence[int], layers: Sequence[Any]) -> keras.Model:
    return keras.Sequential([keras.Input(tuple(input_shape)), *layers], name=name)
