"""The entries of a job's log, as the event stream carries them."""

from typing import Any, NamedTuple

from .resources import Alert, Checkpoint, Diagnosis, JobState, Resource, Step, Verdict


class StateChange(Resource):
    """The job entered a state."""

    state: JobState
    reason: str | None
    reason_code: str | None
    step: int
    attempt: int
    verdict: Verdict | None = None
    """Given when the job has finished."""


class Metrics(Resource):
    """Consecutive steps."""

    items: list[Step]


class Tuned(Resource):
    """A change to the spec took effect."""

    step: int
    """The first step trained with it."""
    patch: dict[str, Any]


class Rewind(Resource):
    """The steps after `to_step` are superseded."""

    to_step: int
    reason: str


Payload = StateChange | Metrics | Alert | Diagnosis | Checkpoint | Tuned | Rewind
PAYLOADS: dict[str, type[Payload]] = {
    "state": StateChange,
    "metrics": Metrics,
    "alert": Alert,
    "diagnosis": Diagnosis,
    "checkpoint": Checkpoint,
    "tuned": Tuned,
    "rewind": Rewind,
}


class Event(NamedTuple):
    """One entry of the event stream. Pass `id` as `after` to resume from it."""

    id: str
    type: str
    data: Payload
