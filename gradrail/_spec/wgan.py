"""The spec of a Wasserstein GAN job."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from .base import NUMERIC, Decay, NonNegative, Positive, Section, conflict, variant_of
from .job import JobSpec
from .networks import Dcgan, Mlp, Model, Resnet
from .optimization import Overrides
from .recipes import wgan_recipe

# The Fréchet distance is named for the space that it is measured in.
FRECHET = {
    "images": "eval/frechet_pixels",
    "points": "eval/frechet_points",
    "table": "eval/frechet_columns",
}
TABLE_METRICS = ("eval/detection", "eval/column_distance")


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
    """The running average of the network that makes samples, which is the one exported."""

    decay: Decay = 0.99
    """The share of the old average kept at each step; 0 exports the network itself."""


class WganSpec(JobSpec):
    """A Wasserstein GAN."""

    networks: ClassVar[tuple[str, ...]] = ("critic", "generator")
    makes_rows: ClassVar[bool] = True

    task: Literal["wgan"]
    model: Model = Mlp()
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

    @property
    def data_updates_per_step(self) -> int:
        return self.critic_steps

    def metric_names(self) -> list[str]:
        names = super().metric_names()
        penalised = isinstance(self.lipschitz, GradientPenalty)
        names += ["critic/weights_at_limit"] * (not penalised)
        if not self.privacy:
            names += ["wasserstein", "critic/real", "critic/fake"]
            names += ["penalty", "critic/input_grad_norm"] * penalised
            names += ["eval/critic_overfit"] * self.has_unseen_data
        elif not self.eval.data:
            return names
        names += ["eval/precision", "eval/recall", "eval/diversity", "eval/mode_coverage"]
        names += [name for kind, name in FRECHET.items() if self.data.kind in (None, kind)]
        names += ["eval/critic_gap"] * self.has_unseen_data
        if self.data.kind in (None, "table"):
            names += [*TABLE_METRICS, *["eval/copies"] * (not self.privacy)]
        return names

    def weight_shapes(self) -> Mapping[str, Any]:
        return {**super().weight_shapes(), "data.conditional": self.data.conditional}

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return wgan_recipe(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _convolutions_fit_the_data(self) -> Self:
        if isinstance(self.model, Dcgan | Resnet) and self.data.kind not in (None, "images"):
            raise conflict(
                "model.architecture",
                f"`{self.model.architecture}` needs images, but {self.data.what}. Use `mlp`.",
            )
        size = self.data.size or ([8, 8] if self.data.builtin else None)
        if size and (problem := too_deep(self.model, *size)):
            raise conflict("model.depth", problem)
        return self


def too_deep(model: Model, height: int, width: int) -> str | None:
    """Returns a message if images of this size cannot be halved `model.depth` times, else None."""
    most = max((max(height, width) - 1).bit_length(), 1)
    if isinstance(model, Dcgan | Resnet) and (model.depth or 0) > most:
        return (
            f"{height} x {width} images cannot be halved {model.depth} times. Use at most {most}."
        )
    return None
