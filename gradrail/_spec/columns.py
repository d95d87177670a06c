"""What a spec can say about one column of a table."""

from collections import Counter
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from .base import NUMERIC, Label, Name, Section, conflict

MAX_CLASSES = 1000
FakeKind = Literal[
    "name",
    "first_name",
    "last_name",
    "email",
    "phone",
    "address",
    "city",
    "username",
    "company",
    "url",
    "ip",
    "text",
]


def _distinct(names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise conflict("", f"has {name!r:.60} {count} times. List it once.")
    return names


def _number_or_date(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        bound = validate(value.isoformat() if isinstance(value, date) else value)
        return bound if bound is None or not isinstance(bound, str) else _checked_date(bound)
    except (ValidationError, ValueError):
        remedy = "Write one such as 0.5 or 2020-12-31."
        raise conflict("", f"{value!r:.60} is not a number or a date. {remedy}") from None


def _checked_date(text: str) -> str:
    datetime.fromisoformat(text)
    return text


def _as_number(bound: float | str | None) -> float | None:
    if not isinstance(bound, str):
        return bound
    moment = datetime.fromisoformat(bound)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


Names = Annotated[list[Name], Field(max_length=MAX_CLASSES), AfterValidator(_distinct)]
Bound = Annotated[
    Annotated[float, NUMERIC] | str | None,
    Field(union_mode="left_to_right"),
    WrapValidator(_number_or_date),
]


class Column(Section):
    """How one column of a table is read. `NAME: TYPE` is short for `NAME: {type: TYPE}`."""

    type: Literal[
        "auto",
        "numeric",
        "integer",
        "date",
        "time",
        "duration",
        "categorical",
        "id",
        "fake",
        "ignore",
    ] = "auto"
    """An `id` or a `fake` is not learnt, and samples have made-up values in it. `ignore` leaves the
    column out."""
    kind: FakeKind | None = None
    """What a `fake` column is filled with."""
    format: Label | None = None
    """For dates, a `strptime` format such as `%d/%m/%Y`."""
    missing: Annotated[list[Name], Field(max_length=100)] = Field(default=[])
    """More values that stand for a missing one, such as -999."""
    min: Bound = None
    """Smaller numbers, or earlier dates, are read as this. Write a date as 2020-12-31."""
    max: Bound = None
    """Larger numbers, or later dates, are read as this."""
    categories: Names = Field(default=[])
    """With `privacy`: all of the column's categories."""
    optional: bool = False
    """With `privacy`: whether cells may be missing."""

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """Returns `min` and `max`, with a date as seconds since 1970."""
        return _as_number(self.min), _as_number(self.max)

    @property
    def is_dated(self) -> bool:
        has_dates = any(isinstance(bound, str) for bound in (self.min, self.max))
        return self.type == "date" or bool(self.format) or has_dates

    @property
    def is_described(self) -> bool:
        """True if a private job needs to measure nothing about the column."""
        is_bounded = None not in self.bounds
        return is_bounded or bool(self.categories) or self.type in ("id", "fake", "ignore")

    @model_validator(mode="before")
    @classmethod
    def _a_kind_implies_fake(cls, values: Any) -> Any:
        has_kind = isinstance(values, dict) and values.get("kind")
        is_open = has_kind and values.get("type", "auto") == "auto"
        return {**values, "type": "fake"} if is_open else values

    @model_validator(mode="after")
    def _suits_the_type(self) -> Self:
        if self.format and self.type not in ("auto", "date"):
            raise conflict("format", f"is for dates, not for `type: {self.type}`. Remove it.")
        if self.kind and self.type != "fake":
            raise conflict("kind", f"is for `type: fake`, not for `type: {self.type}`. Remove it.")
        if self.type == "fake" and not self.kind:
            raise conflict("kind", "is required. Write {type: fake, kind: name}, or another kind.")
        is_bounded = self.min is not None or self.max is not None
        if self.categories and (is_bounded or self.type not in ("auto", "categorical")):
            raise conflict("categories", "is for categorical columns. Remove it.")
        for field in (field for field in ("min", "max") if getattr(self, field) is not None):
            is_date = isinstance(getattr(self, field), str)
            if self.type not in ("auto", *(("date",) if is_date else ("numeric", "integer"))):
                what = "dates" if is_date else "numbers"
                raise conflict(field, f"is for {what}, not for `type: {self.type}`. Remove it.")
            if self.is_dated and not is_date:
                raise conflict(field, "is a number, in a column of dates. Write it as 2020-12-31.")
        low, high = self.bounds
        if low is not None and high is not None and low > high:
            raise conflict("min", f"{self.min} is above `max` ({self.max}). Swap them.")
        return self
