"""What the built-in networks share."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras.layers import (
    Concatenate,
    Cropping2D,
    Dense,
    Flatten,
    LeakyReLU,
    Reshape,
    SpectralNormalization,
)

from ..core.stateless import named_layers
from ..data.encoding import Encoding

_INITIALIZERS = {"glorot": keras.initializers.GlorotUniform, "he": keras.initializers.HeUniform}


def dtype_policy(precision: str) -> str:
    return "mixed_bfloat16" if precision == "bfloat16" else "float32"


class LayerFactory:
    """Makes layers in one precision. Their first weights follow from one seed, in order."""

    def __init__(self, seed: int, precision: str, init: str = "glorot") -> None:
        self._seeds, self._initializer = np.random.default_rng(seed), _INITIALIZERS[init]
        self.dtype = dtype_policy(precision)
        self.normalises_kernels = False

    def next_seed(self) -> int:
        return int(self._seeds.integers(2**31))

    def layer(self, kind: type[keras.layers.Layer], *arguments: Any, name: str, **more: Any) -> Any:
        """Returns a layer of a kind that has a kernel."""
        more = {"kernel_initializer": self._initializer(seed=self.next_seed()), **more}
        if not self.normalises_kernels:
            return kind(*arguments, dtype=self.dtype, name=name, **more)
        inner = kind(*arguments, dtype=self.dtype, name="layer", **more)
        return SpectralNormalization(inner, dtype=self.dtype, name=name)

    def seed_power_iteration(self, model: keras.Model) -> None:
        """Keras takes no seed for the vector with which spectral normalisation starts."""
        for layer in named_layers(model).values():
            if isinstance(layer, SpectralNormalization):
                layer.vector_u.assign(self._seeds.standard_normal(layer.vector_u.shape, np.float32))

    def embedding(self, count: int, width: int, stddev: float, *, name: str) -> Any:
        initializer = keras.initializers.RandomNormal(stddev=stddev, seed=self.next_seed())
        return keras.layers.Embedding(count, width, initializer, dtype=self.dtype, name=name)

    def dropout(self, x: Any, rate: float) -> Any:
        return keras.layers.Dropout(rate, dtype=self.dtype)(x) if rate else x

    def leaky_relu(self) -> Any:
        return LeakyReLU(0.2, dtype=self.dtype)

    def flat_inputs(self, inputs: list[Any]) -> Any:
        """Returns an example or a latent as a vector, followed by its class if it has one."""
        flat = Flatten(dtype=self.dtype)(inputs[0])
        return Concatenate(dtype=self.dtype)([flat, inputs[1]]) if inputs[1:] else flat

    def first_image(
        self, inputs: list[Any], data: Encoding, doublings: int, channels: int, **more: Any
    ) -> Any:
        """Projects a generator's inputs to the small image that it then doubles in size."""
        shape = [*(math.ceil(side / 2**doublings) for side in data.shape[:2]), channels]
        project = self.layer(Dense, math.prod(shape), name="projection", **more)
        return Reshape(shape, dtype=self.dtype)(project(self.flat_inputs(inputs)))

    def crop(self, images: Any, data: Encoding) -> Any:
        excess = [(0, images.shape[axis + 1] - data.shape[axis]) for axis in (0, 1)]
        return Cropping2D(excess, dtype=self.dtype)(images)

    def critic_head(self, features: Any, inputs: list[Any]) -> Any:
        """Returns the score. A class adds a projection of its own (Miyato and Koyama 2018).

        There is no bias: its gradient is rounding noise, which Adam would turn into full steps.
        """
        features = Flatten(dtype=self.dtype)(features)
        score = self.layer(Dense, 1, use_bias=False, name="score")(features)
        if not inputs[1:]:
            return score
        embed = self.layer(Dense, features.shape[1], use_bias=False, name="class_embedding")
        return score + keras.ops.sum(features * embed(inputs[1]), axis=1, keepdims=True)


def make_inputs(shape: Sequence[int], data: Encoding) -> list[Any]:
    """Returns a network's input and, for a conditional job, a second for the one-hot class."""
    shapes = [shape, [len(data.classes)]] if data.classes else [shape]
    return [keras.Input(tuple(shape)) for shape in shapes]


def make_model(name: str, inputs: list[Any], outputs: Any) -> keras.Model:
    return keras.Model(inputs if inputs[1:] else inputs[0], outputs, name=name)


def halvings(data: Encoding, down_to: int) -> int:
    """Returns how often an image must be halved for its longer side to reach `down_to`."""
    return max(math.ceil(math.log2(max(data.shape[:2]) / down_to)), 1)


def disable_cudnn(model: keras.Model) -> None:
    """Keeps Keras's LSTM and GRU from using cuDNN on a GPU, because XLA cannot compile that.

    The setting is not saved, so an exported model is free to use cuDNN wherever it is loaded.
    """
    for layer in named_layers(model).values():
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
