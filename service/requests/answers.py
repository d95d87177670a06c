"""Hands a request's result to the client, and removes it in time."""

import re
from typing import Any, BinaryIO, NamedTuple

from sqlalchemy import ColumnElement, Row, bindparam, delete, select
from sqlalchemy.orm import Session

from gradrail.errors import SpecError
from gradrail.resources import Pending

from ..context import Service, Transaction, find_job
from ..refusals import Conflict, Gone, NotFound
from ..storage.tables import RequestRow
from ..tokens import Caller
from .rows import INLINE_BYTES, KEPT_SECONDS, key_of, require_worker

_MEDIA_TYPES = {
    "csv": "text/csv",
    "gif": "image/gif",
    "json": "application/json",
    "onnx": "application/octet-stream",
    "npy": "application/octet-stream",
    "parquet": "application/vnd.apache.parquet",
    "png": "image/png",
    "txt": "text/plain; charset=utf-8",
    "zip": "application/zip",
}
_BY_ID = select(*(it for it in RequestRow.__table__.c if it.name != "inline_input")).where(
    RequestRow.id == bindparam("id")
)


class Answer(NamedTuple):
    content: bytes | BinaryIO
    headers: dict[str, str]


def look_up(service: Service, request_id: str, by: Caller) -> Answer | Pending:
    """Raises if the request has failed, or no worker is left to fulfil it."""
    with service.database.reading() as session:
        row = _find(service, session, request_id, by)
        if row.failure:
            raise SpecError.at("", row.failure) if row.is_refused else Conflict(row.failure)
        if row.result_bytes is None:
            if (row.due_at or 0) > service.clock():
                return Pending(detail="A worker is making it.")
            require_worker(service, session, find_job(session, row.job_id) if row.job_id else None)
            return Pending(detail="It waits for a worker, which has other requests before it.")
    name = "model" if row.order["kind"] == "export" else row.order["kind"]
    headers = row.headers | {
        "Content-Type": _MEDIA_TYPES[row.format],
        "Content-Length": str(row.result_bytes),
        "Content-Disposition": f'attachment; filename="{name}.{row.format}"',
        "Cache-Control": "no-store",
    }
    if row.inline_result is not None:
        return Answer(row.inline_result, headers)
    try:
        return Answer(service.store.open(f"{key_of(row)}/result-{row.claim_key}"), headers)
    except FileNotFoundError:
        raise Gone("Its result is missing from the file store. Ask again.") from None


def remove(service: Service, request_id: str, by: Caller) -> None:
    """A worker that holds the request stops at its next heartbeat."""
    with service.database.reading() as session:
        _find(service, session, request_id, by)
    forget(service, request_id)


def forget(service: Service, request_id: str) -> None:
    """Removes the request, if it is still there."""
    with service.transaction() as tx:
        _discard(tx, RequestRow.id == request_id)


def expire(service: Service) -> None:
    is_old = RequestRow.expires_at <= service.clock()
    if service.database.first_row(select(RequestRow.id).where(is_old).limit(1)):
        with service.transaction() as tx:
            _discard(tx, is_old)


def _discard(tx: Transaction, condition: ColumnElement[bool]) -> None:
    columns = RequestRow.__table__.c["id", "job_id", "input", "dataset", "result_bytes"]
    for row in tx.session.connection().execute(
        delete(RequestRow).where(condition).returning(*columns)
    ):
        own_input = row.input["size"] if row.input and not row.dataset else 0
        if max(own_input, row.result_bytes or 0) > INLINE_BYTES:
            tx.unwanted_files.append(key_of(row))


def _find(service: Service, session: Session, request_id: str, by: Caller) -> Row[Any]:
    """To any other token but an admin's, a request does not exist."""
    could_be_id = re.fullmatch(r"[0-9a-f]{32}", request_id)
    row = session.connection().execute(_BY_ID, {"id": request_id}).first() if could_be_id else None
    if row and row.expires_at > service.clock() and (row.token == by.token or by.may_administer):
        return row
    raise NotFound(
        f"There is no such request of yours. One is kept for {KEPT_SECONDS // 60} minutes, unless "
        "it or its job is deleted. Ask again."
    )
