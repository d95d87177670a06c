"""Networks that give a logit for each class, or a value for each target."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from keras.layers import Conv2D, Dense, Dropout, Flatten, MaxPooling2D, Rescaling, Softmax

from gradrail._spec.classifier import Cnn, Perceptron
from gradrail._spec.regression import RegressionPerceptron

from ..core.keras_internals import logits_behind
from ..core.state import Tensor
from ..data.encoding import Encoding
from .layers import LayerFactory, halvings


class DeterministicMaxPooling2D(MaxPooling2D):  # type: ignore[misc]
    """Pools over 2 x 2 pixels at a stride of 1, with the usual values and gradient.

    Under op determinism, XLA refuses to compile the gradient of TensorFlow's own max pooling.
    """

    def call(self, inputs: Tensor) -> Tensor:
        x = inputs
        if self.padding == "same":
            x = ops.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=-math.inf)
        x = ops.maximum(x[:, :, :-1], x[:, :, 1:])
        return ops.maximum(x[:, :-1], x[:, 1:])


def predictor(
    config: Perceptron | Cnn, data: Encoding, make: LayerFactory, *, deterministic: bool = False
) -> keras.Model:
    x = inputs = keras.Input(tuple(data.shape))
    activation = config.activation
    if isinstance(config, Cnn):
        # Most of each image's mean is removed, or a background of -1 would dominate the gradient.
        x = 2 * (x - 0.9 * ops.mean(x, axis=(1, 2), keepdims=True))
        for level in range(config.depth or halvings(data, down_to=8)):
            sizes = (config.width * 2**level, 4 if level else 6, 2)
            # Padding would add half as much work again, so only small images get it.
            padding = "valid" if min(x.shape[1:3]) >= 12 else "same"
            x = make.layer(
                Conv2D, *sizes, padding, activation=activation, name=f"conv_{level + 1}"
            )(x)
            padding = "valid" if level and min(x.shape[1:3]) > 4 else "same"
            pooling = DeterministicMaxPooling2D if deterministic else MaxPooling2D
            x = pooling(2, 1, padding, dtype=make.dtype)(x)
    x = Flatten(dtype=make.dtype)(x)
    widths = [2 * config.width] if isinstance(config, Cnn) else [config.width] * config.depth
    for number, width in enumerate(widths, start=1):
        x = make.layer(Dense, width, activation=activation, name=f"hidden_{number}")(x)
        if isinstance(config, RegressionPerceptron) and config.dropout:
            x = Dropout(config.dropout, dtype=make.dtype, name=f"dropout_{number}")(x)
    outputs = make.layer(Dense, len(data.targets or data.classes), name="output")(x)
    return keras.Model(inputs, outputs, name="regressor" if data.targets else "classifier")


def in_own_units(
    network: keras.Model, data: Encoding, *, ends_in_softmax: bool = False
) -> keras.Model:
    """Wraps a network so that it takes the data's own units, and gives probabilities or values."""
    scale, offset = map(np.array, data.scale_and_offset)
    scale = np.where(scale == 0, 1, scale)
    inputs = keras.Input(tuple(data.shape), name="examples")
    outputs = network(Rescaling((1 / scale).tolist(), (-offset / scale).tolist())(inputs))
    if data.targets:
        is_plain = getattr(outputs, "shape", ())[1:] == (len(data.targets),)
        outputs = outputs if is_plain else as_rows(outputs)
        outputs = Rescaling(*(it.tolist() for it in data.target_scale_and_offset))(outputs)
    elif not ends_in_softmax:
        outputs = Softmax()(outputs)
    return keras.Model(inputs, outputs, name="model")


def as_rows(outputs: Any) -> Tensor:
    """Joins a regression's outputs as float32 [examples, targets]."""
    rows = [ops.reshape(it, (-1, math.prod(it.shape[1:]))) for it in tree.flatten(outputs)]
    return ops.cast(ops.concatenate(rows, axis=1) if rows[1:] else rows[0], "float32")


def as_logits(outputs: Tensor) -> Tensor:
    """A network may end in a softmax, as many written for `fit` do."""
    logits = logits_behind(outputs)
    return ops.cast(outputs if logits is None else logits, "float32")
