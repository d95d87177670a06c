"""Strided convolutional generator and critic (Radford et al. 2016), with no normalisation."""

from typing import Any

import keras
from keras.layers import Conv2D, Conv2DTranspose

from gradrail._spec.networks import Dcgan

from ..data.encoding import Encoding
from .layers import LayerFactory, halvings, make_inputs, make_model

# A kernel that the stride divides covers every pixel equally, which avoids checkerboards.
STRIDED: dict[str, Any] = {"kernel_size": 4, "strides": 2, "padding": "same"}


def generator(config: Dcgan, data: Encoding, make: LayerFactory) -> keras.Model:
    *widths, widest = _widths(config, data)
    inputs = make_inputs([config.latent], data)
    x = make.first_image(inputs, data, len(widths) + 1, widest, activation="relu")
    for number, channels in enumerate(reversed(widths), start=1):
        name = f"conv_{number}"
        x = make.layer(Conv2DTranspose, channels, activation="relu", name=name, **STRIDED)(x)
    x = make.layer(Conv2DTranspose, data.shape[2], activation="tanh", name="output", **STRIDED)(x)
    return make_model("generator", inputs, make.crop(x, data))


def critic(config: Dcgan, data: Encoding, make: LayerFactory) -> keras.Model:
    x, *_ = inputs = make_inputs(data.shape, data)
    for number, channels in enumerate(_widths(config, data), start=1):
        x = make.leaky_relu()(make.layer(Conv2D, channels, name=f"conv_{number}", **STRIDED)(x))
    return make_model("critic", inputs, make.critic_head(x, inputs))


def _widths(config: Dcgan, data: Encoding) -> list[int]:
    depth = config.depth or max(halvings(data, down_to=config.smallest_side), 2)
    return [config.width * 2**level for level in range(depth)]
