"""The objects that a server shares among requests, and the transaction that changes jobs."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from gradrail._config import DEFAULT_HOSTING
from gradrail._spec.explain import show
from gradrail._spec.sweeps import is_group
from gradrail.resources import FINISHED

from .event_buffers import Entry, EventBuffers
from .refusals import NotFound
from .storage.database import Database
from .storage.files import FileStore
from .storage.tables import JobRow, OrphanCandidateRow
from .telemetry import Telemetry
from .wakeups import Wakeups

if TYPE_CHECKING:
    from .tokens import Caller

logger = logging.getLogger(__name__)

# An unreferenced file is kept this long, which is longer than it takes to store any one file.
ORPHAN_SECONDS = 6 * 3600
# The database counts as full for this long after a failure. Workers retry more often than this.
_FULL_SECONDS = 5
_JOB = select(JobRow).where(JobRow.id == bindparam("id"))
_LOCKED_JOB = _JOB.with_for_update()


@dataclass
class Service:
    database: Database
    store: FileStore
    lease_seconds: float = 30.0
    webhook_url: str | None = None
    max_queued: int = DEFAULT_HOSTING.max_queued
    max_streams: int = DEFAULT_HOSTING.max_streams
    own_secret: str | None = None
    """The token of the worker and client inside `gradrail up` and `run`. It is never stored."""
    is_locked: bool = False
    recent_callers: dict[str | None, tuple[float, "Caller"]] = field(default_factory=dict)
    """Maps a token's secret to the time of its last lookup and its caller."""
    open_streams: int = 0
    database_full_at: float = -math.inf
    """When a request last failed because the database's disk was full."""
    telemetry: Telemetry = field(default_factory=Telemetry)
    clock: Callable[[], float] = time.time
    wakeups: Wakeups = field(default_factory=Wakeups)
    request_wakeups: Wakeups = field(default_factory=Wakeups)
    """For workers that wait for a request, and clients that wait for its answer."""
    event_buffers: EventBuffers = field(default_factory=EventBuffers)

    @property
    def database_is_full(self) -> bool:
        return self.clock() - self.database_full_at < _FULL_SECONDS

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        with self.database.writing() as session:
            transaction = Transaction(self, session, self.clock())
            yield transaction
            # Cleanup is also scheduled, in case the removal below fails or never runs.
            for key in transaction.unwanted_files:
                transaction.schedule_cleanup(key)
        for note in transaction.afterwards:
            note()
        for job, entries in transaction.news.items():
            self.event_buffers.publish(job.id, job.last_event, job.state in FINISHED, entries)
        for key in transaction.unwanted_files:
            try:
                self.store.remove(key)
            except OSError as error:
                # The change is already committed, so the request must still succeed.
                logger.warning("Could not remove %s, which is tried again later. %s", key, error)

    def put(self, key: str, file: BinaryIO, under: str) -> None:
        """Stores a file, and schedules a cleanup of the key `under` in case nothing uses it."""
        with self.transaction() as tx:
            tx.schedule_cleanup(under)
        self.store.put(key, file)

    @contextmanager
    def changing(self, job_id: str) -> Iterator[tuple["Transaction", JobRow]]:
        """Yields a transaction and the job's row, locked."""
        with self.transaction() as transaction:
            yield transaction, find_job(transaction.session, job_id, lock=True)


@dataclass
class Transaction:
    service: Service
    session: Session
    now: float
    # These are acted on only after the commit.
    news: dict[JobRow, list[Entry]] = field(default_factory=dict)
    unwanted_files: list[str] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)

    def schedule_cleanup(self, key: str) -> None:
        """Schedules the files under the key for removal, unless something needs them by then."""
        self.service.database.upsert(
            self.session, OrphanCandidateRow, key, {"due_at": self.now + ORPHAN_SECONDS}
        )


def find_job(session: Session, job_id: str, *, lock: bool = False) -> JobRow:
    # A malformed id is not sent to the database, because PostgreSQL raises an error for a NUL.
    could_be_id = re.fullmatch(r"[0-9a-f]{1,32}", job_id)
    if job := could_be_id and session.scalar(_LOCKED_JOB if lock else _JOB, {"id": job_id}):
        return job
    remedy = "A job goes by its whole id, not its name; `gradrail list` shows both."
    if is_group(job_id):
        remedy = f"That is a group's id. `gradrail show {job_id}` lists its jobs."
    raise NotFound(f"There is no job {show(job_id)}. {remedy}")
