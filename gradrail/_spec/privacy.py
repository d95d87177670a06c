"""Differential privacy settings, and what a private job must declare instead of measuring."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from .base import NUMERIC, Section, conflict
from .data import Data
from .rules import Together

MIN_NOISE, MAX_NOISE = 0.3, 10_000.0
_LEAK = "is required with `privacy`, because measuring it from the data would leak."


class Privacy(Section):
    """Trains by DP-SGD."""

    epsilon: Annotated[float, Field(ge=0.01, le=100), NUMERIC]
    """The privacy budget ε of this job and the jobs it was forked from, together."""
    delta: Annotated[float, Field(ge=1e-12, lt=1), NUMERIC] | None = None
    """Must be below 1 / `examples`. Left out: 1e-5, or a tenth of that bound if it is less."""
    clip: Annotated[float, Field(ge=1e-6, le=1e6), NUMERIC] = 1.0
    """The largest norm of one example's gradient. Tunable."""
    examples: Annotated[int, Field(ge=8, le=10**9), NUMERIC] | None = None
    """How many examples there are at most, which is public. Left out: the server counts them."""
    noise_multiplier: Annotated[float, Field(ge=MIN_NOISE, le=MAX_NOISE), NUMERIC] | None = None
    """The noise's standard deviation, in units of `clip`. Left out: the least with which `steps`
    fit the budget."""
    discovery: Annotated[float, Field(ge=0, le=0.9), NUMERIC] = 0.0
    """Synthetic tables: the share of the budget that is spent on finding the columns' types,
    ranges, categories and distributions. With 0, `data.columns` must describe every column."""

    @model_validator(mode="after")
    def _delta_protects_everyone(self) -> Self:
        if self.delta and self.examples and self.delta * self.examples >= 1:
            raise conflict(
                "delta",
                f"{self.delta:g} guarantees nothing for {self.examples:,} examples: publishing one "
                f"of them whole would meet it. Use less than {1 / self.examples:.2g}, or leave it "
                "out.",
            )
        return self


def check_declared(data: Data, privacy: Privacy, *, labelled: bool) -> None:
    """Raises if the spec leaves out something that would have to be measured from private data.

    Built-in data is exempt, because it is public.
    """
    if data.builtin or (data.has_source and not data.kind):
        return
    if labelled and not data.classes:
        raise conflict("data.classes", f"{_LEAK} List them, as in [cat, dog].")
    if data.kind == "points" and not data.range:
        raise conflict("data.range", f"{_LEAK} Give the values' bounds, as in [0, 100].")
    if data.kind == "text" and data.tokens == "characters" and not data.vocabulary:
        raise conflict("data.vocabulary", f"{_LEAK} Give it, or use `tokens: bytes`.")
    if data.kind != "table":
        return
    if any(isinstance(rule, Together) for rule in data.rules):
        raise conflict(
            "data.rules",
            "`together` cannot go with `privacy`, because the data's combinations would leak. "
            "Remove it.",
        )
    if privacy.discovery:
        return
    remedy = (
        "Give each column `categories`, or `min` and `max`, or the type `ignore`. For synthetic "
        "rows, `privacy.discovery: 0.2` finds them instead."
    )
    if not data.columns:
        raise conflict("data.columns", f"{_LEAK} {remedy}")
    for name, column in data.columns.items():
        is_label = labelled and name.casefold() == str(data.label_name).casefold()
        if not (is_label or column.is_described):
            raise conflict(f"data.columns.{name}", f"its range or set {_LEAK} {remedy}")


def without_derived(resolved: dict[str, Any], submitted: dict[str, Any]) -> dict[str, Any]:
    """Returns the spec without the server's derived privacy fields, so a fork gets its own."""
    if not resolved.get("privacy"):
        return resolved
    derived = {"examples", "noise_multiplier"} - {k for k, v in submitted["privacy"].items() if v}
    kept = {field: value for field, value in resolved["privacy"].items() if field not in derived}
    return {**resolved, "privacy": kept}
