"""A convolutional autoencoder with batch normalisation, for images whose sides divide by 4."""

import keras
from keras import layers, ops


def model(shape, width=16, latent=16):
    small = (shape[0] // 4, shape[1] // 4, 2 * width)
    return keras.Sequential(
        [
            keras.Input(shape),
            *normalised(layers.Conv2D(width, 3, 2, "same", use_bias=False, name="down_1")),
            *normalised(layers.Conv2D(2 * width, 3, 2, "same", use_bias=False, name="down_2")),
            layers.Flatten(),
            layers.Dense(latent, use_bias=False, name="code"),
            *normalised(layers.Dense(small[0] * small[1] * small[2], use_bias=False, name="grow")),
            layers.Reshape(small),
            *normalised(layers.Conv2DTranspose(width, 4, 2, "same", use_bias=False, name="up")),
            layers.Conv2DTranspose(shape[2], 4, 2, "same", activation="tanh", name="pixels"),
        ]
    )


def normalised(layer):
    norm = layers.BatchNormalization(momentum=0.9, name=f"{layer.name}_norm")
    return layer, norm, layers.ReLU()


def loss(model, inputs, labels):
    errors = model(inputs) - inputs
    return {
        "loss": ops.mean(ops.square(errors), axis=(1, 2, 3)),
        "absolute_error": ops.mean(ops.abs(errors), axis=(1, 2, 3)),
    }
