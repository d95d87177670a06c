"""What users can do to a job once it is submitted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import select, sql

from gradrail.resources import FINISHED

from ..context import Service, Transaction
from ..refusals import Conflict
from ..storage.files import job_key
from ..storage.tables import CheckpointRow, JobRow, SearchRow
from . import checkpoints, endings, journal, recovery, states, tunings

MAX_ACTIONS = 1000


@contextmanager
def _steering(
    service: Service, job_id: str, action: str, by: str | None, detail: Mapping[str, Any] = {}
) -> Iterator[tuple[Transaction, JobRow]]:
    """Yields a transaction and the locked job, then records who acted if anything changed."""
    with service.changing(job_id) as (tx, job):
        before = job.last_event, job.stop_for, job.spec, job.published_as
        yield tx, job
        if before != (job.last_event, job.stop_for, job.spec, job.published_as):
            _record(tx, job, action, by, detail)


def _record(
    tx: Transaction, job: JobRow, action: str, by: str | None, detail: Mapping[str, Any]
) -> None:
    done = {"action": action, "by": by, "at": tx.now, "detail": dict(detail)}
    job.actions, job.updated_at = [*job.actions[1 - MAX_ACTIONS :], done], tx.now


def cancel(
    service: Service, job_id: str, to_step: int | None = None, by: str | None = None
) -> None:
    recovery.drop_damaged_checkpoints(service, job_id, to_step)
    with _steering(service, job_id, "cancel", by) as (tx, job):
        if job.state in ("cancelling", "cancelled"):
            return
        _require_unfinished(job, "cancelled")
        _cancel(tx, job, to_step)


def cancel_with_group(tx: Transaction, job: JobRow, by: str | None) -> None:
    _cancel(tx, job, None)
    _record(tx, job, "cancel", by, {"group": job.group})


def stop_for_budget(service: Service, job_id: str) -> None:
    """Has a trial save its step and end, because its search has used its device hours."""
    with service.changing(job_id) as (tx, job):
        if job.state == "running":
            job.stop_for = "budget"
        elif job.state not in states.ENDING:
            _cancel(tx, job, None)


def _cancel(tx: Transaction, job: JobRow, to_step: int | None) -> None:
    result = _restore_checkpoint(tx, job, to_step)
    recovery.go_back(tx, job, result, "The job was cancelled.")
    endings.record_result(tx, job, result)
    reason = "It was cancelled before its first checkpoint, so it has no result."
    if result:
        tunings.drop_unused(job, result.step)
        reason = f"It was cancelled, and its result is the checkpoint of step {result.step}."
    states.move(tx, job, "cancelling" if job.worker_id else "cancelled", "cancelled", reason)


def pause(service: Service, job_id: str, by: str | None = None) -> None:
    with _steering(service, job_id, "pause", by) as (tx, job):
        _require_unfinished(job, "paused")
        if job.state == "running":
            job.stop_for = "pause"  # it is paused when the trainer's checkpoint arrives
        elif job.state == "queued":
            states.move(tx, job, "paused", "paused", f"Paused at step {job.step}.")


def resume(service: Service, job_id: str, by: str | None = None) -> None:
    with _steering(service, job_id, "resume", by) as (tx, job):
        _require_unfinished(job, "resumed")
        if job.state == "paused":
            states.move(tx, job, "queued")
        elif job.stop_for == "pause":
            job.stop_for = None


def roll_back(
    service: Service, job_id: str, to_step: int | None = None, by: str | None = None
) -> None:
    recovery.drop_damaged_checkpoints(service, job_id, to_step)
    with _steering(service, job_id, "rollback", by) as (tx, job):
        _require_unfinished(job, "rolled back")
        recovery.roll_back(
            tx, job, _restore_checkpoint(tx, job, to_step), "The job was rolled back on request."
        )
        message = f"Rolled back to step {job.step} on request. Training goes on from there."
        journal.alert(tx, job, "rollback", "info", message)
        states.move(tx, job, "queued", "rolled_back", message)


def tune(service: Service, job_id: str, patch: Mapping[str, Any], by: str | None = None) -> None:
    change: dict[str, Any] = {}
    with _steering(service, job_id, "tune", by, change) as (tx, job):
        _require_unfinished(job, "tuned")
        change |= tunings.add(tx, job, patch)
        if job.trial and change.keys() - {"priority", "resources"}:
            raise Conflict(
                f"Job {job.id} is a trial of search {job.group}, whose score must be that of its "
                "settings. Only its priority and resources can be tuned. `fork` it instead."
            )


def withdraw(service: Service, job_id: str, by: str | None = None) -> None:
    with _steering(service, job_id, "withdraw", by) as (tx, job):
        if job.state != "succeeded":
            raise Conflict(f"Job {job.id} is {job.state}. Only a succeeded job is ever published.")
        job.published_as, job.updated_at = None, tx.now


def delete(service: Service, job_id: str) -> None:
    with service.changing(job_id) as (tx, job):
        if job.state not in FINISHED:
            raise Conflict(f"Job {job.id} is {job.state}. Cancel it, or let it finish, first.")
        tx.session.delete(job)
        tx.unwanted_files.append(job_key(job.id))
        group = job.group if job.trial else None
    if group:  # a search that has ended goes with its last job
        with service.transaction() as tx:
            is_over = (SearchRow.id == group) & (SearchRow.state != "running")
            has_jobs = select(JobRow.number).filter_by(group=group).exists()
            tx.session.execute(sql.delete(SearchRow).where(is_over, ~has_jobs))


def _restore_checkpoint(tx: Transaction, job: JobRow, to_step: int | None) -> CheckpointRow | None:
    """Returns the checkpoint at `to_step`, or the furthest healthy one if no step is given.

    A checkpoint that was set aside is restored if it is the one chosen, and discarded otherwise.
    """
    aside = checkpoints.set_aside(tx.session, job)
    if to_step is None or (aside and aside.step == to_step):
        return endings.restore_furthest_checkpoint(tx, job)
    checkpoints.discard_set_aside(tx, job)
    return checkpoints.chosen(tx.session, job, to_step, "to_step")


def _require_unfinished(job: JobRow, done: str) -> None:
    if job.state in states.ENDING:
        state = f"has {job.state}" if job.state in ("succeeded", "failed") else f"is {job.state}"
        raise Conflict(
            f"Job {job.id} {state}, so it cannot be {done}. "
            "`extend` trains it on, and `fork` starts a new job from one of its checkpoints."
        )
