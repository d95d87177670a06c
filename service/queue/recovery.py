"""Recovery from crashes, divergence and damage: return the job to a checkpoint and requeue it.

A job that is not running is always at its newest checkpoint, and starts from there.
"""

from typing import Literal

from gradrail._protocol import Ended
from gradrail._spec.data import MAX_EXCLUDED
from gradrail._spec.job import engine_needed

from ..context import Service, Transaction, find_job
from ..storage.tables import CheckpointRow, JobRow
from . import checkpoints, endings, journal, placement, states, tunings

MAX_LOST_ATTEMPTS = 3
# Only this many interruptions in a row raise an alert. The last of those alerts is critical.
_ALERTED_INTERRUPTIONS = 5
Interruption = Literal["worker_lost", "worker_unwell", "data_unavailable"]


def go_back(tx: Transaction, job: JobRow, checkpoint: CheckpointRow | None, reason: str) -> None:
    """Discards the steps and checkpoints after `checkpoint`, or all of them if it is None."""
    for row in checkpoints.current(tx.session, job):
        if not checkpoint or row.step > checkpoint.step:
            checkpoints.discard(tx, job, row)
    journal.rewind(tx, job, checkpoint.step if checkpoint else 0, reason)
    job.verdict = checkpoint.verdict if checkpoint else None


def roll_back(tx: Transaction, job: JobRow, checkpoint: CheckpointRow | None, reason: str) -> None:
    """Goes back to the checkpoint, applies the latest tunings from there and ends any drill.

    Use it to train differently. After `go_back` alone, the job repeats the same steps.
    """
    go_back(tx, job, checkpoint, reason)
    tunings.apply_latest(tx, job)
    job.drill_over = True


def release(tx: Transaction, job: JobRow, code: str, reason: str) -> None:
    """Ends the attempt. The job keeps its place in the queue, unless a pause was asked for."""
    go_back(tx, job, newest := checkpoints.newest(checkpoints.current(tx.session, job)), reason)
    # Nothing ties a job to the engine of a worker that could not begin it, unless its parent does.
    if not (newest or (job.inherited and job.network)):
        job.engine = engine_needed(job.spec)
    if job.stop_for == "pause":
        states.move(tx, job, "paused", "paused", f"Paused at step {job.step}.")
    else:
        states.move(tx, job, "queued", code, reason)


def interrupt(tx: Transaction, job: JobRow, kind: Interruption, cause: str) -> None:
    """Ends an attempt that a machine's trouble cut short. However often, it never fails the job."""
    if job.state == "cancelling":
        endings.confirm_cancelled(tx, job)
        return
    job.interruptions += 1
    message = f"{cause} {_where_it_resumes(tx, job)}"
    if job.interruptions < _ALERTED_INTERRUPTIONS:
        journal.alert(tx, job, kind, "warning", message)
    elif job.interruptions == _ALERTED_INTERRUPTIONS:
        advice = (
            f"That makes {job.interruptions} interruptions with no new checkpoint. The job is "
            "tried again at longer intervals, with no further alert. If it is too large for every "
            "worker's memory or disk, cancel it."
        )
        journal.alert(tx, job, kind, "critical", f"{message} {advice}")
    release(tx, job, kind, message)
    if job.state == "queued":
        job.retry_at = tx.now + placement.retry_seconds(job)


def lose(tx: Transaction, job: JobRow, cause: str) -> None:
    """Ends an attempt whose trainer died or hung on a healthy machine.

    The job itself may be the cause, so it fails after `MAX_LOST_ATTEMPTS` with no new checkpoint.
    """
    job.lost_attempts += 1
    if job.lost_attempts >= MAX_LOST_ATTEMPTS:
        message = (
            f"{cause} That makes {job.lost_attempts} lost attempts with no new checkpoint, so the "
            "job has failed."
        )
        journal.alert(tx, job, "worker_lost", "critical", message)
        endings.fail(tx, job, "attempts_lost", message)
        return
    message = f"{cause} {_where_it_resumes(tx, job)}"
    journal.alert(tx, job, "worker_lost", "warning", f"{message} If this recurs, read its log.")
    release(tx, job, "worker_lost", message)


def _where_it_resumes(tx: Transaction, job: JobRow) -> str:
    checkpoint = checkpoints.newest(checkpoints.current(tx.session, job))
    return f"The job will go on from step {checkpoint.step if checkpoint else 0}."


def exclude_examples(tx: Transaction, job: JobRow, ended: Ended) -> None:
    """Drops the examples, and goes back to before they last did harm. That costs no backoff."""
    excluded = sorted({*job.spec["data"].get("exclude", []), *ended.examples})[:MAX_EXCLUDED]
    tunings.add(tx, job, {"data": {"exclude": excluded}})
    checkpoint = checkpoints.newest(checkpoints.healthy(tx.session, job))
    message = (
        f"Added to `data.exclude`: {ended.message}. Training goes on from step "
        f"{checkpoint.step if checkpoint else 0}, with the same learning rates."
    )
    journal.alert(tx, job, "excluded", "info", message, ended.diagnosis)
    roll_back(tx, job, checkpoint, "A bad example was excluded.")
    release(tx, job, "excluded", message)


def diverge(tx: Transaction, job: JobRow, ended: Ended) -> None:
    guard, seen = job.spec["guard"], f"{ended.message} {tunings.describe_latest(job)}".strip()
    for row in checkpoints.healthy(tx.session, job) if ended.sound_through is not None else ():
        row.healthy = row.step <= (ended.sound_through or 0)
    advice = ended.advice or "Lower the learning rate or the clip threshold."
    spent = guard["on_divergence"] == "rollback" and job.rollbacks >= guard["max_rollbacks"]
    if spent or guard["on_divergence"] == "fail":
        after = f" after {job.rollbacks} of {guard['max_rollbacks']} rollbacks" if spent else ""
        message = (
            f"{seen} The job has failed{after}; its result is the furthest healthy checkpoint of "
            f"any attempt, which you can fork. {advice}"
        )
        journal.alert(tx, job, "diverged", "critical", message, ended.diagnosis)
        endings.fail(tx, job, "diverged", message)
        return

    pausing = guard["on_divergence"] == "pause"
    advice = (
        f"{advice} Then resume it."
        if pausing
        else f"If it diverges again: {advice[0].lower()}{advice[1:]}"
    )
    message = f"{seen} The job is rolled back. {advice}"
    journal.alert(tx, job, "diverged", "critical", message, ended.diagnosis)
    roll_back(tx, job, _prepare_retry(tx, job, go_further=not pausing), "Training diverged.")
    job.retried_from = job.step
    job.data_salt += 1
    message = f"Training diverged, and went back to step {job.step} with a new data order."
    if pausing:
        journal.alert(tx, job, "rollback", "warning", f"{message} It is paused there.")
        states.move(tx, job, "paused", "diverged", f"{message} {advice}")
        return
    job.rollbacks += 1
    job.backoff *= guard["backoff"]
    message += (
        f" Learning rates and clip thresholds are now {job.backoff:g} times the spec's "
        f"(rollback {job.rollbacks} of {guard['max_rollbacks']})."
    )
    journal.alert(tx, job, "rollback", "warning", message)
    release(tx, job, "rolled_back", message)


def drop_damaged(tx: Transaction, job: JobRow, row: CheckpointRow) -> None:
    checkpoints.discard(tx, job, row)
    message = (
        f"The checkpoint of step {row.step} is missing or does not match its checksum. It has been "
        "dropped, and the one before it takes its place. Check the file store's disk."
    )
    journal.alert(tx, job, "checkpoint_damaged", "warning", message)
    if job.state in ("queued", "paused"):
        before = checkpoints.newest(checkpoints.current(tx.session, job))
        go_back(tx, job, before, "A checkpoint was damaged.")


def drop_damaged_checkpoints(service: Service, job_id: str, step: int | None = None) -> None:
    """Drops damaged checkpoints until the one at `step`, or the furthest healthy one, is intact.

    The files are read outside any transaction, so that a large one holds no lock.
    """
    with service.database.reading() as session:
        job = find_job(session, job_id)
        rows = [*checkpoints.healthy(session, job), checkpoints.set_aside(session, job)]
    for row in reversed([row for row in rows if row and step in (None, row.step)]):
        if checkpoints.is_intact(service.store, job_id, row):
            return
        with service.changing(job_id) as (tx, job):
            still_listed = tx.session.get(CheckpointRow, (job.number, row.id))
            if still_listed and job.state in ("queued", "running", "paused"):
                drop_damaged(tx, job, still_listed)


def _prepare_retry(tx: Transaction, job: JobRow, *, go_further: bool) -> CheckpointRow | None:
    """Returns the newest healthy checkpoint or, if a retry from it just diverged, the one before.

    It goes back further only with `go_further`, and then sets the newest one aside unless another
    already is.
    """
    rows = checkpoints.healthy(tx.session, job)
    if go_further and len(rows) > 1 and rows[-1].step == job.retried_from:
        # If the settings are to blame, every retry will fail and this will be the best result.
        if not checkpoints.set_aside(tx.session, job):
            rows[-1].set_aside_after = job.last_event
        return rows[-2]
    return checkpoints.newest(rows)
