"""Adds jobs to the queue."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from gradrail._protocol import state_file_among
from gradrail._requests import EvaluateRequest
from gradrail._revisions import revision_needed, revision_to_read
from gradrail._spec import forked
from gradrail._spec.documents import Document
from gradrail._spec.needs import needs
from gradrail._spec.sweeps import Grid, new_group_id
from gradrail._spec.uploads import uploads_of
from gradrail.errors import SpecError
from gradrail.resources import FileInfo

from .. import datasets
from ..context import Service, Transaction, find_job
from ..refusals import Conflict, Refusal, TooMany
from ..storage.files import job_key
from ..storage.tables import JobRow
from . import checkpoints, journal, states
from .resolution import Resolved, resolve, resolve_grid


def submit(
    service: Service, document: Mapping[str, Any], key: str | None = None, by: str | None = None
) -> tuple[str, bool]:
    """Queues a job, and returns its id and whether it is new. `key` is an idempotency key."""
    job, is_new = once(service, key, lambda: _queue(service, [resolve(service, document)], key, by))
    return job.id, is_new


def submit_grid(
    service: Service,
    document: Mapping[str, Any],
    grid: Grid,
    key: str | None = None,
    by: str | None = None,
) -> tuple[str, bool]:
    """Queues a job for each point of the grid, and returns the group's id and whether it is new."""

    def queue() -> JobRow:
        return _queue(service, resolve_grid(service, document, grid), key, by, new_group_id())

    return group_once(service, key, queue)


def once(service: Service, key: str | None, queue: Callable[[], JobRow]) -> tuple[JobRow, bool]:
    """Returns the job that holds the key, and whether `queue` had to make it."""
    if first := _submitted_with(service, key):
        return first, False
    try:
        return queue(), True
    except (IntegrityError, SpecError, Refusal):
        if first := _submitted_with(service, key):
            return first, False
        raise


def group_once(service: Service, key: str | None, queue: Callable[[], JobRow]) -> tuple[str, bool]:
    job, is_new = once(service, key, queue)
    if not job.group:
        raise Conflict(f"That Idempotency-Key is of job {job.id}, which is in no group.")
    return job.group, is_new


def evaluation_of(service: Service, job_id: str, asked: EvaluateRequest) -> Mapping[str, Any]:
    with service.database.reading() as session:
        job = find_job(session, job_id)
        asked.check(job.id, job.spec)
        step = checkpoints.to_use(session, job, asked.step).step
    return fork_of(service, job_id, asked.changes(job.id, job.spec), step)


def fork_of(
    service: Service, job_id: str, changes: Mapping[str, Any], step: int | None
) -> Document:
    with service.database.reading() as session:
        job = find_job(session, job_id)
    return forked(job.id, job.spec, job.submitted_spec, changes, step)


def _queue(
    service: Service,
    specs: list[Resolved],
    key: str | None,
    by: str | None,
    group: str | None = None,
) -> JobRow:
    """Queues all the jobs or none. Returns the first, which holds the key."""
    jobs = [new_job(resolved, by, group) for resolved in specs]
    jobs[0].idempotency_key = key
    with adding(service, jobs):
        for job, resolved in zip(jobs, specs, strict=True):
            inherit(service, job, resolved)
        with service.transaction() as tx:
            insert(tx, jobs)
            for job, resolved in zip(jobs, specs, strict=True):
                enqueue(tx, job, resolved)
    return jobs[0]


@contextmanager
def adding(service: Service, jobs: list[JobRow]) -> Iterator[None]:
    """Removes the files that were copied for the jobs, if these are refused."""
    try:
        yield
    except (IntegrityError, SpecError, Refusal):
        for job in jobs:
            if job.spec["init_from"]:
                service.store.remove(job_key(job.id))
        raise


def insert(tx: Transaction, jobs: list[JobRow]) -> None:
    _check_room(tx, len(jobs))
    for dataset in sorted({d for job in jobs for d in uploads_of(job.spec).values()}):
        # The lock keeps the dataset from being deleted before the commit.
        datasets.find(tx.session, dataset, lock=True)
    for job in jobs:
        job.created_at = job.updated_at = tx.now
        tx.session.add(job)
        tx.session.flush()


def enqueue(tx: Transaction, job: JobRow, resolved: Resolved) -> None:
    states.move(tx, job, "queued")
    for warning in resolved.warnings:
        journal.alert(tx, job, "too_large", "warning", warning)


def _check_room(tx: Transaction, count: int) -> None:
    limit, queued = tx.service.max_queued, select(JobRow.number).filter_by(state="queued")
    # Usually fewer jobs than the limit have ever been created, which is quicker to check.
    if (tx.session.scalar(select(func.max(JobRow.number))) or 0) + count <= limit:
        return
    if count > limit or tx.session.scalar(queued.offset(limit - count).limit(1)):
        raise TooMany(
            f"The queue is limited to {limit:,} jobs. Wait or cancel some, or start the server "
            "with a higher --max-queued."
        )


def new_job(resolved: Resolved, by: str | None, group: str | None = None) -> JobRow:
    document, spec, _, ledger, _, overrides = resolved
    complete = spec.model_dump(mode="json")
    return JobRow(
        id=secrets.token_hex(6),
        group=group,
        overrides=to_jsonable_python(overrides),
        submitted_by=by,
        submitted_spec=to_jsonable_python(document),  # YAML also has dates
        initial_spec=complete,
        spec=complete,
        ledger=ledger and ledger.model_dump(),
        name=spec.name,
        priority=spec.priority,
        accelerator=spec.resources.accelerator,
        replicas=spec.resources.replicas,
        hosts=spec.resources.hosts,
        engine=spec.engine,
        **needs(spec)._asdict(),
        revision=revision_needed(complete),
        state="queued",
    )


def _submitted_with(service: Service, key: str | None) -> JobRow | None:
    if key is None:
        return None
    with service.database.reading() as session:
        return session.scalar(select(JobRow).filter_by(idempotency_key=key))


def inherit(service: Service, job: JobRow, resolved: Resolved) -> None:
    """Copies a fork's state from its parent, so that nothing done to the parent can remove it."""
    origin, source = resolved.spec.init_from, resolved.source
    if not (origin and source):
        return
    name = state_file_among(source.files)
    state, original = FileInfo(**source.files[name]), job_key(origin.job, source.id, name)
    if not copy_file(service, original, job, f"{checkpoints.INHERITED}/{name}", state):
        raise SpecError.at(
            "init_from.step", f"the checkpoint of step {source.step} is damaged. Use another."
        )
    job.inherited = state.model_dump() | {"filename": name}
    job.revision = max(job.revision, revision_to_read(name))
    if job.network and not job.engine:  # a user's code may suit only the engine that it ran on
        with service.database.reading() as session:
            job.engine = session.scalar(select(JobRow.engine).filter_by(id=origin.job))


def copy_file(service: Service, original: str, job: JobRow, path: str, info: FileInfo) -> bool:
    """Copies a stored file to that path among the job's own, and returns True if it is intact."""
    key = job_key(job.id, path)
    with suppress(FileNotFoundError), service.store.open(original) as file:
        service.put(key, file, under=job_key(job.id))
    return service.store.is_intact(key, info)
