"""Hands the next job to a worker."""

from functools import partial

from sqlalchemy import delete, select, update

from gradrail._protocol import Assignment, Claim, WorkerInfo
from gradrail._revisions import without_unused_fields
from gradrail._spec.uploads import NETWORK_FILES

from .. import datasets
from ..context import Service, Transaction
from ..refusals import Forbidden
from ..storage.tables import JobRow, WorkerRow
from . import budgets, checkpoints, conditions, gangs, placement, states, tunings

# The number of queued jobs that a claim considers. If concurrent claims have locked them all, it
# has to ask again.
_MAX_CANDIDATES = 100


def claim(service: Service, request: Claim, token: str | None = None) -> Assignment | None:
    with service.transaction() as tx:
        pool = gangs.lock_pool(tx, request.worker.pool)
        worker = _register(tx, request.worker, token)
        member = gangs.claim_membership(tx, worker, request.key)
        mine = (
            {"number": member.job} if member else {"worker_id": worker.id, "claim_key": request.key}
        )
        job = tx.session.scalar(select(JobRow).filter_by(**mine))
        if not (job := job or _lease_next(tx, worker, request.key, pool)):
            return None
        tx.session.execute(update(WorkerRow).filter_by(id=worker.id).values(asked_at=None))
        assignment = Assignment(
            spec=without_unused_fields(job.initial_spec),
            job_id=job.id,
            attempt=job.attempt,
            accelerator=request.worker.accelerator,
            replicas=job.replicas_in_use,
            gang=gangs.describe(tx.session, job, member.rank if member else 0),
            ledger=budgets.of(job),
            tunings=tunings.of(job),
            backoff=job.backoff,
            data_salt=job.data_salt,
            drill=not job.drill_over,
        )
        assignment.datasets = datasets.of_spec(tx.session, job.spec)
        if member:  # a follower gets its state and batches from the chief
            own = assignment.datasets.keys() & NETWORK_FILES
            assignment.datasets = {file: assignment.datasets[file] for file in own}
        elif found := checkpoints.starting_state(tx.session, job):
            assignment.start = found[0]
        return assignment


def leave(service: Service, worker_id: str, token: str | None = None) -> None:
    with service.transaction() as tx:
        _check_owner(tx, worker_id, token)
        tx.session.execute(delete(WorkerRow).filter_by(id=worker_id))
        gangs.abandon(tx, worker_id)


def _check_owner(tx: Transaction, worker_id: str, token: str | None) -> None:
    if token and tx.session.scalar(select(WorkerRow.token).filter_by(id=worker_id)) not in (
        None,
        token,
    ):
        raise Forbidden(f"Worker {worker_id} came with another token.")


def _register(tx: Transaction, info: WorkerInfo, token: str | None) -> WorkerRow:
    """Adds or updates the worker's row, and returns a copy of it.

    This also locks the row, so that two copies of one claim cannot take two jobs.
    """
    _check_owner(tx, info.id, token)
    values = info.model_dump(exclude={"id"}) | {"token": token}
    values |= {"last_seen_at": tx.now, "asked_at": tx.now}
    tx.service.database.upsert(tx.session, WorkerRow, info.id, values)
    return WorkerRow(id=info.id, **values)


def _lease_next(
    tx: Transaction, worker: WorkerRow, key: str, pool: set[str] | None
) -> JobRow | None:
    # The worker may still be a member of a gang whose attempt it has abandoned.
    if worker.trouble or gangs.is_member(tx.session, worker):
        return None
    # SQLite has no row locks and needs none: its writers take turns.
    first = select(JobRow).order_by(*placement.QUEUE_ORDER).with_for_update(skip_locked=True)
    gang = None if pool is None else gangs.gathering(tx, worker, pool)
    alone = first.where(placement.waiting_for(worker, _MAX_CANDIDATES, tx.now)).limit(1)
    if job := tx.session.scalar(alone.where(placement.ahead_of(gang.job)) if gang else alone):
        _lease(tx, job, [worker], key)
    elif gang and len(gang.idle) + 1 >= (hosts := gang.job.hosts):
        unchanged = {"number": gang.job.number, "hosts": hosts, "replicas": gang.job.replicas}
        query = first.filter_by(state="queued", **unchanged)
        if job := tx.session.scalar(query.execution_options(populate_existing=True)):
            _lease(tx, job, members := [worker, *gang.idle[: hosts - 1]], key)
            gangs.add_members(tx, job, members)
            tx.afterwards.append(tx.service.wakeups.announce)
    return job


def _lease(tx: Transaction, job: JobRow, members: list[WorkerRow], key: str) -> None:
    offered = 1 if members[0].accelerator == "cpu" else min(worker.replicas for worker in members)
    everything = min(offered, job.spec["batch_size"] // job.hosts) * job.hosts
    job.attempt += 1
    job.worker_id, job.claim_key = members[0].id, key
    job.engine = members[0].engine
    job.replicas_in_use = job.replicas or everything
    conditions.note_attempt(job, members[0].accelerator)
    job.last_report, job.heard_at = 0, tx.now
    job.stalls_at = tx.now + job.spec["guard"]["stall_seconds"]
    if not job.started_at:
        tx.afterwards.append(partial(tx.service.telemetry.waits.observe, tx.now - job.created_at))
    job.started_at = job.started_at or tx.now
    states.move(tx, job, "running")
