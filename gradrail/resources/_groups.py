"""Several jobs at once: sweeps, searches and rankings."""

from typing import Any, Literal

from pydantic import Field

from ._base import Resource
from ._jobs import Job

GroupState = Literal["running", "finished", "cancelled"]
TrialOutcome = Literal[
    "running", "scored", "pruned", "diverged", "ruined", "failed", "cancelled", "invalid"
]


class SearchPrivacy(Resource):
    """The most that a private search's trials can spend together."""

    epsilon: float
    delta: float
    message: str


class SearchPlan(Resource):
    """A search's settings, with their defaults filled in."""

    metric: str
    order: Literal["lowest", "highest"]
    """Which value is the best or, if there is an `ideal`, which distance from that."""
    ideal: float | None = None
    at: Literal["best", "last"]
    space: dict[str, dict[str, Any]]
    trials: int
    device_hours: float | None
    parallel: int | None
    prune: bool
    seed: int
    privacy: SearchPrivacy | None = None


class Trial(Resource):
    """One choice of settings, and how it came out."""

    number: int
    """Counted from 1."""
    job: str | None
    """Its job's id. Null if that has been deleted, or the settings were `invalid`."""
    settings: dict[str, Any]
    outcome: TrialOutcome
    """Only a `scored` trial can be the best. `invalid` settings do not go together."""
    value: float | None
    """The search's metric, once the trial has ended."""
    step: int | None
    """The step at which `value` was measured."""
    reason: str | None
    """Why it has no score."""


class SearchProgress(Resource):
    """How far a search is, and what it has found."""

    plan: SearchPlan
    reason: str | None
    """Why it has ended."""
    trials: list[Trial]
    device_hours: float
    """What its trials have used."""
    importances: dict[str, float]
    """Each setting's share in what sets the best trials apart. It needs eight ended trials."""
    best_spec: dict[str, Any] | None
    """The spec that was submitted, with the best trial's settings."""
    advice: str | None = None
    """Names the settings whose best value is an end of their range."""

    @property
    def ended(self) -> list[Trial]:
        """Returns the trials whose jobs have ended."""
        return [trial for trial in self.trials if trial.outcome not in ("running", "invalid")]


class Group(Resource):
    """The jobs of one sweep or search."""

    id: str
    jobs: list[Job]
    """Oldest first."""
    state: GroupState = "running"
    best: str | None = None
    """The id of the best job so far, among those that have succeeded and are not ruined."""
    search: SearchProgress | None = None
    """Null for a sweep."""

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(
            f"Group {self.id}: {self.state}, with {len(self.jobs)} jobs. Best: {self.best}."
        )


class Standing(Resource):
    """One job in a comparison."""

    job: Job
    value: float | None
    """Null if it has not been measured, or is not finite. Such jobs come last."""
    step: int | None = None
    """The step at which `value` was measured."""
    settings: dict[str, Any]
    """Its values of the fields that differ."""


class Comparison(Resource):
    """Jobs, the best first."""

    metric: str
    order: Literal["lowest", "highest"]
    """Which value is the best or, if there is an `ideal`, which distance from that."""
    ideal: float | None = None
    """For a metric that is best near a value, that value."""
    at: Literal["best", "last"] = "last"
    """Which of each job's evaluations was taken."""
    missing: list[str] = Field(default=[])
    """With `skip_missing`, the ids that name no job or group."""
    fields: list[str]
    """The dotted paths at which the specs differ."""
    items: list[Standing]
