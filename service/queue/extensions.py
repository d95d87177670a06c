"""Trains a finished job on, as a copy of it with more steps.

The copy has its parent's checkpoint, curves, tunings and data order, so to a trainer it is a job
that was paused and whose `steps` were raised.
"""

from collections.abc import Mapping
from typing import Any

from gradrail._protocol import FORMAT_1_STATE_FILE, Applied, state_file_among
from gradrail._revisions import revision_to_read
from gradrail._spec import forked, parse_spec
from gradrail._spec.base import MAX_STEPS
from gradrail._spec.documents import Document, difference, is_within, leaves, merge, nested
from gradrail._spec.job import MAX_PATIENCE
from gradrail._spec.tuning import is_tunable
from gradrail.errors import SpecError
from gradrail.resources import FINISHED, FileInfo

from ..context import Service, Transaction, find_job
from ..refusals import Conflict, Gone
from ..storage.files import job_key
from ..storage.tables import CheckpointRow, JobRow
from . import checkpoints, journal, submission, tunings
from .resolution import Resolved, resolve

# What an extension may change, besides the tunable fields.
_FREE_FIELDS = ("name", "publish_as", "targets", "early_stopping", "privacy.epsilon")


def extend(
    service: Service,
    job_id: str,
    steps: int,
    changes: Mapping[str, Any],
    key: str | None = None,
    by: str | None = None,
) -> tuple[str, bool]:
    """Queues a job for that many more steps, and returns its id and whether it is new."""
    job, is_new = submission.once(
        service, key, lambda: _queue(service, job_id, steps, nested(changes), key, by)
    )
    return job.id, is_new


def _queue(
    service: Service, job_id: str, steps: int, changes: Document, key: str | None, by: str | None
) -> JobRow:
    with service.database.reading() as session:
        _check(parent := find_job(session, job_id), changes)
        saved = checkpoints.healthy(session, parent)
    if parent.reason_code == "stopped_early":  # or it would stop again at the same step
        changes = {"early_stopping": {"patience": MAX_PATIENCE}} | changes
    # It is checked as a fork with the new steps, which is also what its privacy budget must cover.
    document = forked(
        parent.id, parent.spec, parent.submitted_spec, changes | {"steps": steps}, None
    )
    resolved = resolve(service, document)
    assert resolved.source
    start = resolved.source
    if (total := start.step + steps) > MAX_STEPS:
        raise SpecError.at("steps", f"would make {total:,}, over the limit of {MAX_STEPS:,}.")
    job, tuning = _new_job(parent, resolved, total, by)
    job.idempotency_key = key
    best = checkpoints.best([row for row in saved if row.step < start.step] + [start])
    with submission.adding(service, [job]):
        _copy_inherited(service, parent, job)
        copies = [
            _copy_checkpoint(service, parent, row, job)
            for row in ([best, start] if best and best is not start else [start])
        ]
        with service.transaction() as tx:
            submission.insert(tx, [job])
            _take_over(tx, find_job(tx.session, parent.id, lock=True), job, copies)
            tunings.add(tx, job, tuning)
            tunings.acknowledge(tx, job, Applied(number=len(job.tunings), step=job.step + 1))
            submission.enqueue(tx, job, resolved)
    return job


def _check(parent: JobRow, changes: Document) -> None:
    if parent.state not in FINISHED:
        remedy = f"`gradrail tune {parent.id} steps=N` makes it train for longer."
        raise Conflict(f"Job {parent.id} is {parent.state}, and has not finished. {remedy}")
    if parse_spec(parent.spec).only_evaluates:
        origin = parent.spec["init_from"]["job"]
        raise Conflict(f"Job {parent.id} only scored job {origin}. Extend that one.")
    if not parent.result:
        raise Conflict(f"Job {parent.id} has no checkpoint to go on from. Submit it again.")
    for path, _ in leaves(changes):
        if path == "steps":
            raise SpecError.at(path, "is given as the number of steps to add. Leave this out.")
        if not (is_tunable(path) or is_within(path, _FREE_FIELDS)):
            raise SpecError.at(
                path,
                "cannot be changed by an extension. Use `fork`, which starts from the weights "
                f"alone. An extension can change what is tunable, and: {', '.join(_FREE_FIELDS)}.",
            )


def _new_job(
    parent: JobRow, resolved: Resolved, total: int, by: str | None
) -> tuple[JobRow, Document]:
    """Returns the job, and the tuning that gives it its new steps and settings."""
    job = submission.new_job(resolved, by)
    initial, current = (
        parse_spec(it).model_dump(mode="json") for it in (parent.initial_spec, parent.spec)
    )
    changed = dict(leaves(difference(current, job.spec | {"steps": total})))
    tuning = nested({path: value for path, value in changed.items() if is_tunable(path)})
    fixed = difference(merge(current, tuning), job.spec | {"steps": total})
    job.initial_spec, job.spec = (_patched(it, fixed) for it in (initial, current))
    job.extends, job.overrides = parent.id, job.overrides | {"steps": total}
    job.submitted_spec = job.submitted_spec | {"steps": total}
    job.engine, job.tunings = parent.engine, parent.tunings
    job.backoff, job.rollbacks, job.data_salt = parent.backoff, parent.rollbacks, parent.data_salt
    job.conditions = [it | {"event": 0} for it in parent.conditions]
    return job, tuning


def _patched(spec: Document, patch: Document) -> Document:
    return parse_spec(merge(spec, patch)).model_dump(mode="json")


def _copy_inherited(service: Service, parent: JobRow, job: JobRow) -> None:
    """A fork starts from that state again, should it have to give up all its checkpoints."""
    if parent.inherited:
        path = f"{checkpoints.INHERITED}/{parent.inherited.get('filename', FORMAT_1_STATE_FILE)}"
        info, job.inherited = FileInfo(**parent.inherited), parent.inherited
        submission.copy_file(service, job_key(parent.id, path), job, path, info)


def _copy_checkpoint(
    service: Service, parent: JobRow, row: CheckpointRow, job: JobRow
) -> CheckpointRow:
    identity = checkpoints.checkpoint_id(0, row.step)
    for name, info in row.files.items():
        original = job_key(parent.id, row.id, name)
        if not submission.copy_file(service, original, job, f"{identity}/{name}", FileInfo(**info)):
            raise Gone(
                f"{name} of step {row.step} is missing from the file store or damaged. "
                "`fork` can start from another checkpoint."
            )
    job.revision = max(job.revision, revision_to_read(state_file_among(row.files)))
    kept = ("step", "healthy", "files", "created_at", "score", "verdict")
    return CheckpointRow(id=identity, **{field: getattr(row, field) for field in kept})


def _take_over(tx: Transaction, parent: JobRow, job: JobRow, copies: list[CheckpointRow]) -> None:
    journal.copy_steps(tx, parent, job, copies[-1].step)
    job.verdict = copies[-1].verdict
    for row in copies:
        row.job = job.number
        tx.session.add(row)
        journal.record(tx, job, checkpoints.describe(row, copies))
