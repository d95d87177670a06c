"""Strided convolutional generator and critic (Radford et al. 2016), with no normalisation."""

import keras
from keras.layers import Conv2D, Conv2DTranspose

from gradrail._spec.networks import Dcgan

from ..data.encoding import Encoding
from .layers import Kit, MaskedLeakyReLU, halvings, inputs_of, network

# A kernel that the stride divides covers every pixel equally, which avoids checkerboards.
_STRIDED = {"kernel_size": 4, "strides": 2, "padding": "same"}


def generator(config: Dcgan, data: Encoding, kit: Kit) -> keras.Model:
    *widths, widest = _widths(config, data)
    inputs = inputs_of([config.latent], data)
    x = kit.first_image(inputs, data, len(widths) + 1, units=widest, activation="relu")
    for channels in reversed(widths):
        x = kit.layer(Conv2DTranspose, channels, activation="relu", **_STRIDED)(x)
    x = kit.layer(Conv2DTranspose, data.shape[2], activation="tanh", **_STRIDED)(x)
    return network("generator", inputs, kit.cropped(x, data))


def critic(config: Dcgan, data: Encoding, kit: Kit) -> keras.Model:
    x, *_ = inputs = inputs_of(data.shape, data)
    for channels in _widths(config, data):
        x = MaskedLeakyReLU(dtype=kit.dtype)(kit.layer(Conv2D, channels, **_STRIDED)(x))
    return network("critic", inputs, kit.score(x, inputs))


def _widths(config: Dcgan, data: Encoding) -> list[int]:
    depth = config.depth or max(halvings(data, down_to=8), 2)
    return [config.width * 2**level for level in range(depth)]
