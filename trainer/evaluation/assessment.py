"""How a model compares with its task's trivial model. The loop makes a verdict of this."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..data.encoding import Array

# A difference counts once it is this many standard errors, which chance gives once in 740 times.
SIGNIFICANT = 3.0
# The shares of the trivial model's loss that a model must save to have learnt anything, and to have
# learnt more than a little.
_LEAST_GAIN, _SMALL_GAIN = 0.01, 0.05
Learning = Literal["learnt", "partly", "behind", "unclear", "nothing", "worse"]


class Estimate(NamedTuple):
    mean: float
    error: float
    """The standard error."""

    @classmethod
    def of(cls, values: Array | Sequence[float]) -> "Estimate":
        spread = np.std(values, ddof=1, dtype=np.float64) if len(values) > 1 else math.inf
        return cls(float(np.mean(values, dtype=np.float64)), float(spread / len(values) ** 0.5))

    @property
    def at_least(self) -> float:
        return self.mean - SIGNIFICANT * self.error

    @property
    def at_most(self) -> float:
        return self.mean + SIGNIFICANT * self.error

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.mean - other.mean, math.hypot(self.error, other.error))


class Flaw(NamedTuple):
    sentence: str
    """What is wrong, and what to do about it."""
    ruins: bool = False
    is_weakness: bool = False
    """True if the model has learnt too little. After a divergence, that makes it a wreck."""


class Assessment(NamedTuple):
    learning: Learning
    """`learnt`: it beats the trivial model. `partly`: it does in its choices and not in its loss.
    `behind`: it does not, but it is near. `unclear`: too few examples were held out to tell.
    `worse`: training has harmed a pretrained model, which is its own trivial model."""
    comparison: str
    """The scores beside the trivial model's, as a clause with no full stop."""
    headline: str
    """The metric by which two evaluations of one job are compared."""
    gain: Estimate
    """How much better that metric is than it would be with nothing learnt."""
    trivial: dict[str, float]
    """The trivial model's scores, by the names of the job's own."""
    flaws: Sequence[Flaw] = ()


def by_loss_saved(
    trivial: Array, losses: Array, scale: float | None = None
) -> tuple[Learning, list[Flaw]]:
    """Compares the losses example by example, as shares of `scale` or of the trivial model's."""
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        saved = Estimate.of((trivial - losses) / (scale or trivial.mean(dtype=float)))
    if saved.at_least > 0 and saved.mean > _LEAST_GAIN:
        slight = Flaw(
            "That is only a little better. The data may say little about the target; if it "
            "should, train for more steps or try another learning rate.",
            is_weakness=True,
        )
        return "learnt", [slight] * (saved.mean < _SMALL_GAIN)
    could_be_good = saved.mean > 0 and saved.at_most > 0.5
    return "unclear" if could_be_good else "nothing", []
