"""The `model` of a job whose networks are the user's own."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from .base import Identifier, Section, conflict
from .uploads import StartWeights

# What a loss may call a metric of its own.
METRIC_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,59}")


class OwnNetworks(Section):
    tag: ClassVar[str] = "architecture"
    architecture: Literal["custom"] = "custom"
    name: Identifier | None = None
    """The module's name: a worker's plugin, or a file in the folder of `code`, without `.py`."""
    options: Annotated[dict[Identifier, Any], Field(max_length=50)] = Field(default={})
    """Numbers, booleans, text and lists. Each function of the module gets those that it names."""

    @model_validator(mode="after")
    def _options_are_plain(self) -> Self:
        for name, value in self.options.items():
            if not _is_plain(value):
                remedy = "Use finite numbers, true or false, text in quotes, or lists of these."
                raise conflict(f"options.{name}", f"{value!r:.60} is not allowed. {remedy}")
        return self


class CustomModel(OwnNetworks):
    """The Keras model that your module's function `model` returns."""

    weights: StartWeights | None = None
    """Weights to start from."""


def _is_plain(value: Any) -> bool:
    """True if JSON, and the databases that store it, give the value back unchanged."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain([key, value[key]]) for key in value)
    if isinstance(value, str):
        return not re.search("[\0\ud800-\udfff]", value)
    return value is None or (isinstance(value, int | float) and abs(value) <= 1e30)
