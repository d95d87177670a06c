"""Reads a job's log: as pages of steps, alerts and printed lines, and as the event stream."""

import math
import re
import sys
import zlib
from collections.abc import Collection, Iterator

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from gradrail._protocol import MAX_BLOCK_STEPS
from gradrail._spec.explain import show
from gradrail.errors import SpecError
from gradrail.events import Rewind
from gradrail.resources import (
    FINISHED,
    Alert,
    Diagnosis,
    LayerSample,
    LogLine,
    MetricsPage,
    Page,
    Step,
)

from .context import Service, find_job
from .event_buffers import Entry
from .storage import blocks
from .storage.tables import EventRow, JobRow, LayerSampleRow, LogLineRow

_ROWS_AT_ONCE = 100


def read_cursor(cursor: str | None, parts: int = 1) -> list[int]:
    """Parses a cursor of `parts` whole numbers joined by dots. A missing one gives all zeros."""
    if not cursor:
        return [0] * parts
    if not re.fullmatch(r"\.".join(["[0-9]{1,18}"] * parts), cursor):
        raise SpecError.at(
            "after", f"{show(cursor)} is not a cursor of this list. Use the `next` of a page."
        )
    return [int(part) for part in cursor.split(".")]


def current_steps(
    session: Session, job: JobRow, after: int, limit: int, names: Collection[str] = ()
) -> list[Step]:
    """Returns up to `limit` steps after step `after`, leaving out superseded ones."""
    through = after + limit
    rows = session.execute(
        select(EventRow.body, EventRow.live_through)
        .where(EventRow.job == job.number)
        .where(EventRow.live_through.between(after + 1, through + MAX_BLOCK_STEPS))
        .order_by(EventRow.live_through)
    )
    parts = (
        blocks.between(blocks.unpack(body, names), after, min(live or 0, through))
        for body, live in rows
    )
    return [step for part in parts for step in blocks.steps(part)]


def metrics(
    service: Service, job_id: str, after: str | None, limit: int, names: Collection[str] = ()
) -> MetricsPage:
    """Returns the next page of current steps, and where to rewind to if the job has gone back.

    The cursor holds the job's last event at the previous poll, and the client's last step.
    """
    known_event, held = read_cursor(after, 2)
    with service.database.reading() as session:
        job = find_job(session, job_id)
        rewinds = session.scalars(_events(job, known_event).filter_by(type="rewind"))
        kept = min([held, *(Rewind.model_validate_json(row.body).to_step for row in rewinds)])
        items = current_steps(session, job, kept, limit, names)
    return MetricsPage.model_construct(
        items=items,
        next=f"{job.last_event}.{kept + len(items)}",
        state=job.state,
        rewind_to=kept if kept < held else None,
    )


def all_metrics(service: Service, job_id: str, after: str | None, limit: int) -> MetricsPage:
    """Returns a page of all steps, superseded ones included, in the order they arrived.

    The cursor holds an event's number, and how many of that event's steps have been read.
    """
    _, event, read = read_cursor(after, 3)
    items: list[Step] = []
    with service.database.reading() as session:
        job = find_job(session, job_id)
        for row in _scan(session, job, event - 1, "metrics"):
            start = read if row.number == event else 0
            taken = blocks.steps(blocks.unpack(row.body))[start : start + limit - len(items)]
            for step in taken:
                step.update(attempt=row.attempt, superseded=step["step"] > (row.live_through or 0))
            items += taken
            event, read = row.number, start + len(taken)
            if len(items) == limit:
                break
    # The cursor has three parts, so that it cannot be mistaken for one from `metrics`.
    return MetricsPage.model_construct(items=items, next=f"0.{event}.{read}", state=job.state)


def alerts(service: Service, job_id: str, after: str | None, limit: int) -> Page[Alert]:
    bodies, cursor = _page_of(service, job_id, "alert", after, limit)
    return Page[Alert](items=[*map(Alert.model_validate_json, bodies)], next=cursor)


def diagnoses(service: Service, job_id: str, after: str | None, limit: int) -> Page[Diagnosis]:
    bodies, cursor = _page_of(service, job_id, "diagnosis", after, limit)
    return Page[Diagnosis](items=[*map(Diagnosis.model_validate_json, bodies)], next=cursor)


def diagnosis_of(session: Session, job: JobRow, step: int) -> Diagnosis | None:
    """Returns the newest diagnosis of an incident at that step, even a superseded one."""
    found = (Diagnosis.model_validate_json(row.body) for row in _scan(session, job, 0, "diagnosis"))
    return {diagnosis.step: diagnosis for diagnosis in found}.get(step)


def layer_samples(
    service: Service, job_id: str, after: str | None, limit: int, points: int | None
) -> Page[LayerSample]:
    """With `points`, returns the first sample, the last, and evenly spaced ones between."""
    [last] = read_cursor(after)
    with service.database.reading() as session:
        job, step = find_job(session, job_id), LayerSampleRow.step
        query = select(LayerSampleRow).where(LayerSampleRow.job == job.number, step > last)
        if points and (every := job.spec["guard"].get("layer_stats_every")):
            stride = every * math.ceil(max(job.step - last, 1) / every / points)
            is_an_end = (step == 1) | (step > job.step - every)
            query = query.where(is_an_end | (step % stride == 0))
        rows = session.scalars(query.order_by(step).limit(limit)).all()
    items = [LayerSample.model_validate_json(zlib.decompress(row.body)) for row in rows]
    return Page[LayerSample](items=items, next=str(rows[-1].step if rows else last))


def _page_of(
    service: Service, job_id: str, kind: str, after: str | None, limit: int
) -> tuple[list[bytes], str]:
    [last] = read_cursor(after)
    with service.database.reading() as session:
        query = _events(find_job(session, job_id), last).filter_by(type=kind)
        rows = session.scalars(query.limit(limit)).all()
    return [row.body for row in rows], str(rows[-1].number if rows else last)


def log_lines(service: Service, job_id: str, after: str | None, limit: int) -> Page[LogLine]:
    [last] = read_cursor(after)
    with service.database.reading() as session:
        query = select(LogLineRow).filter_by(job=find_job(session, job_id).number)
        query = query.where(LogLineRow.number > last).order_by(LogLineRow.number)
        rows = session.scalars(query.limit(limit)).all()
    items = [LogLine(attempt=row.attempt, text=row.text) for row in rows]
    return Page[LogLine](items=items, next=str(rows[-1].number if rows else last))


def is_drained(service: Service, job_id: str, after: int) -> bool:
    with service.database.reading() as session:
        job = find_job(session, job_id)
    return job.state in FINISHED and after >= job.last_event


def entries(service: Service, job_id: str, after: int) -> tuple[int, bool, list[Entry]]:
    """Returns the job's last event number, whether it has finished, and the next few entries."""
    with service.database.reading() as session:
        job = find_job(session, job_id)
        rows = session.scalars(_events(job, after).limit(_ROWS_AT_ONCE))
        found = [Entry(row.number, row.type, row.body) for row in rows]
    return job.last_event, job.state in FINISHED, found


def poll_new_events(service: Service) -> None:
    """Tells this server's open streams about events that other servers have added."""
    if watched := list(service.event_buffers.by_job):
        query = select(JobRow.id, JobRow.last_event, JobRow.state).where(JobRow.id.in_(watched))
        with service.database.reading() as session:
            found = {
                job_id: (last, state in FINISHED) for job_id, last, state in session.execute(query)
            }
        # A deleted job is announced as having new events, so that its streams query it and end.
        for job_id in watched:
            service.event_buffers.publish(job_id, *found.get(job_id, (sys.maxsize, True)))


def _events(job: JobRow, after: int) -> Select[EventRow]:
    query = select(EventRow).where(EventRow.job == job.number, EventRow.number > after)
    return query.order_by(EventRow.number)


def _scan(session: Session, job: JobRow, after: int, kind: str) -> Iterator[EventRow]:
    while rows := session.scalars(
        _events(job, after).filter_by(type=kind).limit(_ROWS_AT_ONCE)
    ).all():
        yield from rows
        after = rows[-1].number
