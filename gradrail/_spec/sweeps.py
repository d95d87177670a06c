"""A grid of specs: one for each way of choosing a value for every swept field."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from gradrail.errors import SpecError

from . import revise
from .documents import TEXT_FIELDS, Document, parse_assignments
from .explain import show
from .extent import MAX_DEPTH

Grid = Mapping[str, Sequence[Any]]
MAX_GROUP_JOBS = 256
GROUP_PATTERN = r"^g[0-9a-f]{12}$"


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
        yield choices, reduce(revise, ({k: v} for k, v in choices.items()), dict(document))


def _check(grid: Grid) -> None:
    if (count := math.prod(map(len, grid.values()))) > MAX_GROUP_JOBS:
        limit = f"more than the limit of {MAX_GROUP_JOBS}"
        raise SpecError.at("sweep", f"makes {count:,} jobs, {limit}. Use fewer values.")
    for field, values in grid.items():
        if not all(keys := field.split(".")) or len(keys) > MAX_DEPTH:
            raise SpecError.at("sweep", f"{show(field)} is not a field, such as lipschitz.weight.")
        if not values:
            raise SpecError.at("sweep", f"{show(field)} has no values. Give one or more.")
        if repeated := [value for place, value in enumerate(values) if value in values[:place]]:
            remedy = "Give each once, with a point in decimals. To repeat a job, sweep `seed`."
            raise SpecError.at("sweep", f"{show(field)} has {show(repeated[0])} twice. {remedy}")
