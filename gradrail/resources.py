"""What the API returns. Fields that a newer server adds are ignored."""

import json
import math
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PrivateAttr, WithJsonSchema

from .errors import FieldProblem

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


class Result(Resource):
    """The checkpoint that is a finished job's result."""

    step: int
    """The step at which it was taken."""
    files: list[str]
    """The names under `/jobs/{id}/files/`."""


class Target(Resource):
    """One of a job's targets, and how it came out."""

    metric: str
    min: float | None = None
    max: float | None = None
    value: Number | None = None
    """What was measured; null if the job ended before it could be."""
    met: bool


class ImageScores(Resource):
    """A generator's scores in DINOv2's features, and how they were measured."""

    fd_dinov2: Number
    """The Fréchet distance. It falls as the counts rise, so compare it only at equal counts."""
    kd_dinov2: Number
    """The kernel distance, which is unbiased at any count."""
    kd_interval: tuple[Number, Number]
    """Its 95% confidence interval."""
    precision_dinov2: Number
    recall_dinov2: Number
    extractor: str
    revision: str | None
    resizing: str
    samples: int
    real_images: int
    reference: str
    """The field that names the real images: `data` or `eval.data`."""

    @property
    def summary(self) -> str:
        low, high = self.kd_interval
        commit = f" at {self.revision[:7]}" if self.revision else ""
        return (
            f"fd_dinov2 {self.fd_dinov2:.1f}, kd_dinov2 {self.kd_dinov2:.3f} (95% interval "
            f"{low:.3f} to {high:.3f}), precision {self.precision_dinov2:.3f}, recall "
            f"{self.recall_dinov2:.3f}: {self.samples:,} samples against {self.real_images:,} "
            f"images of `{self.reference}`, in {self.extractor}{commit} ({self.resizing})."
        )


class Verdict(Resource):
    """Whether a job's model is of any use."""

    status: Literal["good", "doubtful", "ruined", "unknown"]
    """A `ruined` job is never published."""
    message: str
    """What was found, and what to do about it."""
    step: int | None = None
    """The step that was judged."""
    figures: dict[str, Number] = Field(default={})
    """What it rests on: the model's scores, the trivial model's, and the best so far."""


NOT_JUDGED = Verdict(status="unknown", message="It has not been evaluated.")


class Score(Resource):
    """One figure of an evaluation, with what it takes to read it."""

    name: str
    value: Number
    good: str
    """Such as `near 0.5` or `low`. It is empty for a metric of your own, as `meaning` is."""
    meaning: str
    rating: str | None = None
    """`good`, `fair` or `poor`, for a score whose scale is the same for all data."""
    trivial: Number | None = None
    """What a model that has learnt nothing scores."""


class Change(Resource):
    """One tuning of a job."""

    step: int | None
    """The first step trained with it; null until a trainer has taken it up."""
    patch: dict[str, Any]


class Action(Resource):
    """Something that a person did to a job."""

    action: str
    """Such as `tune`, `pause`, `resume`, `rollback`, `cancel` or `withdraw`."""
    by: str | None
    """The name of their token; null on a server that had none."""
    at: datetime
    detail: dict[str, Any]
    """For a tuning, what it changed."""


class _Card:
    """Draws a job as HTML. It is no part of the job's value, so it is not compared or copied."""

    draw: Callable[["Job"], str] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Card)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Card, ()


class Job(Resource):
    """A training job."""

    _card: _Card = PrivateAttr(default_factory=_Card)

    id: str
    name: str | None
    group: str | None = None
    """The id of the sweep that it is part of."""
    overrides: dict[str, Any] = Field(default={})
    """By dotted path, its sweep's values, or what a fork changed from its parent."""
    state: JobState
    reason: str | None
    """Why the job waits or ended, in words."""
    reason_code: str | None
    """The reason as a code, for programs."""
    spec: dict[str, Any]
    """The spec with every default filled in and every tuning applied."""
    submitted_spec: dict[str, Any]
    """The spec as it was posted."""
    step: int
    """The last step trained, not counting superseded ones."""
    attempt: int
    """How many times a worker has taken the job."""
    worker: str | None
    """The id of the worker that runs the job; for a gang, the chief's."""
    workers: list[str] = Field(default=[])
    """The ids of all the workers that run the job, the chief first."""
    engine: Literal["tensorflow", "jax"] | None = None
    """The engine that it needs or began on. Null while any will do."""
    latest: Step
    """The metrics of `step`, with those of the latest evaluation."""
    alerts: dict[str, int] = Field(default={})
    """The number of alerts raised, by severity."""
    tunings: list[Change] = Field(default=[])
    submitted_by: str | None = None
    """The name of the token with which it was submitted."""
    actions: list[Action] = Field(default=[])
    """The last 1,000 actions that people took on the job, oldest first."""
    result: Result | None
    verdict: Verdict = NOT_JUDGED
    """About its result or, until it has one, its latest evaluation."""
    scores: list[Score] = Field(default=[])
    """Of the evaluation that `verdict` is about, the most telling first."""
    rollbacks: int
    """Automatic rollbacks so far."""
    backoff: float = 1.0
    """The learning rates and clip thresholds in force are the spec's, times this."""
    device_hours: float
    """Replicas times hours on a worker, over all attempts."""
    epsilon_spent: float | None = None
    """The ε that a private job has spent, over all its attempts and ancestors. It never falls."""
    targets: list[Target]
    """Each target as met or missed, once the job has finished."""
    published: bool
    """Whether `/models/{publish_as}` may serve this job."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    updated_at: datetime

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    def _line(self) -> str:
        name = f"{self.id} ({self.name})" if self.name else self.id
        return f"Job {name}: {self.state} at step {self.step}. Verdict: {self.verdict.status}."

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self._line())

    def _repr_html_(self) -> str:
        from ._notebook import card  # which imports this module

        return self._card.draw(self) if self._card.draw else card(None, self)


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


class Pending(Resource):
    """Work that has been accepted and is not done yet."""

    detail: str
    """What it is waiting for."""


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


class FileInfo(Resource):
    """A stored file."""

    size: int = Field(ge=0)
    sha256: str


class Checkpoint(Resource):
    """A job's whole state at one step, with the model and samples of that step."""

    id: str
    step: int
    healthy: bool
    """Whether training was sound at this step. Rollbacks go only to healthy checkpoints."""
    best: bool = False
    """Whether its evaluation is the best among the job's healthy checkpoints."""
    files: dict[str, FileInfo]
    created_at: datetime
    verdict: Verdict | None = None
    """The job's, when it was at this step. An event has neither this nor `scores`."""
    scores: list[Score] = Field(default=[])


class Dataset(Resource):
    """An uploaded file."""

    id: str
    """The SHA-256 of its content. Name it in a spec as `data: {dataset: ID}`."""
    filename: str
    """The name that it was last uploaded under."""
    size: int
    kind: str
    """What it holds: `images`, `table`, `points` or `text`."""
    created_at: datetime


class ColumnPreview(Resource):
    """One column of a table."""

    name: str
    cells: list[str]
    """Its first few, as they are written."""
    type: str | None = None
    """As `data.columns` would give it; null if the table has `problems`."""
    why: str = ""


class DataPreview(Resource):
    """How a job would read its data."""

    kind: str
    problems: str | None = None
    """Why the job would fail, and what to do about it."""
    warnings: list[str] = Field(default=[])
    examples: int | None = None
    """How many rows, images, points or sequences there are."""
    classes: list[str] = Field(default=[])
    columns: list[ColumnPreview] = Field(default=[])
    rules: list[str] = Field(default=[])
    """Those that synthetic rows would keep."""
    shape: list[int] | None = None
    """Of one image or point."""
    picture: str | None = None
    """Some images or points, as a PNG file in base64."""
    text: str | None = None
    """A sequence from the start of a text."""


class LogLine(Resource):
    """A line that a job's trainer process printed."""

    attempt: int
    text: str


class Worker(Resource):
    """A worker that the server has heard from lately."""

    id: str
    name: str
    accelerator: str
    replicas: int
    """The most replicas that a job may ask of it."""
    engine: str = "tensorflow"
    networks: list[str] = Field(default=[])
    """The custom networks that it has."""
    allow_code: bool = False
    """Whether it runs the code that jobs bring."""
    uri_prefixes: list[str] = Field(default=[])
    models: list[str] = Field(default=[])
    """The pretrained models and owners to which it is limited, if any."""
    """The prefixes under which it may read a `data.uri`."""
    pool: str = "default"
    """Only workers of one pool share a job."""
    build: str = ""
    """What workers must also share to form a gang: versions, device model and, on loopback, host.
    """
    job: str | None
    """The id of the job that it holds; null when it is idle."""
    job_name: str | None = None
    trouble: str | None = None
    """Why it is unwell and takes no job. It tests itself, and comes back when it passes."""
    memory_bytes: int | None = None
    """The memory of one of its devices, if known."""
    last_seen_at: datetime


class Token(Resource):
    """A credential, without its secret."""

    id: str
    name: str
    role: Role
    """`write` includes `read`, and `admin` both. A `worker` can only train."""
    created_at: datetime
    revoked_at: datetime | None


class Identity(Resource):
    """Whose token a request has. Both are null on a server that needs none."""

    name: str | None
    role: Role | None


class NewToken(Token):
    """A credential that has just been made."""

    token: str = Field(repr=False)
    """The secret, which the server does not keep."""


class Page(Resource, Generic[Item]):
    """Part of a list."""

    items: list[Item]
    next: str | None
    """Pass as `after` to get the next page. Null at the end, unless more items can be appended."""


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


class Group(Resource):
    """The jobs of one sweep."""

    id: str
    jobs: list[Job]


class Standing(Resource):
    """One job in a comparison."""

    job: Job
    value: float | None
    """Null if it has not been measured, or is not finite. Such jobs come last."""
    settings: dict[str, Any]
    """Its values of the fields that differ."""


class Comparison(Resource):
    """Jobs, the best first."""

    metric: str
    order: Literal["lowest", "highest"]
    """Which value is the best or, if there is an `ideal`, which distance from that."""
    ideal: float | None = None
    """For a metric that is best near a value, that value."""
    missing: list[str] = Field(default=[])
    """With `skip_missing`, the ids that name no job or group."""
    fields: list[str]
    """The dotted paths at which the specs differ."""
    items: list[Standing]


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
