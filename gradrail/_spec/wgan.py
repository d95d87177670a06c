"""The spec of a Wasserstein GAN job."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from .base import NUMERIC, Decay, NonNegative, Positive, Section, conflict, variant_of
from .job import JobSpec
from .optimization import Overrides
from .recipes import with_recipe

Width = Annotated[int, Field(ge=1, le=8192), NUMERIC]
Latent = Annotated[int, Field(ge=1, le=4096), NUMERIC]


class Mlp(Section):
    """Fully connected networks, for any data."""

    tag: ClassVar[str] = "architecture"
    architecture: Literal["mlp"] = "mlp"
    width: Width = 128
    """Units in each hidden layer."""
    depth: Annotated[int, Field(ge=1, le=32), NUMERIC] = 3
    """Hidden layers in each network."""
    latent: Latent = 32
    """Size of the generator's random input."""


class Dcgan(Section):
    """Strided convolutional networks without batch normalisation, for images."""

    tag: ClassVar[str] = "architecture"
    architecture: Literal["dcgan"] = "dcgan"
    width: Annotated[int, Field(ge=1, le=1024), NUMERIC] = 32
    """Channels of the layer next to the image. They double at each halving of the image."""
    depth: Annotated[int, Field(ge=1, le=8), NUMERIC] = 2
    """How many times the image is halved."""
    latent: Latent = 32
    """Size of the generator's random input."""


class GradientPenalty(Section):
    """Pulls the norm of the critic's input gradient towards 1 (Gulrajani et al. 2017)."""

    tag: ClassVar[str] = "method"
    method: Literal["gradient_penalty"] = "gradient_penalty"
    weight: NonNegative = 10.0
    """The penalty's weight in the critic's loss. Tunable."""


class WeightClipping(Section):
    """Clamps every critic parameter after each update (Arjovsky et al. 2017)."""

    tag: ClassVar[str] = "method"
    method: Literal["weight_clipping"] = "weight_clipping"
    limit: Positive = 0.01
    """The largest magnitude of a parameter. Tunable."""


class Ema(Section):
    """The running average of the generator, which is the one sampled and exported."""

    decay: Decay = 0.99
    """The share of the old average kept at each step; 0 exports the generator itself."""


class WganSpec(JobSpec):
    """A Wasserstein GAN."""

    networks: ClassVar[tuple[str, ...]] = ("critic", "generator")

    task: Literal["wgan"]
    """What kind of model to train."""
    model: Annotated[
        Mlp | Dcgan, Field(discriminator="architecture"), variant_of("architecture", "mlp")
    ] = Mlp()
    """The generator and the critic."""
    lipschitz: Annotated[
        GradientPenalty | WeightClipping,
        Field(discriminator="method"),
        variant_of("method", "gradient_penalty"),
    ] = GradientPenalty()
    """How the critic is kept smooth."""
    critic_steps: Annotated[int, Field(ge=1, le=100), NUMERIC] = 5
    """Critic updates before each generator update, each on a fresh batch."""
    ema: Ema = Ema()
    """The running average of the generator."""
    critic: Overrides = Overrides()
    """`optimizer` and `clipping` for the critic alone."""
    generator: Overrides = Overrides()
    """`optimizer` and `clipping` for the generator alone."""

    def metric_names(self) -> list[str]:
        own = ["wasserstein", "critic/real", "critic/fake"]
        if isinstance(self.lipschitz, GradientPenalty):
            return [*super().metric_names(), *own, "penalty", "critic/input_grad_norm"]
        return [*super().metric_names(), *own, "critic/weights_at_limit"]

    def weight_shapes(self) -> Mapping[str, Any]:
        return {
            **{f"model.{field}": value for field, value in self.model},
            "data": "8 x 8 images" if self.data.builtin == "digits" else "points in the plane",
        }

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return with_recipe(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _convolutions_fit_the_data(self) -> Self:
        if not isinstance(self.model, Dcgan):
            return self
        if self.data.builtin != "digits":
            raise conflict(
                "model.architecture",
                f"`dcgan` needs images, but `{self.data.builtin}` is points in the plane. "
                "Use `mlp`.",
            )
        if self.model.depth > 3:
            raise conflict(
                "model.depth",
                f"8 x 8 images cannot be halved {self.model.depth} times. Use at most 3.",
            )
        return self
