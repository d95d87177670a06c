"""The list of a job's checkpoints, and which of them are kept."""

from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._protocol import FORMAT_1_STATE_FILE, Saved, Start, state_file_among
from gradrail._requests import no_checkpoint
from gradrail._revisions import revision_to_read
from gradrail.errors import SpecError
from gradrail.resources import Checkpoint, FileInfo, Verdict

from ..context import Transaction
from ..refusals import NotFound
from ..storage.files import FileStore, job_key
from ..storage.tables import CheckpointRow, JobRow
from . import budgets, journal

# The folder of a fork's own copy of its parent's state.
INHERITED = "inherited"


def checkpoint_id(attempt: int, step: int) -> str:
    """Returns an id that is unique within a job, because an attempt only runs forward."""
    return f"{attempt}-{step}"


def current(session: Session, job: JobRow) -> list[CheckpointRow]:
    """Returns the job's checkpoints, oldest first, leaving out one that is set aside."""
    query = select(CheckpointRow).filter_by(job=job.number, set_aside_after=None)
    return list(session.scalars(query.order_by(CheckpointRow.step)))


def healthy(session: Session, job: JobRow) -> list[CheckpointRow]:
    return [row for row in current(session, job) if row.healthy]


def newest(rows: list[CheckpointRow]) -> CheckpointRow | None:
    return rows[-1] if rows else None


def best(rows: list[CheckpointRow]) -> CheckpointRow | None:
    """Returns the healthy checkpoint with the best evaluation score. The newest wins a tie."""
    scored = [row for row in reversed(rows) if row.healthy and row.score is not None]
    return min(scored, key=lambda row: row.score or 0.0, default=None)


def set_aside(session: Session, job: JobRow) -> CheckpointRow | None:
    """Returns the healthy checkpoint that the job went back past and has not caught up with."""
    aside = CheckpointRow.set_aside_after.is_not(None)
    return session.scalar(select(CheckpointRow).where(CheckpointRow.job == job.number, aside))


def chosen(session: Session, job: JobRow, step: int, field: str) -> CheckpointRow:
    """Returns the healthy checkpoint at `step`, or raises a `SpecError` about `field`."""
    rows = healthy(session, job)
    for row in rows:
        if row.step == step:
            return row
    steps = ", ".join(str(row.step) for row in rows)
    remedy = f"Use one of: {steps}." if rows else "It has none yet."
    raise SpecError.at(field, f"job {job.id} has no healthy checkpoint at step {step}. {remedy}")


def to_use(session: Session, job: JobRow, step: int | Literal["best"] | None) -> CheckpointRow:
    """Returns the checkpoint at `step`. The default is the result, or the newest healthy one."""
    rows = current(session, job)
    wanted = job.result["step"] if step is None and job.result else step
    found: dict[object, CheckpointRow | None] = {
        **{row.step: row for row in rows},
        "best": best(rows),
        None: newest([row for row in rows if row.healthy]),
    }
    if row := found.get(wanted):
        return row
    raise NotFound(no_checkpoint(job.id, job.state, step, [row.step for row in rows]))


def starting_state(session: Session, job: JobRow) -> tuple[Start, str] | None:
    """Returns the state that the next attempt starts from and its file store key, if any."""
    if checkpoint := newest(current(session, job)):
        name = state_file_among(checkpoint.files)
        start = Start(step=checkpoint.step, state=checkpoint.files[name], filename=name)
        return start, job_key(job.id, checkpoint.id, name)
    if job.inherited:
        name = job.inherited.get("filename", FORMAT_1_STATE_FILE)
        start = Start(step=0, state=job.inherited, filename=name, inherited=True)
        return start, job_key(job.id, INHERITED, name)
    return None


def add(tx: Transaction, job: JobRow, saved: Saved) -> None:
    """Records a checkpoint whose files are stored, and drops those that are no longer needed."""
    identity = checkpoint_id(job.attempt, saved.step)
    missing = [n for n in saved.files if not tx.service.store.exists(job_key(job.id, identity, n))]
    if missing or saved.step > job.step:
        raise SpecError.at(
            "checkpoint", f"step {saved.step} was listed before all of it was stored."
        )
    job.revision = max(job.revision, revision_to_read(state_file_among(saved.files)))
    earlier = current(tx.session, job)
    row = CheckpointRow(
        job=job.number,
        id=identity,
        step=saved.step,
        healthy=saved.healthy,
        files={name: info.model_dump() for name, info in saved.files.items()},
        created_at=tx.now,
        score=saved.score,
        verdict=saved.verdict and storable_verdict(saved.verdict),
    )
    rows = [*(old for old in earlier if old.step < row.step), row]
    kept = [*rows[-job.spec["checkpoints"]["keep"] :], newest([r for r in rows if r.healthy])]
    kept.append(best(rows))
    if saved.sound_through is not None:  # a fall that has begun may need one from before it
        kept.append(newest([r for r in rows if r.healthy and r.step <= saved.sound_through]))
    aside = set_aside(tx.session, job)
    if aside and row.healthy and row.step >= aside.step:
        earlier.append(aside)
    for old in earlier:
        if old not in kept:
            discard(tx, job, old)
    tx.session.add(row)
    job.lost_attempts = job.interruptions = 0
    budgets.close_discovery(job)
    journal.record(tx, job, describe(row, rows))


def storable_verdict(verdict: Verdict) -> dict[str, Any]:
    return verdict.model_dump(mode="json") | {"message": journal.storable(verdict.message)}


def discard(tx: Transaction, job: JobRow, row: CheckpointRow) -> None:
    tx.session.delete(row)
    tx.unwanted_files.append(job_key(job.id, row.id))


def discard_set_aside(tx: Transaction, job: JobRow) -> None:
    if aside := set_aside(tx.session, job):
        discard(tx, job, aside)


def is_intact(store: FileStore, job_id: str, row: CheckpointRow) -> bool:
    return all(
        store.is_intact(job_key(job_id, row.id, name), FileInfo(**info))
        for name, info in row.files.items()
    )


def describe(row: CheckpointRow, among: list[CheckpointRow]) -> Checkpoint:
    created_at = datetime.fromtimestamp(row.created_at, UTC)
    return Checkpoint(
        id=row.id,
        step=row.step,
        healthy=row.healthy,
        best=row is best(among),
        files=row.files,
        created_at=created_at,
    )
