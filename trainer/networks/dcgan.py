"""Strided convolutional generator and critic (Radford et al. 2016), with no normalisation."""

import math

import keras
from keras.layers import Conv2D, Conv2DTranspose, Cropping2D, Dense, Reshape

from gradrail._spec.wgan import Dcgan

from ..data.dataset import Dataset
from .layers import Kit, MaskedLeakyReLU, stack

# A kernel that the stride divides covers every pixel equally, which avoids checkerboards.
_STRIDED = {"kernel_size": 4, "strides": 2, "padding": "same"}


def generator(config: Dcgan, data: Dataset, kit: Kit) -> keras.Model:
    height, width, channels = data.shape
    growth = 2**config.depth
    *widths, widest = _widths(config)
    seed_shape = (math.ceil(height / growth), math.ceil(width / growth), widest)
    excess = ((0, seed_shape[0] * growth - height), (0, seed_shape[1] * growth - width))
    layers = [
        kit.layer(Dense, math.prod(seed_shape), activation="relu"),
        Reshape(seed_shape, dtype=kit.dtype),
        *(kit.layer(Conv2DTranspose, n, activation="relu", **_STRIDED) for n in reversed(widths)),
        kit.layer(Conv2DTranspose, channels, activation="tanh", **_STRIDED),
        Cropping2D(excess, dtype=kit.dtype),
    ]
    return stack("generator", [config.latent], layers)


def critic(config: Dcgan, data: Dataset, kit: Kit) -> keras.Model:
    layers = []
    for channels in _widths(config):
        layers += [kit.layer(Conv2D, channels, **_STRIDED), MaskedLeakyReLU(dtype=kit.dtype)]
    return stack("critic", data.shape, [*layers, *kit.score()])


def _widths(config: Dcgan) -> list[int]:
    return [config.width * 2**level for level in range(config.depth)]
