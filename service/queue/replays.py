"""Requests to diagnose a step. Any suitable worker replays it on its CPU, even while it trains."""

from typing import BinaryIO

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gradrail._protocol import Assignment, Claim, ReplayOrder, ReplayReport, Start, state_file_among
from gradrail._revisions import REVISION
from gradrail._spec.uploads import uploads_of
from gradrail.errors import SpecError
from gradrail.resources import Diagnosis, Pending

from .. import datasets, history
from ..context import Service, Transaction, find_job
from ..refusals import Conflict, Gone, NotFound, TooMany
from ..storage.files import job_key
from ..storage.tables import CheckpointRow, JobRow, ReplayRow, WorkerRow
from . import checkpoints, conditions, journal, placement, tunings

MAX_WAITING, _MAX_TRIES = 100, 3
_MAX_REPLICAS = 8


def request(service: Service, job_id: str, step: int) -> Diagnosis | Pending:
    """Returns the step's diagnosis if there is one, and otherwise has it made."""
    with service.changing(job_id) as (tx, job):
        row = tx.session.get(ReplayRow, (job.number, step))
        if row and row.failure:
            tx.session.delete(row)
            tx.session.flush()
        if (not row or row.failure) and not history.diagnosis_of(tx.session, job, step):
            _check_replayable(tx, job, step)
            tx.session.add(ReplayRow(job=job.number, step=step, due_at=tx.now))
    return look_up(service, job_id, step)


def look_up(service: Service, job_id: str, step: int) -> Diagnosis | Pending:
    with service.database.reading() as session:
        job = find_job(session, job_id)
        if found := history.diagnosis_of(session, job, step):
            return found
        if not (row := session.get(ReplayRow, (job.number, step))):
            raise NotFound(f"Step {step} has no diagnosis. `gradrail explain --step` makes one.")
        if row.diagnosis:
            return Diagnosis(**row.diagnosis)
        if row.failure:
            raise Conflict(f"Step {step} could not be replayed. {row.failure}")
        _check_has_worker(service, session, job)
    return Pending(
        detail="A worker is replaying it." if row.claim_key else "It waits for a worker."
    )


def _check_replayable(tx: Transaction, job: JobRow, step: int) -> None:
    if job.ledger:
        raise Conflict(
            f"Job {job.id} is private. Its batches and noise are secret and were never kept, so no "
            "step can be replayed."
        )
    rows = checkpoints.current(tx.session, job)
    if not rows or not rows[0].step < step <= job.step:
        first = rows[0].step + 1 if rows else job.step + 1
        known = f"steps {first} to {job.step}" if first <= job.step else "no step"
        raise SpecError.at(
            "step",
            f"{step} cannot be replayed. A step needs a checkpoint before it, so job {job.id} can "
            f"replay {known}. `checkpoints.keep` sets how many are kept.",
        )
    _check_has_worker(tx.service, tx.session, job)
    waiting = select(func.count()).where(ReplayRow.due_at.is_not(None))
    if (tx.session.scalar(waiting) or 0) >= MAX_WAITING:
        raise TooMany(f"{MAX_WAITING} replays are waiting, which is the limit. Try again later.")


def _check_has_worker(service: Service, session: Session, job: JobRow) -> None:
    if not any(_can_replay(worker, job) for worker, _ in placement.fleet(service, session)):
        raise Conflict(
            "A worker must replay that step, and none is connected that is well, up to date and "
            "has the job's engine, networks and data. Start one with `gradrail worker`."
        )


def _can_replay(worker: WorkerRow, job: JobRow) -> bool:
    is_fit = (
        worker.revision >= REVISION and not worker.trouble and worker.only_job in (None, job.id)
    )
    is_fit &= job.engine in (None, worker.engine)
    return is_fit and not placement.unprovided(placement.needs_of(job), [worker])


def claim(service: Service, asking: Claim) -> Assignment | None:
    """A replay whose worker has been silent for a lease is due again."""
    worker = WorkerRow(**asking.worker.model_dump())
    due = select(JobRow, ReplayRow.step).join(ReplayRow).where(ReplayRow.due_at <= service.clock())
    with service.database.reading() as session:
        waiting = session.execute(due.order_by(ReplayRow.due_at)).all()
    for job_id, step in [(job.id, step) for job, step in waiting if _can_replay(worker, job)]:
        with service.changing(job_id) as (tx, job):
            row = tx.session.get(ReplayRow, (job.number, step))
            is_free = row and row.due_at is not None and row.due_at <= tx.now
            if row and is_free and (found := _lease(tx, job, row, asking.key)):
                return found
    return None


def _lease(tx: Transaction, job: JobRow, row: ReplayRow, key: str) -> Assignment | None:
    earlier = [it for it in checkpoints.current(tx.session, job) if it.step < row.step]
    if not earlier or row.tries >= _MAX_TRIES:
        row.due_at = None
        row.failure = "Its workers were lost." if earlier else "Its checkpoint has been dropped."
        return None
    start, name = earlier[-1], state_file_among(earlier[-1].files)
    row.tries, row.due_at = row.tries + 1, tx.now + tx.service.lease_seconds
    row.claim_key, row.checkpoint = key, start.id
    [recorded] = history.current_steps(tx.session, job, row.step - 1, 1)
    norms = {
        name.partition("/")[0]: v for name, v in recorded.items() if name.endswith("/grad_norm")
    }
    order = ReplayOrder(step=row.step, conditions=conditions.of(job), grad_norms=norms)
    return Assignment(
        spec=job.initial_spec,
        job_id=job.id,
        replicas=min(order.conditions_at(row.step).replicas, _MAX_REPLICAS),
        start=Start(step=start.step, state=start.files[name], filename=name),
        datasets=datasets.of_spec(tx.session, job.spec),
        tunings=[tuning for tuning in tunings.of(job) if tuning.step is not None],
        replay=order,
    )


def receive(service: Service, job_id: str, step: int, key: str, report: ReplayReport) -> None:
    with service.changing(job_id) as (tx, job):
        row = _held(tx.session, job, step, key)
        row.diagnosis = report.diagnosis.model_dump(mode="json") if report.diagnosis else None
        row.failure = report.failure and journal.storable(report.failure)
        row.due_at = None if row.diagnosis or row.failure else tx.now + service.lease_seconds


def open_dataset(service: Service, job_id: str, step: int, key: str, name: str) -> BinaryIO:
    with service.database.reading() as session:
        _held(session, job := find_job(session, job_id), step, key)
        dataset = datasets.find(session, uploads_of(job.spec).get(name, ""))
    return datasets.open_intact(service, dataset)


def open_start(service: Service, job_id: str, step: int, key: str) -> BinaryIO:
    with service.database.reading() as session:
        job = find_job(session, job_id)
        start = session.get(CheckpointRow, (job.number, _held(session, job, step, key).checkpoint))
    try:
        if start:
            return service.store.open(job_key(job.id, start.id, state_file_among(start.files)))
    except FileNotFoundError:
        pass
    raise Gone("Its checkpoint has been dropped.")


def _held(session: Session, job: JobRow, step: int, key: str) -> ReplayRow:
    row = session.get(ReplayRow, (job.number, step))
    if not row or row.claim_key != key or row.due_at is None:
        raise Conflict(f"This worker does not hold a replay of step {step} of job {job.id}.")
    return row
