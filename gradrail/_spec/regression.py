"""The spec of a job that learns to predict numbers."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from .base import NUMERIC, conflict, variant_of
from .classifier import Cnn, Perceptron, check_labelled
from .custom import CustomModel
from .job import JobSpec
from .recipes import regression_recipe

TARGET_METRIC = "eval/target/"


class RegressionPerceptron(Perceptron):
    """A fully connected network, for any data."""

    dropout: Annotated[float, Field(ge=0, lt=1), NUMERIC] = 0.0
    """The share of each hidden layer's units that is dropped in training."""


class RegressionSpec(JobSpec):
    """A model that predicts one or several numbers from images, rows or points."""

    networks: ClassVar[tuple[str, ...]] = ("model",)
    takes_several_labels: ClassVar[bool] = True

    task: Literal["regression"]
    model: Annotated[
        RegressionPerceptron | Cnn | CustomModel,
        Field(discriminator="architecture"),
        variant_of("architecture", "mlp"),
    ] = RegressionPerceptron()
    """The network."""
    loss: Literal["mse", "mae", "huber"] = "mse"
    """The squared error, the absolute error, or Huber's, which is squared up to an error of 1."""
    scale_labels: bool = True
    """Whether the network learns each target less its mean, over its standard deviation. Scores
    and predictions are in the label's own units either way."""

    def metric_names(self) -> list[str]:
        scores = ["eval/loss", "eval/rmse", "eval/mae", "eval/r2"]
        return super().metric_names() + scores * self.has_unseen_data

    def may_measure(self, name: str) -> bool:
        is_of_a_target = name.startswith(TARGET_METRIC) and self.has_unseen_data
        return is_of_a_target or super().may_measure(name)

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return regression_recipe(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _the_data_has_targets(self) -> Self:
        check_labelled(self, self.model)
        if self.data.builtin == "swiss_roll":
            raise conflict("data.builtin", "`swiss_roll` has no labels. Use `digits`.")
        return self
