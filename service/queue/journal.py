"""Writes a job's one ordered log.

Entries are numbered under the job's row lock, so they commit in order and no reader skips one.
"""

import zlib
from collections.abc import Sequence

from sqlalchemy import delete, func, insert, literal, select, update

from gradrail._protocol import Block
from gradrail.events import PAYLOADS, Metrics, Payload, Rewind
from gradrail.resources import Alert, Step

from .. import webhooks
from ..context import Transaction
from ..event_buffers import Entry
from ..storage import blocks, summaries
from ..storage.tables import EventRow, JobRow, LayerSampleRow, LogLineRow, ReplayRow, SummaryRow

MAX_LOG_LINES = 500_000
_TYPES = {payload: name for name, payload in PAYLOADS.items()}


def record(tx: Transaction, job: JobRow, payload: Payload) -> None:
    _append(tx, job, _TYPES[type(payload)], payload.model_dump_json().encode())
    if isinstance(payload, Alert):
        job.alerts = {**job.alerts, payload.severity: job.alerts.get(payload.severity, 0) + 1}
        tx.afterwards.append(tx.service.telemetry.alerts.labels(payload.kind, payload.severity).inc)
    webhooks.announce(tx, job, payload)


def alert(
    tx: Transaction,
    job: JobRow,
    kind: str,
    severity: str,
    message: str,
    diagnosis: int | None = None,
) -> None:
    found = Alert(kind=kind, severity=severity, step=job.step, message=message, diagnosis=diagnosis)
    record(tx, job, found)


def record_steps(tx: Transaction, job: JobRow, block: Block) -> None:
    _append(tx, job, "metrics", blocks.pack(block), live_through=block.last_step)
    summaries.extend(tx.session, job.number, block)
    for sample in block.layer_samples:
        body = zlib.compress(sample.model_dump_json().encode(), 1)
        tx.session.add(LayerSampleRow(job=job.number, step=sample.step, body=body))
    last: Step = {"step": block.last_step} | {name: row[-1] for name, row in block.columns.items()}
    evaluation = {name: value for name, value in job.latest.items() if name.startswith("eval/")}
    job.step, job.latest = block.last_step, {**evaluation, **_as_json(last)}


def record_lines(tx: Transaction, job: JobRow, lines: Sequence[str]) -> None:
    room = MAX_LOG_LINES - job.last_line
    if len(lines) > room:
        note = f"The rest is left out: a job's log is limited to {MAX_LOG_LINES:,} lines."
        lines = [*lines[:room], note] if room >= 0 else []
    rows = [
        {"job": job.number, "number": number, "attempt": job.attempt, "text": storable(text)}
        for number, text in enumerate(lines, start=job.last_line + 1)
    ]
    if rows:
        tx.session.execute(insert(LogLineRow), rows)
        job.last_line += len(rows)


def rewind(tx: Transaction, job: JobRow, step: int, reason: str) -> None:
    """Marks the steps after `step` as superseded, and moves the job back to that step."""
    if step >= job.step:
        return
    later = (EventRow.job == job.number, EventRow.live_through > step)
    edge = tx.session.scalars(
        select(EventRow)
        .where(EventRow.job == job.number, EventRow.live_through >= max(step, 1))
        .order_by(EventRow.live_through)
        .limit(1)
    ).one()
    last = blocks.steps(blocks.between(blocks.unpack(edge.body), step - 1, step))
    if last:
        edge.live_through = step
    tx.session.execute(update(EventRow).where(*later).values(live_through=None))
    summaries.drop_after(tx.session, job.number, step)
    for table in (LayerSampleRow, ReplayRow):
        tx.session.execute(delete(table).where(table.job == job.number, table.step > step))
    job.step, job.latest = step, _as_json(last[0]) if last else {}
    record(tx, job, Rewind(to_step=step, reason=reason))


def retrace(tx: Transaction, job: JobRow, step: int, as_of: int, reason: str) -> int:
    """Restores the job's history up to `step` as it was when event `as_of` was the last.

    Returns the last step that the restored and the replaced history have in common.
    """
    mine = select(EventRow).where(EventRow.job == job.number)
    rewinds = tx.session.scalars(mine.where(EventRow.type == "rewind", EventRow.number > as_of))
    shared = min([step, *(Rewind.model_validate_json(row.body).to_step for row in rewinds)])
    rewind(tx, job, shared, reason)
    # For each step, the version to restore is the last one written up to event `as_of`.
    earlier = mine.where(EventRow.type == "metrics", EventRow.number <= as_of)
    found: list[Block] = []
    with tx.session.scalars(earlier.order_by(EventRow.number.desc())) as rows:
        for row in rows:
            if step <= shared:
                break
            if (block := blocks.unpack(row.body)).first_step <= step:
                found.append(blocks.between(block, shared, step))
                step = block.first_step - 1
    for block in reversed(found):
        record_steps(tx, job, block)
    return shared


def copy_steps(tx: Transaction, parent: JobRow, job: JobRow, step: int) -> None:
    """Begins a new job's log with its parent's current steps, up to that one.

    The database copies them itself, because a long job has millions of blocks.
    """
    if not step:
        return
    theirs, live, own = EventRow.job == parent.number, EventRow.live_through, literal(job.number)
    last = tx.session.scalar(select(func.min(live)).where(theirs, live >= step))
    number = func.row_number().over(order_by=live)
    kept = EventRow.type, EventRow.created_at, EventRow.body, live
    rows = select(own, number, literal(0), *kept).where(theirs, live <= last)
    tx.session.execute(insert(EventRow).from_select(["job", "number", "attempt", *kept], rows))
    for table, end, *others in (
        (SummaryRow, SummaryRow.last_step, SummaryRow.level, SummaryRow.body),
        (LayerSampleRow, LayerSampleRow.step, LayerSampleRow.body),
    ):
        found = select(own, end, *others).where(table.job == parent.number, end <= step)
        tx.session.execute(insert(table).from_select(["job", end, *others], found))

    # A block into which the parent went back still holds the steps that were superseded.
    rewinds = tx.session.scalars(select(EventRow.body).where(theirs, EventRow.type == "rewind"))
    edges = {last, *(Rewind.model_validate_json(body).to_step for body in rewinds)}
    cut = select(EventRow).where(EventRow.job == job.number, live.in_(edges)).order_by(live)
    for row in tx.session.scalars(cut).all():
        row.live_through = min(row.live_through or 0, step)
        block = blocks.between(blocks.unpack(row.body), 0, row.live_through)
        row.body, job.last_event = blocks.pack(block), row.number
        job.step, job.latest = block.last_step, _as_json(blocks.steps(block)[-1])


def storable(text: str) -> str:
    """Returns the text with each NUL replaced, because PostgreSQL cannot store one."""
    return text.replace("\0", "\ufffd")


def _append(
    tx: Transaction, job: JobRow, kind: str, body: bytes, live_through: int | None = None
) -> None:
    job.last_event += 1
    job.updated_at = tx.now
    tx.session.add(
        EventRow(
            job=job.number,
            number=job.last_event,
            type=kind,
            attempt=job.attempt,
            created_at=tx.now,
            body=body,
            live_through=live_through,
        )
    )
    tx.news.setdefault(job, []).append(Entry(job.last_event, kind, body))


def _as_json(step: Step) -> Step:
    """Returns the step with non-finite numbers as strings: PostgreSQL's JSON has no NaN."""
    values: Step = Metrics(items=[step]).model_dump(mode="json")["items"][0]
    return values
