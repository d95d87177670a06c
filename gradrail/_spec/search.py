"""What a search looks for: its space of settings, its metric and its budget."""

import builtins
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gradrail.errors import SpecError

from . import Spec
from .base import NUMERIC, Label, Positive, Section, conflict, suggest
from .documents import Document, leaves, parse_assignments
from .explain import show
from .sweeps import MAX_GROUP_JOBS, parse_sweeps

USUAL_TRIALS = 20
KINDS = ("log", "uniform", "int", "choice")
_FORMS = "{log: [1e-5, 1]}, {uniform: [0, 0.5]}, {int: [1, 4]} or {choice: [adam, sgd]}"
_PREFERRED_METRICS = ("eval/fd_dinov2", "eval/rmse", "eval/loss", "eval/frechet_")
# A default range reaches this many times below and above the spec's own value.
_REACH = 10

_Real = Annotated[float, Field(ge=-1e30, le=1e30), NUMERIC]
_Whole = Annotated[int, Field(ge=-(2**53), le=2**53), NUMERIC]
_Count = Annotated[int, Field(ge=1, le=MAX_GROUP_JOBS), NUMERIC]


class Range(Section):
    """The values that one field may take. Give one of the four kinds. Both ends are included."""

    log: list[Annotated[Positive, Field(ge=1e-30)]] | None = None
    """Between two numbers, with every factor of ten as likely as another."""
    uniform: list[_Real] | None = None
    """Between two numbers."""
    int: list[_Whole] | None = None
    """The whole numbers between two."""
    choice: Annotated[list[Any], Field(max_length=64)] | None = None
    """Any of these values."""
    whole: bool = False
    """Makes `log` or `uniform` give whole numbers. It is set for a field that needs them."""

    @property
    def values(self) -> list[Any]:
        """Returns the choices, or the two ends."""
        given = self.log or self.uniform or self.int or self.choice or []
        return [*map(builtins.int, given)] if self.whole and not self.choice else given

    def __contains__(self, value: Any) -> bool:
        if self.choice:
            return value in self.choice
        low, high = self.values
        return type(value) in (type(low), builtins.int) and bool(low <= value <= high)

    @model_validator(mode="before")
    @classmethod
    def _has_one_kind(cls, values: Any) -> Any:
        if not isinstance(values, dict) or sum(bool(values.get(kind)) for kind in KINDS) != 1:
            raise conflict("", f"{show(values)} is not a range. Write {_FORMS}.")
        return values

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        values = self.values
        if not self.choice and not (len(values) == 2 and values[0] < values[1]):
            remedy = "Give the lower end and then the higher, or list values as a `choice`."
            raise conflict("", f"{show(values)} are not a range's two ends. {remedy}")
        if repeated := [value for place, value in enumerate(values) if value in values[:place]]:
            raise conflict("choice", f"has {show(repeated[0])} twice. Give each once.")
        if self.log and values[0] <= 0:
            raise conflict("log", "must begin at 1 or more for whole numbers.")
        return self


class Search(Section):
    """Looks for the settings with the best score, by trials that each learn from those before."""

    space: Annotated[dict[Label, Range], Field(min_length=1, max_length=20)] | None = None
    """The range of each field, by its dotted path. Left out: the task's usual ones."""
    metric: Label | None = None
    """What to score trials by. Left out: the task's own score."""
    order: Literal["lowest", "highest"] | None = None
    """Which value is the best. Left out: by the metric."""
    at: Literal["best", "last"] = "best"
    """Whether a trial's score is its best evaluation, or that of its result."""
    trials: _Count | None = None
    """How many trials to run. Left out: 20 or, with `device_hours`, as many as those allow."""
    device_hours: Positive | None = None
    """What all trials may use together. Those that are running then save their step and end."""
    parallel: _Count | None = None
    """How many trials run at once. Left out: one for each worker that can take them."""
    prune: bool = True
    """Whether to stop a trial early that is behind the others."""
    seed: Annotated[_Whole, Field(ge=0)] | None = None
    """Fixes the sampler's random numbers. Left out: the spec's `seed`."""


def default_space(spec: Spec) -> dict[str, Range]:
    """Returns ranges around the spec's learning rates, clipping, penalty and dropout."""
    values = dict(leaves(spec.model_dump(mode="json")))

    def in_force(field: str) -> list[str]:
        """Returns the paths from which the networks take this field, if they have it."""
        own = (f"{network}.{field}" for network in spec.networks)
        return [path for path in (it if it in values else field for it in own) if values.get(path)]

    scales = [*in_force("optimizer.learning_rate"), *in_force("clipping.threshold")]
    scales += filter(values.get, ("lipschitz.weight", "lipschitz.limit", "privacy.clip"))
    space = {
        path: Range(log=[float(f"{values[path] * it:.6g}") for it in (1 / _REACH, _REACH)])
        for path in scales
    }
    space |= dict.fromkeys(in_force("clipping.percentile"), Range(uniform=[10, 100]))
    space |= dict.fromkeys(in_force("clipping.z"), Range(uniform=[1, 5]))
    if values.get("model.dropout"):
        space["model.dropout"] = Range(uniform=[0, max(0.5, values["model.dropout"])])
    return space


def for_whole_fields(space: Mapping[str, Range], spec: Spec) -> dict[str, Range]:
    """Returns the space with `whole` set where the field and both ends are whole numbers."""
    values = dict(leaves(spec.model_dump(mode="json")))

    def is_whole(field: str, ends: list[float] | None) -> bool:
        return bool(ends and type(values.get(field)) is int and all(it % 1 == 0 for it in ends))

    return {
        field: it.model_copy(update={"whole": True})
        if is_whole(field, it.log or it.uniform)
        else it
        for field, it in space.items()
    }


def choose_metric(spec: Spec, given: str | None) -> str:
    names = spec.metric_names()
    if given:
        if not spec.may_measure(given):
            remedy = suggest(given, names)
            raise SpecError.at(
                "search.metric", f"{show(given)} is not measured by this job. {remedy}"
            )
        return given
    for prefix in _PREFERRED_METRICS:
        match [name for name in names if name.startswith(prefix)]:
            case [name]:
                return name
            case [_, *_]:
                raise SpecError.at("search.metric", "depends on the data. Give it, or `data.kind`.")
    remedy = "a public `eval.data`" if spec.privacy else "`data.holdout` or `eval.data`"
    raise SpecError.at("search", f"needs data to score its trials on. Give the spec {remedy}.")


def parse_space(assignments: Iterable[str]) -> Document:
    """Parses assignments such as `a.b=log:1e-5,1` and `a.b={log: [1e-5, 1]}` into a space."""
    space: Document = {}
    for assignment in assignments:
        field, _, text = (part.strip() for part in assignment.partition("="))
        kind, _, values = (part.strip() for part in text.partition(":"))
        if field in space:
            raise SpecError.at("--space", f"gives {show(field)} twice.")
        if text.startswith("{"):
            space[field] = parse_assignments([f"range={text}"])["range"]
        elif kind.lower() in KINDS:
            space[field] = {kind.lower(): parse_sweeps([f"{field}={values}"])[field]}
        else:
            forms = "`log:1e-5,1`, `uniform:0,0.5`, `int:1,4` or `choice:adam,sgd`"
            raise SpecError.at("--space", f"{show(field)} needs `=` and a range, as in {forms}.")
    return space
