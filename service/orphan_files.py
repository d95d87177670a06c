"""Removes files that an upload or a deletion left behind when it was cut short.

A key is recorded in the database before its file is written, or in the transaction that deletes its
row. Only recorded keys are ever removed, so a store that is opened with an old backup or the wrong
database loses nothing.
"""

import logging

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from .context import ORPHAN_SECONDS, Service
from .queue.states import LEASED
from .storage.files import StoreError
from .storage.tables import CheckpointRow, DatasetRow, JobRow, OrphanCandidateRow, RequestRow

logger = logging.getLogger(__name__)

_AT_ONCE = 500


def sweep(service: Service) -> None:
    due = select(OrphanCandidateRow).where(OrphanCandidateRow.due_at <= service.clock())
    with service.database.reading() as session:
        rows = session.scalars(due.order_by(OrphanCandidateRow.due_at).limit(_AT_ONCE)).all()
    for row in rows:
        with service.database.reading() as session:
            is_as_noted = session.scalar(due.filter_by(id=row.id, due_at=row.due_at))
            is_wanted = _is_wanted(session, row.id) if is_as_noted else None
        if is_wanted is False:
            try:
                service.store.remove(row.id)
            except StoreError as error:
                # The key is rescheduled, and the other keys are still handled.
                logger.warning("Could not remove %s, which is tried again later. %s", row.id, error)
                is_wanted = None
        with service.transaction() as tx:
            if is_wanted is None:
                tx.schedule_cleanup(row.id)
            else:
                tx.session.execute(
                    delete(OrphanCandidateRow).filter_by(id=row.id, due_at=row.due_at)
                )
    service.store.remove_unfinished(service.clock() - ORPHAN_SECONDS)


def _is_wanted(session: Session, key: str) -> bool | None:
    """True if the key must be kept, False if not, and None if a running attempt may yet list it."""
    match key.split("/"):
        case ["datasets", dataset]:
            return bool(session.scalar(select(DatasetRow.number).filter_by(id=dataset)))
        case ["requests", request] | ["jobs", _, "requests", request]:
            return session.get(RequestRow, request) is not None
        case ["jobs", job_id, *checkpoint]:
            job = session.scalar(select(JobRow).filter_by(id=job_id))
            if not job or not checkpoint:
                return job is not None
            if session.get(CheckpointRow, (job.number, checkpoint[0])) is not None:
                return True
            is_running = job.state in LEASED and checkpoint[0].startswith(f"{job.attempt}-")
            return None if is_running else False
    return True
