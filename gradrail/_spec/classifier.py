"""The spec of a job that learns to tell classes apart."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from .base import NUMERIC, Name, Positive, Section, conflict, variant_of
from .columns import MAX_CLASSES
from .custom import CustomModel
from .job import JobSpec
from .recipes import classifier_recipe


class _Network(Section):
    tag: ClassVar[str] = "architecture"
    architecture: str
    activation: Literal["relu", "tanh"] = "relu"
    """The activation function of the hidden layers."""


class Perceptron(_Network):
    """A fully connected network, for any data."""

    architecture: Literal["mlp"] = "mlp"
    width: Annotated[int, Field(ge=1, le=8192), NUMERIC] = 128
    """Units in each hidden layer."""
    depth: Annotated[int, Field(ge=0, le=32), NUMERIC] = 2
    """Hidden layers. With 0 it is logistic regression."""


class Cnn(_Network):
    """Convolutions that each halve the image, with max pooling, and one hidden layer."""

    architecture: Literal["cnn"] = "cnn"
    width: Annotated[int, Field(ge=1, le=1024), NUMERIC] = 32
    """Channels of the first convolution. They double at each further one."""
    depth: Annotated[int, Field(ge=1, le=8), NUMERIC] | None = None
    """Convolutions. Left out: enough to come down to 8 pixels."""


def check_labelled(spec: JobSpec, model: Section) -> None:
    """Raises if the data has no label to predict, or does not suit the network."""
    if spec.data.kind == "table" and not spec.data.label:
        raise conflict("data.label", "is required for a table. Name the column to predict.")
    if isinstance(model, Cnn) and spec.data.kind not in (None, "images"):
        remedy = f"but {spec.data.what}. Use `mlp`."
        raise conflict("model.architecture", f"`cnn` needs images, {remedy}")


def _explain_class_weight(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        remedy = "Write `balanced`, or classes with numbers above 0, as in {fraud: 20}."
        raise conflict("", f"{value!r:.60} is not valid. {remedy}") from None


class ClassifierSpec(JobSpec):
    """A classifier of images, rows or points."""

    networks: ClassVar[tuple[str, ...]] = ("model",)

    task: Literal["classifier"]
    model: Annotated[
        Perceptron | Cnn | CustomModel,
        Field(discriminator="architecture"),
        variant_of("architecture", "mlp"),
    ] = Perceptron()
    """The network."""
    class_weight: Annotated[
        Literal["balanced"] | Annotated[dict[Name, Positive], Field(max_length=MAX_CLASSES)] | None,
        WrapValidator(_explain_class_weight),
    ] = None
    """How much each class counts in the loss. `balanced` makes all count equally, however rare.
    In a mapping from classes to numbers, those left out count 1."""

    @property
    def is_labelled(self) -> bool:
        return True

    def metric_names(self) -> list[str]:
        names = [*super().metric_names(), *([] if self.privacy else ["accuracy"])]
        scores = ["eval/loss", "eval/accuracy", "eval/balanced_accuracy", "eval/auc"]
        return names + scores * self.has_unseen_data

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return classifier_recipe(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _the_data_has_classes(self) -> Self:
        check_labelled(self, self.model)
        if self.data.builtin == "swiss_roll":
            raise conflict("data.builtin", "`swiss_roll` has no classes. Use `digits`.")
        return self
