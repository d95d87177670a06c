"""The types that every part of the API shares."""

import json
import math
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from ..errors import FieldProblem

JobState = Literal["queued", "running", "paused", "cancelling", "succeeded", "failed", "cancelled"]
Role = Literal["read", "write", "admin", "worker"]
FINISHED: frozenset[JobState] = frozenset({"succeeded", "failed", "cancelled"})


def _serialise_number(number: float) -> float | str:
    return number if math.isfinite(number) else json.dumps(number)


def _serialise_step(step: dict[str, float]) -> dict[str, float | str]:
    if math.isfinite(sum(step.values())):  # the usual case, and faster than checking each value
        return step  # type: ignore[return-value]
    return {name: _serialise_number(value) for name, value in step.items()}


# Non-finite numbers are sent as "NaN", "Infinity" and "-Infinity". pydantic's own setting would not
# work: inside a union the outermost type's setting applies, and FastAPI's turns them into null.
_NUMBER = {"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]}
Number = Annotated[float, PlainSerializer(_serialise_number, Any, "json"), WithJsonSchema(_NUMBER)]
# One step's metrics by name, with its number under "step".
Step = Annotated[
    dict[str, bool | int | float],
    PlainSerializer(_serialise_step, Any, "json"),
    WithJsonSchema(
        {"type": "object", "additionalProperties": {"anyOf": [_NUMBER, {"type": "boolean"}]}}
    ),
]
Item = TypeVar("Item")


class Resource(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class FileInfo(Resource):
    """A stored file."""

    size: int = Field(ge=0)
    sha256: str


class Page(Resource, Generic[Item]):
    """Part of a list."""

    items: list[Item]
    next: str | None
    """Pass as `after` to get the next page. Null at the end, unless more items can be appended."""


class Pending(Resource):
    """Work that has been accepted and is not done yet."""

    detail: str
    """What it is waiting for."""


class Validation(Resource):
    """The result of validating a spec."""

    spec: dict[str, Any] | None
    """The spec with its defaults filled in, if it is valid."""
    document: dict[str, Any] | None = None
    """The body as JSON, if it could be parsed."""
    detail: str | None
    """If it is not valid, what is wrong and what to do about it."""
    errors: list[FieldProblem]
    warnings: list[str] = Field(default=[])
    """Why a valid job will probably run out of memory or storage."""


class Problem(Resource):
    """An error, as an RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """What is wrong and what to do about it."""
    errors: list[FieldProblem] = Field(default=[])
    """For a 422, the problems field by field."""
