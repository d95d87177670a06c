"""Uploaded data. A file is stored once, under the checksum of its content."""

import re
from contextlib import suppress
from typing import Any, BinaryIO

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from gradrail._files import describe_stream
from gradrail._formats import kind_of_file
from gradrail._spec.explain import show
from gradrail._spec.uploads import PLACES, uploads_of
from gradrail.errors import SpecError
from gradrail.resources import Dataset, FileInfo, Page

from .context import Service
from .history import read_cursor
from .refusals import Conflict, Gone, NotFound
from .storage.tables import DatasetRow, JobRow

_UNFINISHED = ("queued", "running", "paused")


def add(service: Service, filename: str, file: BinaryIO) -> Dataset:
    """Stores an upload and returns its dataset.

    A known file is stored again, so that uploading it once more repairs a damaged copy.
    """
    kind = kind_of_file(file, filename)
    file.seek(0)
    if not (info := describe_stream(file)).size:
        raise SpecError.at("", f"{filename} is empty.")
    file.seek(0)
    service.put(_key(info.sha256), file, under=_key(info.sha256))
    with service.transaction() as tx:
        values = {"filename": filename, "size": info.size, "kind": kind}
        service.database.upsert(tx.session, DatasetRow, info.sha256, values, created_at=tx.now)
        return find(tx.session, info.sha256)


def remove(service: Service, dataset_id: str) -> None:
    with service.transaction() as tx:
        dataset = find(tx.session, dataset_id, lock=True)
        uses = [JobRow.spec[*path, "dataset"].as_string() == dataset.id for path in PLACES.values()]
        users = select(JobRow.id).where(JobRow.state.in_(_UNFINISHED), or_(*uses))
        if job_id := tx.session.scalar(users.limit(1)):
            raise Conflict(f"Job {job_id} needs {dataset.filename}. Cancel it, or let it finish.")
        tx.session.execute(delete(DatasetRow).filter_by(id=dataset.id))
        tx.unwanted_files.append(_key(dataset.id))


def find(session: Session, dataset_id: str, *, lock: bool = False) -> Dataset:
    query = select(DatasetRow).filter_by(id=dataset_id)
    could_be_id = re.fullmatch(r"[0-9a-f]{64}", dataset_id)
    if row := could_be_id and session.scalar(query.with_for_update() if lock else query):
        return Dataset.model_validate(vars(row))
    remedy = "`gradrail datasets` lists them, and `data: {path: FILE}` uploads one."
    raise NotFound(f"There is no dataset {show(dataset_id)}. {remedy}")


def page(service: Service, after: str | None, limit: int) -> Page[Dataset]:
    query = select(DatasetRow).order_by(DatasetRow.number.desc()).limit(limit + 1)
    if after:
        query = query.where(DatasetRow.number < read_cursor(after)[0])
    with service.database.reading() as session:
        rows = list(session.scalars(query))
    items = [Dataset.model_validate(vars(row)) for row in rows[:limit]]
    return Page[Dataset](items=items, next=str(rows[limit - 1].number) if rows[limit:] else None)


def of_spec(session: Session, spec: dict[str, Any]) -> dict[str, Dataset]:
    """Returns a job's uploads, by the trainer's filename for each, without any that is gone."""
    found = {}
    for file, dataset_id in uploads_of(spec).items():
        with suppress(NotFound):
            found[file] = find(session, dataset_id)
    return found


def open_intact(service: Service, dataset: Dataset) -> BinaryIO:
    """Opens the dataset's file after verifying its checksum, and raises `Gone` if that fails.

    A damaged dataset's row is deleted, because clients skip the upload of one that is listed.
    """
    if service.store.is_intact(_key(dataset.id), FileInfo(size=dataset.size, sha256=dataset.id)):
        return service.store.open(_key(dataset.id))
    with service.transaction() as tx:
        tx.session.execute(delete(DatasetRow).filter_by(id=dataset.id))
    raise Gone(f"{dataset.filename} is missing from the file store or damaged.")


def _key(dataset_id: str) -> str:
    return f"datasets/{dataset_id}"
