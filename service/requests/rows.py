"""What the client's side and the worker's side of a request both need to know."""

from typing import Any

from sqlalchemy import Row, bindparam, select
from sqlalchemy.orm import Session

from gradrail._revisions import REVISION
from gradrail._spec.needs import ANY_CODE
from gradrail._spec.pretrained import is_model_allowed

from ..context import Service
from ..refusals import Conflict
from ..storage.files import job_key
from ..storage.tables import JobRow, RequestRow, WorkerRow

# An input or a result up to this size is kept in its row, which saves a trip to the file store.
INLINE_BYTES = 256 * 1024
# How long a request may wait, and then how long its answer is kept.
KEPT_SECONDS = 3600
# Statements that every request runs are built once, which takes longer than running them.
_LIVE_WORKERS = select(
    WorkerRow.revision, WorkerRow.trouble, WorkerRow.only_job, WorkerRow.networks, WorkerRow.models
).where(WorkerRow.last_seen_at > bindparam("since"))


def key_of(row: RequestRow | Row[Any]) -> str:
    """Returns the folder of its files. It is under its job's, so that deleting that removes it."""
    return job_key(row.job_id, "requests", row.id) if row.job_id else f"requests/{row.id}"


def can_fulfil(worker: WorkerRow | Row[*tuple[Any, ...]], job: JobRow | None) -> bool:
    is_fit = worker.revision >= REVISION and not worker.trouble
    if not job:
        return is_fit and not worker.only_job
    is_fit &= not job.pretrained or is_model_allowed(job.pretrained, worker.models)
    return is_fit and worker.only_job in (None, job.id) and job.network in (None, *worker.networks)


def require_worker(service: Service, session: Session, job: JobRow | None) -> None:
    since = service.clock() - service.lease_seconds
    workers = session.connection().execute(_LIVE_WORKERS, {"since": since}).all()
    if any(can_fulfil(worker, job) for worker in workers):
        return
    if not workers:
        raise Conflict(
            "No worker is connected, and this needs one. Start one with `gradrail worker`."
        )
    need, option = "is well and up to date", ""
    if job and job.network:
        has_code = job.network == ANY_CODE
        need += " and may run the job's code" if has_code else f" and has `{job.network}`"
        option = " --allow-code" if has_code else " --plugin FILE"
    if job and job.pretrained:
        need += " and may load the job's pretrained model"
    raise Conflict(f"No worker is connected that {need}. Start one with `gradrail worker{option}`.")
