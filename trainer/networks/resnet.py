"""Pre-activation residual networks, as Gulrajani et al. 2017 have them for CIFAR-10.

Their generator's batch normalisation is left out, so that replicas share a batch's work.
"""

from typing import Any

import keras
from keras.layers import AveragePooling2D, Conv2D, GlobalAveragePooling2D, ReLU, UpSampling2D

from gradrail._spec.networks import Resnet

from ..data.encoding import Encoding
from .layers import Kit, MaskedLeakyReLU, halvings, inputs_of, network


def generator(config: Resnet, data: Encoding, kit: Kit) -> keras.Model:
    inputs, depth = inputs_of([config.latent], data), _depth(config, data)
    x = kit.first_image(inputs, data, depth, units=config.width)
    for _ in range(depth):
        x = UpSampling2D(dtype=kit.dtype)(x)
        x = x + _branch(ReLU(dtype=kit.dtype)(x), ReLU, config, kit)
    last = kit.layer(Conv2D, data.shape[2], 3, padding="same", activation="tanh")
    return network("generator", inputs, kit.cropped(last(ReLU(dtype=kit.dtype)(x)), data))


def critic(config: Resnet, data: Encoding, kit: Kit) -> keras.Model:
    def halved(x: Any) -> Any:
        return AveragePooling2D(2, padding="same", dtype=kit.dtype)(x)

    def activated(x: Any) -> Any:
        return MaskedLeakyReLU(dtype=kit.dtype)(x)

    x, *_ = inputs = inputs_of(data.shape, data)
    shortcut = kit.layer(Conv2D, config.width, 1)(halved(x))
    x = shortcut + halved(_branch(x, MaskedLeakyReLU, config, kit))
    for halves in [True] * (_depth(config, data) - 2) + [False, False]:
        x = x + _branch(activated(x), MaskedLeakyReLU, config, kit)
        x = halved(x) if halves else x
    features = GlobalAveragePooling2D(dtype=kit.dtype)(activated(x))
    return network("critic", inputs, kit.score(features, inputs))


def _branch(x: Any, activation: type[keras.layers.Layer], config: Resnet, kit: Kit) -> Any:
    x = activation(dtype=kit.dtype)(kit.layer(Conv2D, config.width, 3, padding="same")(x))
    return kit.layer(Conv2D, config.width, 3, padding="same")(x)


def _depth(config: Resnet, data: Encoding) -> int:
    return config.depth or halvings(data, down_to=4)
