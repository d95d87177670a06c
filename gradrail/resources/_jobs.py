"""A job, and what it has made."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, PrivateAttr

from ._base import FINISHED, FileInfo, JobState, Number, Resource, Step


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
    """The id of the sweep or search that it is part of."""
    trial: int | None = None
    """Its number in its search."""
    extends: str | None = None
    """The id of the job whose training it continues."""
    overrides: dict[str, Any] = Field(default={})
    """By dotted path, the values that its group gave it, or what it changed from its parent."""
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
        from .._notebook import card  # which imports this module

        return self._card.draw(self) if self._card.draw else card(None, self)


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
