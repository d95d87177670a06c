"""Changes to the spec of a job under way, each with the step at which it took effect."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

from gradrail._protocol import Applied, Tuning
from gradrail._revisions import REVISION, revision_needed
from gradrail._spec import parse_spec
from gradrail._spec.documents import difference, leaves, merge
from gradrail._spec.tuning import tuned
from gradrail.errors import SpecError
from gradrail.events import Tuned

from ..context import Transaction
from ..storage.tables import JobRow, WorkerRow
from . import journal


def of(job: JobRow) -> list[Tuning]:
    return [Tuning(**tuning) for tuning in job.tunings]


def pending(job: JobRow) -> list[Tuning]:
    return [tuning for tuning in of(job) if tuning.step is None]


def describe_latest(job: JobRow) -> str:
    """Returns a sentence about the last applied tuning, the first suspect when a job diverges."""
    applied = [tuning for tuning in of(job) if tuning.step is not None]
    changed = (change for last in applied[-1:] for change in leaves(last.patch))
    changes = [f"{path}={value}" for path, value in changed if path != "data.exclude"]
    return f"Its last tuning, {', '.join(changes)}, is still in force." if changes else ""


def add(tx: Transaction, job: JobRow, patch: Mapping[str, Any]) -> dict[str, Any]:
    """Applies the patch to the job's spec as a pending tuning, and returns what it changed."""
    spec = tuned(current := parse_spec(job.spec), patch)
    # Both specs are dumped afresh, because a stored one lacks the fields that later releases added.
    before, document = (each.model_dump(mode="json") for each in (current, spec))
    if document == before:
        return {}
    if spec.steps != job.spec["steps"] and spec.steps <= job.step:
        raise SpecError.at(
            "steps",
            f"the job has already reached step {job.step}. Use a number above that, "
            "or `cancel` to stop it now.",
        )
    if spec.data.exclude != current.data.exclude:
        _check_exclusion(tx, job, spec.data.exclude)
        job.revision = max(job.revision, revision_needed(document))
    for field in ("replicas", "hosts"):
        if getattr(spec.resources, field) != getattr(job, field) and job.state == "running":
            raise SpecError.at(
                f"resources.{field}",
                "cannot change while the job is on a worker. `pause` it first, or `fork` it.",
            )
    if spec.engine and job.engine not in (None, spec.engine):
        raise SpecError.at(
            "resources.hosts", "must be 1 on a TPU with TensorFlow, on which this job began."
        )
    if spec.engine != current.engine and not (job.engine and job.attempt):
        job.engine = spec.engine
    # The resolved values are stored, not the patch, so that no later default can change them.
    change = difference(before, document)
    job.tunings = [*job.tunings, Tuning(number=len(job.tunings) + 1, patch=change).model_dump()]
    job.spec, job.updated_at = document, tx.now
    job.priority, job.replicas = spec.priority, spec.resources.replicas
    job.hosts = spec.resources.hosts
    return change


def _check_exclusion(tx: Transaction, job: JobRow, wanted: list[int]) -> None:
    if unread := sorted(set(job.initial_spec["data"].get("exclude", [])) - set(wanted)):
        raise SpecError.at(
            "data.exclude",
            f"the list replaces the old one, and must keep {unread[:20]}, which the job began "
            "without. To bring an example back, `fork` the job.",
        )
    worker = tx.session.get(WorkerRow, job.worker_id) if job.worker_id else None
    if worker and worker.revision < REVISION:
        raise SpecError.at(
            "data.exclude", "the job's worker is too old for it. `pause` the job, and upgrade that."
        )


def drop_unused(job: JobRow, last_step: float = math.inf) -> None:
    """Removes from the job and its spec the tunings that affected no step up to `last_step`."""
    applied = [tuning for tuning in of(job) if tuning.step is not None and tuning.step <= last_step]
    if len(applied) < len(job.tunings):
        document = reduce(merge, (tuning.patch for tuning in applied), job.initial_spec)
        job.spec = parse_spec(document).model_dump(mode="json")
        job.tunings = [tuning.model_dump() for tuning in applied]


def acknowledge(tx: Transaction, job: JobRow, applied: Applied) -> None:
    _mark_applied_by(tx, job, applied.step, [t for t in of(job) if t.number <= applied.number])


def apply_latest(tx: Transaction, job: JobRow) -> None:
    """Makes the tunings that took effect after a rollback's checkpoint apply from the next step."""
    _mark_applied_by(tx, job, job.step + 1, [t for t in of(job) if t.step is not None])


def _mark_applied_by(tx: Transaction, job: JobRow, step: int, tunings: list[Tuning]) -> None:
    stored = list(job.tunings)
    for tuning in tunings:
        if tuning.step is None or tuning.step > step:
            stored[tuning.number - 1] = {**tuning.model_dump(), "step": step}
            journal.record(tx, job, Tuned(step=step, patch=tuning.patch))
    job.tunings = stored
