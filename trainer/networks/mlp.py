"""Fully connected generator and critic."""

import math

import keras
from keras.layers import Dense, Flatten, Reshape

from gradrail._spec.wgan import Mlp

from ..data.dataset import Dataset
from .layers import Kit, MaskedLeakyReLU, stack


def generator(config: Mlp, data: Dataset, kit: Kit) -> keras.Model:
    layers = [kit.layer(Dense, config.width, activation="relu") for _ in range(config.depth)]
    activation = "tanh" if data.pixel_range else None
    layers.append(kit.layer(Dense, math.prod(data.shape), activation=activation))
    return stack("generator", [config.latent], [*layers, Reshape(data.shape, dtype=kit.dtype)])


def critic(config: Mlp, data: Dataset, kit: Kit) -> keras.Model:
    layers = [Flatten(dtype=kit.dtype)]
    for _ in range(config.depth):
        layers += [kit.layer(Dense, config.width), MaskedLeakyReLU(dtype=kit.dtype)]
    return stack("critic", data.shape, [*layers, *kit.score()])
