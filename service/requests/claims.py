"""Lends requests to workers, and takes their results."""

import base64
import io
from typing import BinaryIO

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, load_only

from gradrail._orders import MODEL_FILES
from gradrail._protocol import RequestAssignment, RequestClaim, RequestReport
from gradrail._requests import model_uploads, preferred_engine
from gradrail._spec import parse_spec
from gradrail._spec.pretrained import is_model_allowed
from gradrail._spec.uploads import DATASET_FILE
from gradrail.resources import FileInfo

from .. import datasets
from ..context import Service, Transaction, find_job
from ..queue import journal, placement
from ..refusals import Conflict, Gone, NotFound
from ..storage.files import job_key
from ..storage.tables import CheckpointRow, JobRow, RequestRow, WorkerRow
from .rows import INLINE_BYTES, KEPT_SECONDS, can_fulfil, key_of

_MAX_TRIES = 3
_ANY_DUE = select(RequestRow.id).where(RequestRow.due_at <= bindparam("now")).limit(1)
_BUSY_LANES = select(RequestRow.lane).where(
    RequestRow.worker_id == bindparam("worker"), RequestRow.due_at > bindparam("now")
)
_DUE = (
    select(RequestRow, JobRow)
    .outerjoin(JobRow)
    .options(load_only(JobRow.id, JobRow.network, JobRow.pretrained, JobRow.spec, JobRow.engine))
    .where(RequestRow.due_at <= bindparam("now"), RequestRow.lane.not_in(_BUSY_LANES))
    .order_by(RequestRow.created_at)
    .with_for_update(of=RequestRow, skip_locked=True)
)
_DROPPED = "Its checkpoint has been dropped for a newer one. Ask again."


def claim(service: Service, asking: RequestClaim) -> RequestAssignment | None:
    """Gives the oldest request of a lane in which the worker holds none.

    A request whose worker has been silent for a lease is due again.
    """
    if not service.database.first_row(_ANY_DUE, now=service.clock()):
        return None
    with service.transaction() as tx:
        if not (worker := tx.session.get(WorkerRow, asking.worker_id)):
            return None
        for row, job in tx.session.execute(_DUE, {"worker": worker.id, "now": tx.now}).all():
            engine = preferred_engine(row.order, job.spec, job.engine) if job else None
            is_suited = can_fulfil(worker, job) and not _has_better(tx, worker, job, engine)
            is_suited &= bool(job) or _may_preview(worker, row)
            if is_suited and (found := _lease(tx, row, job, asking)):
                return found.model_copy(update={"engine": engine})
    return None


def _may_preview(worker: WorkerRow, row: RequestRow) -> bool:
    use = parse_spec(row.order["spec"]).pretrained if worker.models else None
    return not use or is_model_allowed(use.name, worker.models)


def _has_better(tx: Transaction, worker: WorkerRow, job: JobRow | None, engine: str | None) -> bool:
    """True if the worker lacks the request's engine, and another that has it is connected."""
    others = () if engine in (None, worker.engine) else placement.fleet(tx.service, tx.session)
    return any(other.engine == engine and can_fulfil(other, job) for other, _ in others)


def _lease(
    tx: Transaction, row: RequestRow, job: JobRow | None, asking: RequestClaim
) -> RequestAssignment | None:
    order, files = dict(row.order), {}
    try:
        if row.tries >= _MAX_TRIES:
            raise Gone("Its workers were lost.")
        if job:
            if not (saved := tx.session.get(CheckpointRow, (job.number, row.checkpoint))):
                raise Gone(_DROPPED)
            files = {
                name: FileInfo(**saved.files[name]) for name in MODEL_FILES if name in saved.files
            }
            order["spec"] = job.spec
            for file, digest in model_uploads(job.spec).items():
                upload = datasets.find(tx.session, digest)
                files[file] = FileInfo(size=upload.size, sha256=upload.id)
                order["filenames"] = {**order.get("filenames", {}), file: upload.filename}
    except (Gone, NotFound) as error:
        row.failure = str(error)
        _settle(tx, row)
        return None
    row.tries, row.due_at = row.tries + 1, tx.now + tx.service.lease_seconds
    row.worker_id, row.claim_key = asking.worker_id, asking.key
    inline = row.input and row.inline_input
    return RequestAssignment(
        id=row.id,
        lane=row.lane,
        order=order,
        model=job and f"{job.id}-{row.checkpoint}",
        files=files,
        input=row.input,
        inline_input=base64.b64encode(inline) if inline else None,
        format=row.format,
    )


def open_file(service: Service, request_id: str, key: str, name: str) -> BinaryIO:
    """Opens the request's data, or one of its assignment's `files`."""
    with service.database.reading() as session:
        row = _held(session, request_id, key)
        job = find_job(session, row.job_id) if row.job_id else None
        digest = model_uploads(job.spec).get(name) if job else None
        digest = row.dataset if name == DATASET_FILE else digest
        upload = datasets.find(session, digest) if digest else None
    if upload:
        return datasets.open_intact(service, upload)
    if name != DATASET_FILE and not (job and name in MODEL_FILES):
        raise NotFound(f"The request has no file {name}.")
    own = job_key(str(row.job_id), str(row.checkpoint), name)
    try:
        return service.store.open(f"{key_of(row)}/input" if name == DATASET_FILE else own)
    except FileNotFoundError:
        raise Gone(_DROPPED) from None


def receive(service: Service, request_id: str, key: str, report: RequestReport) -> None:
    with service.transaction() as tx:
        row = _held(tx.session, request_id, key, lock=True)
        row.due_at, row.expires_at = tx.now + service.lease_seconds, tx.now + KEPT_SECONDS
        if report.failure:
            row.failure, row.is_refused = journal.storable(report.failure), report.is_refusal
            _settle(tx, row)


def store_result(service: Service, request_id: str, key: str, file: BinaryIO) -> None:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if size > INLINE_BYTES:
        with service.database.reading() as session:
            folder = key_of(_held(session, request_id, key))
        service.put(f"{folder}/result-{key}", file, under=folder)
    with service.transaction() as tx:
        row = _held(tx.session, request_id, key, lock=True)
        row.result_bytes, row.inline_result = size, None if size > INLINE_BYTES else file.read()
        _settle(tx, row)


def _settle(tx: Transaction, row: RequestRow) -> None:
    row.due_at, row.inline_input, row.expires_at = None, None, tx.now + KEPT_SECONDS
    wakeups, request_id = tx.service.request_wakeups, row.id
    tx.afterwards.append(lambda: wakeups.announce(request_id))
    tx.afterwards.append(wakeups.announce)  # its lane is free


def _held(session: Session, request_id: str, key: str, *, lock: bool = False) -> RequestRow:
    row = session.get(RequestRow, request_id, with_for_update=lock or None)
    if not row or row.claim_key != key or row.due_at is None:
        raise Conflict("This worker does not hold that request.")
    return row
