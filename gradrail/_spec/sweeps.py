"""A grid of specs: one for each way of choosing a value for every swept field."""

import itertools
import math
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from gradrail.errors import FieldProblem, SpecError

from . import revise
from .documents import TEXT_FIELDS, Document, parse_assignments
from .explain import show
from .extent import MAX_DEPTH

Grid = Mapping[str, Sequence[Any]]
MAX_GROUP_JOBS = 256
GROUP_PATTERN = r"^g[0-9a-f]{12}$"


def new_group_id() -> str:
    return f"g{secrets.token_hex(6)}"


def is_group(identity: str) -> bool:
    return bool(re.fullmatch(GROUP_PATTERN, identity))


def parse_sweeps(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """Parses `a.b=1,2,3` assignments into a grid. Values are YAML, and brackets are optional."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        field, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or field in grid:
            problem = "sweeps a field twice" if equals else "is not of the form `field.path=1,2,3`"
            raise SpecError.at("--sweep", f"{show(assignment)} {problem}.")
        if field in TEXT_FIELDS:
            grid[field] = [value.strip() for value in text.split(",")]
            continue
        values = parse_assignments([f"values=[{text}]"])["values"]
        grid[field] = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return grid


def expand(document: Mapping[str, Any], grid: Grid) -> Iterator[tuple[Document, Document]]:
    """Yields each combination, and the spec with it. The last field varies fastest."""
    _check(grid)
    for values in itertools.product(*grid.values()):
        choices = dict(zip(grid, values, strict=True))
        yield choices, with_settings(document, choices)


def with_settings(document: Mapping[str, Any], settings: Mapping[str, Any]) -> Document:
    """Returns the spec with these values, which are given by dotted path."""
    return reduce(revise, ({field: value} for field, value in settings.items()), dict(document))


def in_words(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{field}={show(value)}" for field, value in settings.items())


@contextmanager
def blaming(field: str, settings: Mapping[str, Any]) -> Iterator[None]:
    """Adds to a `SpecError` the settings with which it arose."""
    try:
        yield
    except SpecError as error:
        note = f"that is with {in_words(settings)}. Nothing is queued."
        raise SpecError([*error.problems, FieldProblem(field=field, message=note)]) from None


def _check(grid: Grid) -> None:
    if (count := math.prod(map(len, grid.values()))) > MAX_GROUP_JOBS:
        limit = f"more than the limit of {MAX_GROUP_JOBS}"
        raise SpecError.at("sweep", f"makes {count:,} jobs, {limit}. Use fewer values.")
    for field, values in grid.items():
        check_path("sweep", field)
        if not values:
            raise SpecError.at("sweep", f"{show(field)} has no values. Give one or more.")
        if repeated := [value for place, value in enumerate(values) if value in values[:place]]:
            remedy = "Give each once, with a point in decimals. To repeat a job, sweep `seed`."
            raise SpecError.at("sweep", f"{show(field)} has {show(repeated[0])} twice. {remedy}")


def check_path(given_in: str, field: str) -> None:
    if not all(keys := field.split(".")) or len(keys) > MAX_DEPTH:
        raise SpecError.at(given_in, f"{show(field)} is not a field, such as lipschitz.weight.")
