"""Hands the next job to a worker."""

from contextlib import suppress

from sqlalchemy import delete, select

from gradrail._protocol import STATE_FILE, Assignment, Claim, Start, WorkerInfo, uploads_of
from gradrail.resources import Dataset

from .. import datasets
from ..context import Service, Transaction
from ..refusals import NotFound
from ..storage.tables import JobRow, WorkerRow
from . import budgets, checkpoints, placement, states, tunings


def claim(service: Service, request: Claim) -> Assignment | None:
    with service.transaction() as tx:
        worker = _register(tx, request.worker)
        job = tx.session.scalar(
            select(JobRow).filter_by(worker_id=worker.id, claim_key=request.key)
        )
        if not job:
            # SQLite has no row locks and needs none: its writers take turns.
            job = tx.session.scalar(
                select(JobRow)
                .where(placement.waiting_for(worker))
                .order_by(*placement.QUEUE_ORDER)
                .limit(1)
                .with_for_update(skip_locked=True)
            )
            if not job:
                return None
            _lease(tx, job, worker, request.key)
        return Assignment(
            spec=job.initial_spec,
            job_id=job.id,
            attempt=job.attempt,
            accelerator=request.worker.accelerator,
            replicas=job.replicas_in_use,
            start=_start(tx, job),
            datasets=_datasets(tx, job),
            ledger=budgets.of(job),
            tunings=tunings.of(job),
            backoff=job.backoff,
            data_salt=job.data_salt,
            drill=not job.drill_over,
        )


def leave(service: Service, worker_id: str) -> None:
    with service.transaction() as tx:
        tx.session.execute(delete(WorkerRow).filter_by(id=worker_id))


def _register(tx: Transaction, info: WorkerInfo) -> WorkerRow:
    """Also locks the worker's row, so that two copies of one claim cannot take two jobs."""
    values = {**info.model_dump(exclude={"id"}), "last_seen_at": tx.now}
    tx.service.database.upsert(tx.session, WorkerRow, info.id, values)
    return WorkerRow(id=info.id, **values)


def _lease(tx: Transaction, job: JobRow, worker: WorkerRow, key: str) -> None:
    everything = 1 if worker.accelerator == "cpu" else min(worker.replicas, job.spec["batch_size"])
    job.attempt += 1
    job.worker_id, job.claim_key, job.replicas_in_use = worker.id, key, job.replicas or everything
    job.last_report, job.heard_at = 0, tx.now
    job.stalls_at = tx.now + job.spec["guard"]["stall_seconds"]
    job.started_at = job.started_at or tx.now
    states.move(tx, job, "running")


def _datasets(tx: Transaction, job: JobRow) -> dict[str, Dataset]:
    found = {}
    for file, dataset_id in uploads_of(job.spec).items():
        with suppress(NotFound):  # it was found damaged, which the worker reports
            found[file] = datasets.find(tx.session, dataset_id)
    return found


def _start(tx: Transaction, job: JobRow) -> Start | None:
    if checkpoint := checkpoints.newest(checkpoints.current(tx.session, job)):
        return Start(step=checkpoint.step, state=checkpoint.files[STATE_FILE])
    return Start(step=0, state=job.inherited, inherited=True) if job.inherited else None
