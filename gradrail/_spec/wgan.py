"""The spec of a GAN job."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from .base import NUMERIC, Decay, NonNegative, Positive, Section, choice, conflict, variant_of
from .job import Evaluation, JobSpec
from .networks import Dcgan, Mlp, Model, R3gan, Resnet
from .optimization import Overrides
from .pretrained import ModelSource, PretrainedUse, Revision
from .recipes import wgan_recipe
from .uploads import FEATURES_FILE

# The Fréchet distance is named for the space that it is measured in.
FRECHET = {
    "images": "eval/frechet_pixels",
    "points": "eval/frechet_points",
    "table": "eval/frechet_columns",
}
TABLE_METRICS = ("eval/detection", "eval/column_distance")
FEATURE_METRICS = (
    *("eval/fd_dinov2", "eval/kd_dinov2", "eval/kd_dinov2/low", "eval/kd_dinov2/high"),
    *("eval/precision_dinov2", "eval/recall_dinov2"),
)
STRENGTH = "augment/strength"


class Penalty(Section):
    tag: ClassVar[str] = "method"
    metrics: ClassVar[tuple[str, ...]]

    method: str
    weight: NonNegative
    every: Annotated[int, Field(ge=1, le=64), NUMERIC] = 1
    """To save time, the penalty is applied in only one of this many critic updates, with as many
    times the weight."""


class GradientPenalty(Penalty):
    """Pulls the norm of the critic's input gradient towards 1 (Gulrajani et al. 2017)."""

    metrics: ClassVar[tuple[str, ...]] = ("critic/input_grad_norm", "penalty")

    method: Literal["gradient_penalty"] = "gradient_penalty"
    weight: NonNegative = 10.0
    """The penalty's weight in the critic's loss. Tunable."""


class ZeroCentredPenalty(Penalty):
    """Pulls the critic's input gradient towards 0 at real and at fake examples (Mescheder et al.
    2018)."""

    metrics: ClassVar[tuple[str, ...]] = ("critic/r1", "critic/r2", "penalty")

    method: Literal["r1_r2"] = "r1_r2"
    weight: NonNegative = 0.1
    """The papers' gamma: the loss gains half of this times the two squared norms. Tunable."""


class SpectralNorm(Section):
    """Divides each of the critic's kernels by its largest singular value (Miyato et al. 2018)."""

    tag: ClassVar[str] = "method"
    method: Literal["spectral_norm"] = "spectral_norm"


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


class GanEvaluation(Evaluation):
    """When and on what the job is evaluated."""

    features: ModelSource | None = None
    """A DINOv2 model in whose features images are also scored, such as `facebook/dinov2-small` or
    `{path: FOLDER}`."""
    revision: Revision | None = None
    """Its branch, tag or commit on the hub. The job records the commit that it first reads."""
    feature_samples: Annotated[int, Field(ge=10, le=1_000_000), NUMERIC] | None = None
    """How many samples, and at most how many real images, it is given. Left out: `samples` if you
    give that, and else 500."""
    feature_size: Annotated[int, Field(ge=14, le=518, multiple_of=14), NUMERIC] = 224
    """The side to which it resizes images. Less is faster, and not comparable with papers."""
    only: bool = False
    """Evaluates the checkpoint in `init_from`, and trains nothing. `gradrail evaluate` sets it."""


class WganSpec(JobSpec):
    """A generative adversarial network."""

    networks: ClassVar[tuple[str, ...]] = ("critic", "generator")
    makes_rows: ClassVar[bool] = True

    task: Literal["wgan"]
    model: Model = Mlp()
    """The generator and the critic."""
    objective: Literal["wasserstein", "relativistic"] = "wasserstein"
    """The loss: the difference between the mean scores of real and fake examples, or the logistic
    loss of each pair's difference (Jolicoeur-Martineau 2019)."""
    augment: Literal["none", "diffaugment", "adaptive"] = "none"
    """Distorts the real and fake images that the critic sees, so that it overfits a small set less:
    always (Zhao et al. 2020), or as often as its overfitting calls for (Karras et al. 2020)."""
    lipschitz: Annotated[
        GradientPenalty | WeightClipping | ZeroCentredPenalty | SpectralNorm,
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
    eval: GanEvaluation = GanEvaluation()
    """When and on what the job is evaluated."""

    @property
    def pretrained(self) -> PretrainedUse | None:
        source = self.eval.features
        return PretrainedUse(FEATURES_FILE, source, self.eval.revision) if source else None

    @property
    def only_evaluates(self) -> bool:
        return self.eval.only

    @property
    def penalty(self) -> Penalty | None:
        return self.lipschitz if isinstance(self.lipschitz, Penalty) else None

    @property
    def data_updates_per_step(self) -> int:
        return self.critic_steps

    def metric_names(self) -> list[str]:
        names = super().metric_names()
        names += ["critic/weights_at_limit"] * isinstance(self.lipschitz, WeightClipping)
        if not self.privacy:
            names += ["wasserstein"] * (self.objective == "wasserstein")
            names += ["critic/real", "critic/fake", *(self.penalty.metrics if self.penalty else ())]
            names += ["critic/sign", STRENGTH] * (self.augment == "adaptive")
            names += ["eval/critic_overfit"] * self.has_unseen_data
            names += ["eval/copies"] * (self.data.kind != "points")
        elif not self.eval.data:
            return names
        names += ["eval/precision", "eval/recall", "eval/diversity", "eval/mode_coverage"]
        names += [name for kind, name in FRECHET.items() if self.data.kind in (None, kind)]
        names += ["eval/critic_gap"] * self.has_unseen_data
        names += TABLE_METRICS * (self.data.kind in (None, "table"))
        return [*names, *FEATURE_METRICS * bool(self.eval.features)]

    def weight_shapes(self) -> Mapping[str, Any]:
        is_wrapped = isinstance(self.lipschitz, SpectralNorm) and not self.custom
        return {
            **super().weight_shapes(),
            "data.conditional": self.data.conditional,
            "lipschitz": "`spectral_norm`" if is_wrapped else "another method than `spectral_norm`",
        }

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return wgan_recipe(values | ({"task": "wgan"} if is_gan(values.get("task")) else {}))

    @model_validator(mode="after")
    def _the_data_has_images_where_needed(self) -> Self:
        needs = {
            "model.architecture": (isinstance(self.model, Dcgan | Resnet | R3gan), "Use `mlp`."),
            "augment": (self.augment != "none", "Remove it."),
            "eval.features": (self.eval.features, "Remove it."),
        }
        for field, (is_used, remedy) in needs.items():
            if is_used and self.data.kind not in (None, "images"):
                name = f"`{self.model.architecture}` " * field.startswith("model")
                raise conflict(field, f"{name}needs images, but {self.data.what}. {remedy}")
        size = self.data.size or ([8, 8] if self.data.builtin else None)
        if size and (problem := too_deep(self.model, *size)):
            raise conflict("model.depth", problem)
        return self

    @model_validator(mode="after")
    def _the_methods_go_together(self) -> Self:
        if isinstance(self.model, R3gan) and isinstance(self.lipschitz, SpectralNorm):
            why = "`r3gan` has kernels that start at 0, which cannot be normalised"
            raise conflict("lipschitz", f"cannot be `spectral_norm`: {why}. Use `r1_r2`.")
        if self.guard.skip_spikes and self.penalty and self.penalty.every > 1:
            why = "an update with the penalty could be skipped as a spike. Set it to 1"
            raise conflict("lipschitz.every", f"must be 1 with `guard.skip_spikes`, since {why}.")
        return self

    @model_validator(mode="after")
    def _only_the_critics_gradient_sees_private_data(self) -> Self:
        if not self.privacy:
            return self
        if self.objective == "relativistic":
            why = "its generator's loss takes real examples. Use `wasserstein`"
            raise conflict("objective", f"cannot be `relativistic` with `privacy`, since {why}.")
        if self.augment == "adaptive":
            why = "its strength follows the scores of real examples. Use `diffaugment`"
            raise conflict("augment", f"cannot be `adaptive` with `privacy`, since {why}.")
        if self.penalty and self.penalty.every > 1:
            why = "each example's clipping would undo the larger weight"
            raise conflict("lipschitz.every", f"must be 1 with `privacy`, since {why}.")
        if self.eval.only:
            why = "Give the job `eval.features` when you submit it, or score its samples elsewhere"
            raise conflict("eval.only", f"is not for a private job. {why}.")
        if self.eval.features and not self.eval.data:
            raise conflict("eval.features", "needs a public `eval.data` in a private job.")
        return self

    @model_validator(mode="after")
    def _there_is_a_checkpoint_to_evaluate(self) -> Self:
        if self.eval.only and not (self.init_from and self.steps == self.resources.hosts == 1):
            remedy = "Use `gradrail evaluate JOB`, or set it to false to train."
            raise conflict("eval.only", f"needs `init_from`, one step and one host. {remedy}")
        return self


def is_gan(task: Any) -> bool:
    return choice(task) in ("wgan", "gan")


def too_deep(model: Model, height: int, width: int) -> str | None:
    """Returns a message if images of this size cannot be halved `model.depth` times, else None."""
    most = max((max(height, width) - 1).bit_length(), 1)
    if isinstance(model, Dcgan | Resnet | R3gan) and (model.depth or 0) > most:
        return (
            f"{height} x {width} images cannot be halved {model.depth} times. Use at most {most}."
        )
    return None
