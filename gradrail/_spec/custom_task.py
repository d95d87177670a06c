"""The spec of a job whose model and loss are both the user's own."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import model_validator

from .base import variant_of
from .custom import CustomModel
from .job import JobSpec
from .recipes import custom_recipe


class CustomSpec(JobSpec):
    """Any Keras model, with any loss that gives a value for each example."""

    networks: ClassVar[tuple[str, ...]] = ("model",)
    takes_several_labels: ClassVar[bool] = True

    task: Literal["custom"]
    model: Annotated[CustomModel, variant_of("architecture", "custom")] = CustomModel()
    """The network."""

    def metric_names(self) -> list[str]:
        return super().metric_names() + ["eval/loss"] * self.has_unseen_data

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return custom_recipe(values) if isinstance(values, dict) else values
