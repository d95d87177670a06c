"""How a network is updated: optimizer, learning-rate schedule and gradient clipping."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, TypeAdapter

from .base import NUMERIC, Decay, NonNegative, Positive, Section, StepNumber, choice, variant_of


class Schedule(Section):
    """How the learning rate changes over the job."""

    tag: ClassVar[str] = "name"
    name: Literal["constant", "linear", "cosine"] = "constant"
    """The shape of the decay from the end of the warm-up to the last step."""
    warmup_steps: StepNumber = 0
    """Steps over which the learning rate first rises linearly to its full value."""
    final_fraction: Annotated[float, Field(ge=0, le=1), NUMERIC] = 0.0
    """The fraction of the full learning rate at which the decay ends."""


class _Optimizer(Section):
    tag: ClassVar[str] = "name"
    name: str
    learning_rate: Positive = 1e-3
    """The full learning rate. Tunable."""
    schedule: Annotated[Schedule, variant_of("name", "constant")] = Schedule()
    """Warm-up and decay."""


class _AdamFamily(_Optimizer):
    beta1: Decay = 0.5
    """Decay of the mean gradient."""
    beta2: Decay = 0.9
    """Decay of the mean squared gradient."""
    epsilon: Positive = 1e-7
    """Added to the denominator."""


class Adam(_AdamFamily):
    """Adam (Kingma and Ba 2015)."""

    name: Literal["adam"] = "adam"


class AdamW(_AdamFamily):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    name: Literal["adamw"] = "adamw"
    weight_decay: NonNegative = 0.004
    """Each update shrinks every weight by this times the learning rate."""


class RMSprop(_Optimizer):
    """RMSprop (Tieleman and Hinton 2012)."""

    name: Literal["rmsprop"] = "rmsprop"
    learning_rate: Positive = 5e-4
    """The full learning rate. Tunable."""
    rho: Decay = 0.9
    """Decay of the mean squared gradient."""
    momentum: Decay = 0.0
    """Decay of the velocity; 0 for none."""
    epsilon: Positive = 1e-14
    """Added under the square root. Keras's 1e-7 would swamp a weight-clipped critic's gradients."""


class SGD(_Optimizer):
    """Stochastic gradient descent."""

    name: Literal["sgd"] = "sgd"
    learning_rate: Positive = 1e-2
    """The full learning rate. Tunable."""
    momentum: Decay = 0.0
    """Decay of the velocity; 0 for none."""
    nesterov: bool = False
    """Whether to use Nesterov momentum."""


class _Clipping(Section):
    tag: ClassVar[str] = "method"
    method: str


class NoClipping(_Clipping):
    """Gradients are used as they are. Non-finite updates are still skipped."""

    method: Literal["none"] = "none"


class GlobalNorm(_Clipping):
    """Scales the whole gradient down to a norm, keeping its direction."""

    method: Literal["global_norm"] = "global_norm"
    threshold: Positive = 100.0
    """The largest norm let through. Tunable."""


class TensorNorm(_Clipping):
    """Scales each tensor's gradient down to a norm."""

    method: Literal["tensor_norm"] = "tensor_norm"
    threshold: Positive = 100.0
    """The largest norm let through for one tensor. Tunable."""


class Value(_Clipping):
    """Clamps each element of the gradient."""

    method: Literal["value"] = "value"
    threshold: Positive = 10.0
    """The largest magnitude let through. Tunable."""


class Percentile(_Clipping):
    """Global-norm clipping at a percentile of the recent norms, so it needs no scale."""

    method: Literal["percentile"] = "percentile"
    percentile: Annotated[float, Field(gt=0, le=100), NUMERIC] = 95.0
    """About 100 minus this percent of updates are clipped."""
    window: Annotated[int, Field(ge=1, le=10_000), NUMERIC] = 100
    """How many of the network's latest updates count as recent."""
    threshold: Positive | None = None
    """A ceiling on the norm, whatever the percentile says. Tunable."""


class ZScore(_Clipping):
    """ZClip (Kumar et al. 2025): global-norm clipping of the norms whose z-score is high. The
    higher it is, the nearer to the running mean the norm is brought."""

    method: Literal["zscore"] = "zscore"
    z: Annotated[float, Field(gt=0, le=1000), NUMERIC] = 2.5
    """A norm that is more standard deviations than this above the mean is clipped."""
    decay: Decay = 0.97
    """Decay of the norms' running mean and variance."""
    warmup_updates: Annotated[int, Field(ge=2, le=10_000), NUMERIC] = 25
    """How many updates are only measured, to give the first mean and variance."""
    threshold: Positive | None = None
    """A ceiling on the norm, which also holds during the warm-up. Tunable."""


class Adaptive(_Clipping):
    """Adaptive gradient clipping: limits each output unit's gradient by the size of its weights."""

    method: Literal["adaptive"] = "adaptive"
    threshold: Positive = 1.0
    """The largest ratio of a unit's gradient norm to its weight norm. Tunable."""


def _with_implied_method(value: Any) -> Any:
    """A `percentile` alone changes that of the default method."""
    has_percentile = isinstance(value, dict) and "percentile" in value
    return {"method": "percentile", **value} if has_percentile else value


Optimizer = Annotated[
    Adam | AdamW | RMSprop | SGD, Field(discriminator="name"), variant_of("name", "adam")
]
Clipping = Annotated[
    NoClipping | GlobalNorm | TensorNorm | Value | Percentile | ZScore | Adaptive,
    Field(discriminator="method"),
    variant_of("method", "global_norm"),
    BeforeValidator(_with_implied_method),  # the last of these runs first
]
_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "optimizer": TypeAdapter(Optimizer),
    "clipping": TypeAdapter(Clipping),
}


class Overrides(Section):
    """Settings for one network alone. What it leaves out follows the job's shared settings."""

    optimizer: dict[str, Any] = Field(default={})
    """Any fields of `optimizer`. With another `name`, only the rate and schedule are inherited."""
    clipping: dict[str, Any] = Field(default={})
    """Any fields of `clipping`. With another `method`, nothing is inherited."""


def overridden(field: str, shared: Section, own: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns one network's `optimizer` or `clipping`, and those of its fields not inherited."""
    inherited = shared.model_dump()
    if choice(own.get(shared.tag, inherited[shared.tag])) != inherited[shared.tag]:
        inherited = {
            key: inherited[key] for key in ("learning_rate", "schedule") if key in inherited
        }
    section = _ADAPTERS[field].validate_python({**inherited, **own})
    return section, section.model_dump(exclude=inherited.keys() - own.keys())
