"""The spec of a job that learns a table by predicting its columns from each other."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from .base import NUMERIC, Section, variant_of
from .job import JobSpec
from .recipes import tabular_recipe
from .wgan import FRECHET, TABLE_METRICS, Ema

# The early evaluations, in sixteenths of `eval.every`. A small table is learnt in a few hundred
# steps and learnt by heart soon after, so its best step would fall between the regular ones.
_EARLY_EVALUATIONS = (1, 2, 3, 4, 6, 8, 12, 24)


class AnyOrder(Section):
    """A fully connected network that predicts a row's hidden columns from the others."""

    tag: ClassVar[str] = "architecture"
    architecture: Literal["any_order"] = "any_order"
    width: Annotated[int, Field(ge=1, le=8192), NUMERIC] = 256
    """Units in each hidden layer."""
    depth: Annotated[int, Field(ge=1, le=32), NUMERIC] = 2
    """Hidden layers."""
    dropout: Annotated[float, Field(ge=0, lt=1), NUMERIC] = 0.1
    """The share of each hidden layer's units that is dropped in training."""


class TabularSpec(JobSpec):
    """A model of a table's rows, which draws their columns one after another, in any order."""

    networks: ClassVar[tuple[str, ...]] = ("model",)
    data_kinds: ClassVar[tuple[str, ...]] = ("table",)
    makes_rows: ClassVar[bool] = True

    task: Literal["tabular"]
    model: Annotated[AnyOrder, variant_of("architecture", "any_order")] = AnyOrder()
    """The network."""
    ema: Ema = Ema()
    """The running average of the network, which is the one sampled and exported."""

    def next_evaluation(self, step: int) -> int:
        early = (self.eval.every * sixteenths // 16 for sixteenths in _EARLY_EVALUATIONS)
        return min([super().next_evaluation(step), *(it for it in early if it > step)])

    def metric_names(self) -> list[str]:
        names = super().metric_names() + ["eval/loss"] * self.has_unseen_data
        if self.privacy and not self.eval.data:
            return names
        names += ["eval/precision", "eval/recall", "eval/diversity", "eval/mode_coverage"]
        return [*names, FRECHET["table"], *TABLE_METRICS, *["eval/copies"] * (not self.privacy)]

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return tabular_recipe(values) if isinstance(values, dict) else values
