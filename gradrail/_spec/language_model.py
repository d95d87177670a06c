"""The spec of a job that learns to predict the next token of a text."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from .base import NUMERIC, Section, conflict, variant_of
from .custom import CustomModel
from .job import JobSpec
from .recipes import language_model_recipe

Width = Annotated[int, Field(ge=1, le=8192), NUMERIC]
Depth = Annotated[int, Field(ge=1, le=64), NUMERIC]


class _Network(Section):
    tag: ClassVar[str] = "architecture"
    architecture: str
    sequence_length: Annotated[int, Field(ge=1, le=8192), NUMERIC] = 64
    """The context length: the most tokens from which the next is predicted."""


class Lstm(_Network):
    """An embedding, LSTM layers and a linear output."""

    architecture: Literal["lstm"] = "lstm"
    width: Width = 256
    """Units in each layer."""
    depth: Depth = 1
    """LSTM layers."""
    embedding: Width = 64
    """Size of a token's embedding."""


class Transformer(_Network):
    """A decoder-only transformer, with learnt positions and normalisation before each branch."""

    architecture: Literal["transformer"] = "transformer"
    width: Width = 96
    """Size of a token's vector. The hidden layer of a block has four times as many units."""
    depth: Depth = 2
    """Transformer blocks."""
    heads: Annotated[int, Field(ge=1, le=256), NUMERIC] = 4
    """Attention heads, which share `width` equally."""

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            remedy = "Make `width` a multiple of `heads`."
            raise conflict("heads", f"{self.heads} cannot share a width of {self.width}. {remedy}")
        return self


class CustomLanguageModel(CustomModel, _Network):
    """The Keras model that your module's function `model` returns."""


class LanguageModelSpec(JobSpec):
    """A model that predicts the next character or byte of a text."""

    networks: ClassVar[tuple[str, ...]] = ("model",)
    data_kinds: ClassVar[tuple[str, ...]] = ("text",)

    task: Literal["language_model"]
    model: Annotated[
        Lstm | Transformer | CustomLanguageModel,
        Field(discriminator="architecture"),
        variant_of("architecture", "lstm"),
    ] = Lstm()
    """The network."""

    def metric_names(self) -> list[str]:
        names = [*super().metric_names(), *([] if self.privacy else ["accuracy"])]
        return names + ["eval/loss", "eval/perplexity", "eval/accuracy"] * self.has_unseen_data

    def weight_shapes(self) -> Mapping[str, Any]:
        return {**super().weight_shapes(), "data.tokens": self.data.tokens}

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return language_model_recipe(values) if isinstance(values, dict) else values
