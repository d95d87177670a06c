"""The base class and the field types that the sections of a job spec share."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

MAX_STEPS = 1_000_000_000
NO_CONTROL_CHARACTERS = r"^[^\x00-\x1f\x7f-\x9f]*$"
IDENTIFIER = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"
IDENTIFIER_RULE = "letters, digits, `.`, `_` and `-`, starting with a letter or digit"


def _refuse_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise PydanticCustomError("float_type", "Input should be a number")
    return value


def as_text(value: Any) -> Any:
    """Converts a number or path to text, as YAML reads a column named 2024 as a number."""
    return str(value) if type(value) in (int, float) or isinstance(value, Path) else value


# Put after the bounds in an `Annotated`, so that the bounds reach the JSON Schema.
NUMERIC = BeforeValidator(_refuse_booleans)

# The trainer computes in float32, so every number must be one that float32 can hold.
Positive = Annotated[float, Field(gt=0, le=1e30), NUMERIC]
NonNegative = Annotated[float, Field(ge=0, le=1e30), NUMERIC]
Decay = Annotated[float, Field(ge=0, le=0.9999999), NUMERIC]
StepCount = Annotated[int, Field(ge=1, le=MAX_STEPS), NUMERIC]
StepNumber = Annotated[int, Field(ge=0, le=MAX_STEPS), NUMERIC]
Identifier = Annotated[str, Field(max_length=100, pattern=IDENTIFIER)]
Label = Annotated[str, Field(min_length=1, max_length=200, pattern=NO_CONTROL_CHARACTERS)]
Name = Annotated[Label, BeforeValidator(as_text)]


def conflict(field: str, message: str) -> PydanticCustomError:
    """Returns the error for an invalid combination of values.

    `field` is the one to blame, as a path relative to the model that raises the error.
    """
    return PydanticCustomError("conflict", "{message}", {"field": field, "message": message})


def suggest(given: object, known: Iterable[str]) -> str:
    """Returns a hint for an unknown name: the closest of `known`, or else the list of them."""
    names = {name.lower(): name for name in known}
    if close := get_close_matches(str(given)[:100].lower(), names, n=1, cutoff=0.65):
        return f"Did you mean `{names[close[0]]}`?"
    return f"Use one of: {shorten(', '.join(names.values()), 1000, placeholder=' ...')}."


def choices(annotation: Any) -> list[Any]:
    """Returns the values of a `Literal` annotation, which may be optional."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for inner in get_args(annotation) for value in choices(inner)]


def choice(value: Any) -> Any:
    """Normalises a choice's spelling: `RMSprop` to `rmsprop`, `Global-Norm` to `global_norm`."""
    return value.lower().replace("-", "_") if isinstance(value, str) else value


class Section(BaseModel):
    """A mapping in a spec: unknown fields are refused, and numbers are finite."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True
    )

    # In a section that has variants, the field that picks one.
    tag: ClassVar[str] = ""

    @model_validator(mode="before")
    @classmethod
    def _normalise_choices(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        named = {name for name, field in cls.model_fields.items() if choices(field.annotation)}
        return {key: choice(value) if key in named else value for key, value in values.items()}


def variant_of(tag: str, default: str) -> BeforeValidator:
    """Lets a section leave out its tag, or be written as the tag alone (`optimizer: sgd`)."""

    def complete(value: Any) -> Any:
        if isinstance(value, str):
            value = {tag: value}
        if isinstance(value, dict):
            return {**value, tag: choice(value.get(tag, default))}
        return value

    return BeforeValidator(complete)
