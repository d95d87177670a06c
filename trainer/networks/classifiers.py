"""Networks that give a logit for each class."""

import keras
from keras.layers import Conv2D, Dense, Flatten, MaxPooling2D

from gradrail._spec.classifier import Cnn, Perceptron

from ..data.encoding import Encoding
from .layers import Kit, halvings


def classifier(config: Perceptron | Cnn, data: Encoding, kit: Kit) -> keras.Model:
    x = inputs = keras.Input(tuple(data.shape))
    if isinstance(config, Cnn):
        # A background of -1 would take most of each clipped gradient. Some brightness is kept.
        x = 2 * (x - 0.9 * keras.ops.mean(x, axis=(1, 2), keepdims=True))
        for level in range(config.depth or halvings(data, down_to=8)):
            shape = (config.width * 2**level, 4 if level else 6, 2)
            # Padding would add half as much work again, so only small images get it.
            padding = "valid" if min(x.shape[1:3]) >= 12 else "same"
            x = kit.layer(Conv2D, *shape, padding, activation=config.activation)(x)
            padding = "valid" if level and min(x.shape[1:3]) > 4 else "same"
            x = MaxPooling2D(2, 1, padding, dtype=kit.dtype)(x)
    x = Flatten(dtype=kit.dtype)(x)
    for width in [2 * config.width] if isinstance(config, Cnn) else [config.width] * config.depth:
        x = kit.layer(Dense, width, activation=config.activation)(x)
    return keras.Model(inputs, kit.layer(Dense, len(data.classes))(x), name="classifier")
