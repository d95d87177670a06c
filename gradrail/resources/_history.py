"""What a job has recorded along the way."""

from typing import Literal

from pydantic import Field

from ._base import JobState, Number, Page, Resource, Step


class Alert(Resource):
    """Something that a person should know about a job."""

    kind: str
    """Such as `nan`, `spike`, `clip_rate`, `diverged`, `rollback`, `stalled` or `worker_lost`."""
    severity: str
    """`info`, `warning` or `critical`."""
    step: int
    message: str
    """What was seen, what was done and what to try."""
    diagnosis: int | None = None
    """The step whose diagnosis explains it, under `/jobs/{id}/diagnoses/`. That takes some seconds
    to appear."""


class ExampleGradient(Resource):
    """One example's part in a step."""

    index: int
    """Its place in the data as you gave it, from 0. `data.exclude` takes this."""
    source: str
    """Where to find it, such as `sales.csv, line 779`."""
    grad_norm: Number
    """The norm of the gradient of its own loss."""


class LayerGradient(Resource):
    """One layer's part in a step."""

    name: str
    grad_norm: Number
    share: Number
    """Its share of the squared norm of the whole gradient."""


class Diagnosis(Resource):
    """What a replay of one step has found."""

    step: int
    network: str
    cause: Literal["data", "optimization", "numerics", "unknown"]
    """`data`: a few examples carry it, and it goes without them. `optimization`: the whole batch
    does. `numerics`: it goes in float32. A sound step and a drill are `unknown`."""
    layer: str | None = None
    """Where a value first stopped being finite or blew up, or else the largest of `layers`."""
    examples: list[ExampleGradient] = Field(default=[])
    """The worst first. For the cause `data` these are the culprits, and otherwise only the
    largest."""
    layers: list[LayerGradient] = Field(default=[])
    """The layers with the largest gradients, the largest first."""
    message: str
    """The finding, and what to do about it."""


class LayerStats(Resource):
    """One layer at one update."""

    grad_norm: Number
    """Before clipping."""
    update_ratio: Number
    """The norm of the optimizer's step for it, over the norm of its new weights."""
    share: Number
    """Its share of the squared norm of the gradient after clipping."""


class LayerSample(Resource):
    """Every trained layer at one step."""

    step: int
    layers: dict[str, LayerStats]
    """By `NETWORK/LAYER`, in the order of the layers."""


class LogLine(Resource):
    """A line that a job's trainer process printed."""

    attempt: int
    text: str


class MetricsPage(Page[Step]):
    """A page of consecutive steps."""

    state: JobState
    """The job's state when the page was read."""
    rewind_to: int | None = None
    """If set, drop the steps after this one that you already have, then add `items`."""


class Spread(Resource):
    """One metric's minimum, mean and maximum over a bucket's finite values; null if it has none."""

    min: float | None
    mean: float | None
    max: float | None
    non_finite: list[Literal["NaN", "Infinity", "-Infinity"]] = Field(default=[])
    """The non-finite values that it took."""
    step: int | None = None
    """For an `eval/` metric, the last step of the bucket that was evaluated."""


class Bucket(Resource, extra="allow"):
    """A range of steps, with a `Spread` under each metric's name: `bucket["critic/loss"].max`."""

    __pydantic_extra__: dict[str, Spread]

    step: int
    """The first step in the bucket."""
    last_step: int
    attempt: int | None = None
    """For superseded steps, the attempt that trained them."""
    superseded: bool = False

    def __getitem__(self, metric: str) -> Spread:
        return self.__pydantic_extra__[metric]

    def __contains__(self, metric: str) -> bool:
        return metric in self.__pydantic_extra__


class Chart(Page[Bucket]):
    """A job's steps, summarised in buckets. Superseded ones come last, ordered by attempt."""

    state: JobState
