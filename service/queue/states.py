"""The one place where a job's state changes."""

import logging
from functools import partial

from sqlalchemy import delete

from gradrail.events import StateChange
from gradrail.resources import FINISHED, NOT_JUDGED, JobState, Verdict

from ..context import Transaction
from ..refusals import Conflict
from ..search import trials
from ..storage.tables import GangMemberRow, JobRow
from . import journal

logger = logging.getLogger(__name__)

TRANSITIONS: dict[JobState, set[JobState]] = {
    "queued": {"queued", "running", "paused", "cancelled"},
    "running": {"queued", "paused", "cancelling", "succeeded", "failed"},
    "paused": {"queued", "cancelled"},
    "cancelling": {"cancelled"},
    "succeeded": set(),
    "failed": set(),
    "cancelled": set(),
}
LEASED: tuple[JobState, ...] = ("running", "cancelling")
# In these states a job's result is fixed.
ENDING: frozenset[JobState] = FINISHED | {"cancelling"}


def move(
    tx: Transaction,
    job: JobRow,
    state: JobState,
    code: str | None = None,
    reason: str | None = None,
) -> None:
    """Changes the job's state and records the event, or raises if the transition is not allowed.

    Leaving the leased states fences the attempt: its later writes are refused.
    """
    if state not in TRANSITIONS[job.state]:
        raise Conflict(f"Job {job.id} is {job.state}, so it cannot become {state}.")
    job.state, job.reason_code, job.reason = state, code, reason and journal.storable(reason)
    job.retry_at = None
    if state not in LEASED:
        job.worker_id = job.claim_key = job.heard_at = job.stalls_at = job.stop_for = None
        if job.hosts > 1:
            tx.session.execute(delete(GangMemberRow).filter_by(job=job.number))
    if state == "queued":
        tx.afterwards.append(tx.service.wakeups.announce)
    change = StateChange(
        state=state, reason=job.reason, reason_code=code, step=job.step, attempt=job.attempt
    )
    if state in FINISHED:
        job.finished_at = tx.now
        change.verdict = Verdict(**job.verdict) if job.verdict else NOT_JUDGED
        if job.trial:
            trials.settle(tx.session, job)
    journal.record(tx, job, change)
    fields = {
        "job": job.id,
        "state": state,
        "reason": code,
        "attempt": job.attempt,
        "step": job.step,
    }
    tx.afterwards.append(partial(logger.info, "A job changed state.", extra={"fields": fields}))
