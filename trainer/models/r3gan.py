"""The networks of R3GAN (Huang et al. 2024), which need no normalisation.

Each size of image has inverted bottlenecks with a grouped convolution, and sizes are joined by
bilinear resampling. Unlike the paper's, the generator ends in tanh, to keep its pixels in range.
"""

import math
from typing import Any

import keras
from keras.initializers import VarianceScaling
from keras.layers import AveragePooling2D, Conv2D, Dense, EinsumDense, UpSampling2D, ZeroPadding2D

from gradrail._spec.networks import R3gan

from ..data.encoding import Encoding
from .layers import LayerFactory, halvings, make_inputs, make_model

_EXPANSION, _GROUP_SIZE = 2, 16
_FULL_WIDTH_SIDE, _LEAST_WIDTH = 32, 16
# The factor of a kernel's variance that makes up for a leaky ReLU with a slope of 0.2.
_LEAKY_GAIN = 2 / (1 + 0.2**2)


def generator(config: R3gan, data: Encoding, make: LayerFactory) -> keras.Model:
    inputs, widths = make_inputs([config.latent], data), _widths(config, data)[::-1]
    sides = [math.ceil(side / 2 ** (len(widths) - 1)) for side in data.shape[:2]]
    gains = make.layer(Dense, widths[0], name="gains", **_kernel(make))(make.flat_inputs(inputs))
    # Each channel is a learnt picture, which the latent only scales.
    unit = keras.initializers.RandomNormal(stddev=1, seed=make.next_seed())
    shape = (*sides, widths[0])
    x = make.layer(EinsumDense, "bc,hwc->bhwc", shape, name="basis", kernel_initializer=unit)(gains)
    for stage, width in enumerate(widths, start=1):
        if stage > 1:
            x = UpSampling2D(dtype=make.dtype)(_with_width(x, width, stage, make))
            x = _blur(x, 1, make)
        x = _blocks(x, stage, config, len(widths), make)
    last = make.layer(Conv2D, data.shape[2], 1, activation="tanh", name="output", **_kernel(make))
    return make_model("generator", inputs, make.crop(last(x), data))


def critic(config: R3gan, data: Encoding, make: LayerFactory) -> keras.Model:
    inputs, widths = make_inputs(data.shape, data), _widths(config, data)
    x = make.layer(Conv2D, widths[0], 1, name="from_image", **_kernel(make))(inputs[0])
    for stage, width in enumerate(widths, start=1):
        x = _with_width(_blur(x, 2, make), width, stage, make) if stage > 1 else x
        x = _blocks(x, stage, config, len(widths), make)
    spread = math.prod(x.shape[1:3]) ** -0.5
    even = keras.initializers.RandomNormal(stddev=spread, seed=make.next_seed())
    basis = make.layer(
        EinsumDense, "bhwc,hwc->bc", widths[-1], name="basis", kernel_initializer=even
    )
    return make_model("critic", inputs, make.critic_head(basis(x), inputs))


def _widths(config: R3gan, data: Encoding) -> list[int]:
    """Returns the channels at each size of the image, from the largest."""
    depth, least = config.depth or halvings(data, down_to=4), min(config.width, _LEAST_WIDTH)
    sides = (max(data.shape[:2]) / 2**level for level in range(depth + 1))
    excess = (max(math.ceil(math.log2(side / _FULL_WIDTH_SIDE)), 0) for side in sides)
    return [max(config.width // 2**doublings, least) for doublings in excess]


def _blocks(x: Any, stage: int, config: R3gan, stages: int, make: LayerFactory) -> Any:
    """By Fixup (Zhang et al. 2019), each block starts as the identity, and with small kernels."""
    width, gain = x.shape[3], _LEAKY_GAIN * (stages * config.blocks) ** -0.5
    wide = _EXPANSION * width
    grouped = {"padding": "same", "groups": wide // math.gcd(wide, _GROUP_SIZE)}
    for block in range(1, config.blocks + 1):
        name = f"stage_{stage}_block_{block}"
        y = make.layer(Conv2D, wide, 1, name=f"{name}_expand", **_kernel(make, gain))(x)
        y = make.leaky_relu()(y)
        y = make.layer(Conv2D, wide, 3, name=f"{name}_mix", **grouped, **_kernel(make, gain))(y)
        y = make.leaky_relu()(y)
        x = x + make.layer(Conv2D, width, 1, name=f"{name}_reduce", kernel_initializer="zeros")(y)
    return x


def _with_width(x: Any, width: int, stage: int, make: LayerFactory) -> Any:
    if x.shape[3] == width:
        return x
    return make.layer(Conv2D, width, 1, name=f"stage_{stage}_width", **_kernel(make))(x)


def _blur(x: Any, stride: int, make: LayerFactory) -> Any:
    """Filters by [1, 2, 1] along each axis. XLA cannot differentiate Keras's bilinear resizing."""
    x = AveragePooling2D(2, 1, dtype=make.dtype)(ZeroPadding2D(1, dtype=make.dtype)(x))
    return AveragePooling2D(2, stride, dtype=make.dtype)(x)


def _kernel(make: LayerFactory, gain: float = 1.0) -> dict[str, Any]:
    return {"kernel_initializer": VarianceScaling(gain, "fan_in", "uniform", make.next_seed())}
