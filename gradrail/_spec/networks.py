"""The architectures that a WGAN's `model` can name."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from .base import NUMERIC, Section, variant_of
from .custom import OwnNetworks

Channels = Annotated[int, Field(ge=1, le=1024), NUMERIC]
Halvings = Annotated[int, Field(ge=1, le=8), NUMERIC]


class _Networks(Section):
    tag: ClassVar[str] = "architecture"
    architecture: str
    latent: Annotated[int, Field(ge=1, le=4096), NUMERIC] = 32
    """Size of the generator's random input."""


class _BuiltIn(_Networks):
    init: Literal["glorot", "he"] = "glorot"
    """The kernels' initialiser: Glorot uniform or He uniform."""


class Mlp(_BuiltIn):
    """Fully connected networks, for any data."""

    architecture: Literal["mlp"] = "mlp"
    width: Annotated[int, Field(ge=1, le=8192), NUMERIC] = 128
    """Units in each hidden layer."""
    depth: Annotated[int, Field(ge=1, le=32), NUMERIC] = 3
    """Hidden layers in each network."""


class Dcgan(_BuiltIn):
    """Strided convolutional networks without batch normalisation, for images."""

    architecture: Literal["dcgan"] = "dcgan"
    width: Channels = 32
    """Channels of the layer next to the image. They double at each halving of the image."""
    depth: Halvings | None = None
    """How many times the image is halved. Left out: down to `smallest_side`, and at least twice."""
    smallest_side: Annotated[int, Field(ge=1, le=64), NUMERIC] = 8
    """With 4, the critic's last layer sees more of the image at once."""


class Resnet(_BuiltIn):
    """Residual networks without batch normalisation, for images. Slow on a CPU."""

    architecture: Literal["resnet"] = "resnet"
    width: Channels = 32
    """Channels of every block."""
    depth: Halvings | None = None
    """How many times the generator doubles its image. Left out: up from 4 pixels."""


class R3gan(_Networks):
    """The residual networks of Huang et al. 2024, for images. Slow on a CPU."""

    architecture: Literal["r3gan"] = "r3gan"
    width: Channels = 64
    """Channels up to a side of 32 pixels. They halve at each larger size, down to 16."""
    depth: Halvings | None = None
    """How many times the generator doubles its image. Left out: up from 4 pixels."""
    blocks: Annotated[int, Field(ge=1, le=8), NUMERIC] = 2
    """Residual blocks at each size."""


class Custom(OwnNetworks, _Networks):
    """The Keras models that your module's functions `generator` and `critic` return."""


Model = Annotated[
    Mlp | Dcgan | Resnet | R3gan | Custom,
    Field(discriminator="architecture"),
    variant_of("architecture", "mlp"),
]
