"""Jobs, workers, checkpoints and files as the API shows them."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from sqlalchemy import ColumnElement, func, or_, select, tuple_
from sqlalchemy.orm import Session

from gradrail._metrics import scores_among
from gradrail._protocol import EPSILON, result_files
from gradrail._spec.explain import show
from gradrail._spec.needs import ANY_CODE
from gradrail._spec.uploads import CODE_FILE, uploads_of
from gradrail.resources import NOT_JUDGED, Checkpoint, Dataset, FileInfo, Job, Page, Verdict, Worker

from . import datasets
from .context import Service, find_job
from .history import read_cursor
from .queue import checkpoints, gangs, placement, store_outages
from .refusals import Gone, NotFound
from .storage.files import job_key
from .storage.tables import JobRow, WorkerRow

_DATABASE_FULL = (
    "The database's disk is full. The job keeps its steps, and goes on by itself once there is "
    "room. Free some space. Do not roll the job back."
)


def job(service: Service, job_id: str) -> Job:
    with service.database.reading() as session:
        return describe(service, session, [find_job(session, job_id)])[0]


def jobs(service: Service, after: str | None, limit: int, **wanted: str | None) -> Page[Job]:
    """Returns a page of the jobs that match the filters, newest first."""
    before = read_cursor(after)[0] if after else 2**62
    if state := wanted.pop("state", None):
        # The state is written as a range, or PostgreSQL would scan every newer job of another
        # state.
        place = tuple_(JobRow.state, JobRow.number)
        query = select(JobRow).where(JobRow.state >= state, place < (state, before))
        query = query.order_by(JobRow.state.desc())
    else:
        query = select(JobRow).where(JobRow.number < before)
    query = query.where(*_matching(**wanted)).order_by(JobRow.number.desc())
    with service.database.reading() as session:
        rows = list(session.scalars(query.limit(limit + 1)))
        items = describe(service, session, rows[:limit])
    return Page[Job](items=items, next=str(rows[limit - 1].number) if rows[limit:] else None)


def count_jobs(service: Service, **wanted: str | None) -> int:
    row = service.database.first_row(select(func.count(JobRow.number)).where(*_matching(**wanted)))
    return int(row[0]) if row else 0


def _matching(search: str | None = None, **equal: str | None) -> Iterator[ColumnElement[bool]]:
    yield from (getattr(JobRow, field) == value for field, value in equal.items() if value)
    for word in (search or "").split():
        # SQLite ignores the case of ASCII letters only.
        spellings = {word, word.lower(), word.capitalize(), word.upper()}
        ids = (it.startswith(word.lower(), autoescape=True) for it in (JobRow.id, JobRow.group))
        yield or_(*(JobRow.name.icontains(it, autoescape=True) for it in spellings), *ids)


def model(service: Service, name: str) -> Job:
    return job(service, published_id(service, name))


def published_id(service: Service, name: str) -> str:
    query = select(JobRow.id).filter_by(published_as=name)
    newest_first = query.order_by(JobRow.finished_at.desc(), JobRow.number.desc())
    if row := service.database.first_row(newest_first.limit(1)):
        return str(row.id)
    raise NotFound(
        f"Nothing is published as {show(name)}. A job is, once it has that `publish_as`, "
        "succeeds, meets its targets and is not ruined."
    )


def workers(service: Service) -> Page[Worker]:
    with service.database.reading() as session:
        fleet = placement.fleet(service, session)
    return Page[Worker](items=[_worker(row, held) for row, held in fleet], next=None)


def _worker(row: WorkerRow, held: JobRow | None) -> Worker:
    plugins = [name for name in row.networks if name != ANY_CODE]
    own: dict[str, Any] = {"job": held and held.id, "job_name": held and held.name}
    own |= {"networks": plugins, "allow_code": ANY_CODE in row.networks}
    return Worker.model_validate(vars(row) | own)


def open_code(service: Service, job_id: str) -> tuple[BinaryIO, Dataset]:
    with service.database.reading() as session:
        if not (digest := uploads_of(find_job(session, job_id).spec).get(CODE_FILE)):
            raise NotFound(f"Job {job_id} has no code of its own.")
        upload = datasets.find(session, digest)
    return datasets.open_intact(service, upload), upload


def job_checkpoints(service: Service, job_id: str) -> Page[Checkpoint]:
    with service.database.reading() as session:
        rows = checkpoints.current(session, find_job(session, job_id))
    items = [checkpoints.describe(row, rows) for row in rows]
    for item, row in zip(items, rows, strict=True):
        if row.verdict:
            item.verdict = Verdict(**row.verdict)
            item.scores = scores_among(item.verdict.figures)
    return Page[Checkpoint](items=items, next=None)


def open_file(
    service: Service, job_id: str, name: str, step: int | None
) -> tuple[BinaryIO, FileInfo]:
    """Opens a file of the result, or of the checkpoint at `step`, after verifying its checksum."""
    with service.database.reading() as session:
        row = find_job(session, job_id)
        by_step = {checkpoint.step: checkpoint for checkpoint in checkpoints.current(session, row)}
    steps = ", ".join(map(str, by_step))
    others = f"Ask for a `step` among: {steps}." if by_step else "It has no checkpoints."
    if step is None:
        if not row.result:
            raise NotFound(f"Job {job_id} is {row.state} and has no result. {others}")
        step = row.result["step"]
    if step not in by_step:
        raise NotFound(f"Job {job_id} has no checkpoint at step {step}. {others}")
    files = by_step[step].files
    if name not in files:
        names = ", ".join(result_files(files))
        raise NotFound(f"Job {job_id} has no file {show(name)}. It has: {names}.")
    key, info = job_key(job_id, by_step[step].id, name), FileInfo(**files[name])
    if not service.store.is_intact(key, info):
        raise Gone(f"{name} of step {step} is missing from the file store or damaged. {others}")
    return service.store.open(key), info


def describe(service: Service, session: Session, rows: list[JobRow]) -> list[Job]:
    any_waiting = any(row.state == "queued" for row in rows)
    fleet = placement.fleet(service, session) if any_waiting else []
    reserved = placement.reservations(session, fleet, service.clock())
    described = []
    for row in rows:
        followers = [member.worker_id for member in gangs.members_of(session, row) if member.rank]
        derived: dict[str, Any] = {
            "worker": row.worker_id,
            "workers": [row.worker_id, *followers] if row.worker_id else [],
            "device_hours": row.device_seconds / 3600,
            "verdict": row.verdict or NOT_JUDGED,
            "scores": scores_among(row.verdict["figures"] if row.verdict else row.latest),
            "published": row.published_as is not None,
        }
        if row.ledger:
            spent = derived["epsilon_spent"] = row.ledger["epsilon"]
            derived["latest"] = {**row.latest, EPSILON: spent} if row.latest else {}
        if row.state == "queued":
            code, why = placement.why_waiting(row, fleet, reserved, service.clock())
            derived["reason_code"] = code
            derived["reason"] = f"{row.reason} {why}" if row.reason else why
        # This reason is derived here, because a full database cannot store it.
        elif row.state == "running" and service.database_is_full:
            derived["reason_code"], derived["reason"] = store_outages.CODE, _DATABASE_FULL
        described.append(Job.model_validate({**vars(row), **derived}))
    return described
