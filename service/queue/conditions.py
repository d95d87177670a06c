"""Records under which backoff and data order each step was trained, so that it can be replayed."""

from gradrail._protocol import Conditions

from ..storage.tables import JobRow


def of(job: JobRow) -> list[Conditions]:
    """Returns the record, oldest first. Jobs from before there was one get their last values."""
    return [Conditions(**item) for item in job.conditions] or [_now(job, 0, 1)]


def note_attempt(job: JobRow, accelerator: str) -> None:
    """Adds the conditions of the attempt that is starting, if they are new."""
    now = _now(job, job.step + 1, job.replicas_in_use if accelerator == "cpu" else 1)
    last = of(job)[-1]
    is_same = last == now.model_copy(update={"first_step": last.first_step})
    if not (job.conditions and is_same and last.first_step <= now.first_step):
        earlier = job.conditions or [_now(job, 0, 1).model_dump()] * bool(job.step)
        job.conditions = [*earlier, now.model_dump() | {"event": job.last_event}]


def restore(job: JobRow, as_of: int) -> None:
    """Puts back in force the conditions that held when event `as_of` was the last."""
    job.conditions = job.conditions + [it for it in job.conditions if it.get("event", 0) < as_of]


def _now(job: JobRow, first_step: int, replicas: int) -> Conditions:
    return Conditions(
        first_step=first_step,
        replicas=replicas,
        backoff=job.backoff,
        data_salt=job.data_salt,
        drill=not job.drill_over,
    )
