"""Custom networks for images: `gradrail run custom.yaml --plugin normalised.py`.

The file's name, without `.py`, is the name that specs use.
"""

import math

import keras
from keras import layers


def generator(latent: int, shape: tuple[int, ...], width: int = 128) -> keras.Model:
    """From latents to images whose values lie between -1 and 1."""
    return keras.Sequential(
        [
            keras.Input((latent,)),
            layers.Dense(width, use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Dense(width, activation="relu"),
            layers.Dense(math.prod(shape), activation="tanh"),
            layers.Reshape(shape),
        ]
    )


def critic(shape: tuple[int, ...], width: int = 128) -> keras.Model:
    """From images to one score each. Under the penalty it may not have batch normalisation."""
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Flatten(),
            layers.Dense(width),
            layers.LayerNormalization(),
            layers.LeakyReLU(0.2),
            layers.Dense(width),
            layers.LeakyReLU(0.2),
            layers.Dense(1, use_bias=False),
        ]
    )
