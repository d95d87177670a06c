"""Checks a client's request, and queues it."""

import io
import secrets
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import to_json
from sqlalchemy import bindparam, func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from gradrail._files import describe_stream, in_units
from gradrail._protocol import Lane
from gradrail._requests import (
    EXPORT_ENDINGS,
    MAX_SAMPLES,
    MAX_TOKENS,
    ExportRequest,
    PredictRequest,
    SampleRequest,
    is_fine_tuned,
    sample_formats,
)
from gradrail._spec.needs import Needs
from gradrail._spec.uploads import DATASET_FILE
from gradrail.errors import SpecError

from .. import datasets
from ..context import Service, find_job
from ..queue import checkpoints, placement, resolution
from ..refusals import NotFound, TooMany
from ..storage.tables import JobRow, RequestRow
from ..tokens import Caller
from .rows import INLINE_BYTES, KEPT_SECONDS, key_of, require_worker

MAX_WAITING, MAX_WAITING_OF_A_TOKEN, MAX_KEPT_BYTES = 200, 50, 32 * 2**30
# The most samples that take no more than about a second.
_QUICK_SAMPLES = {"table": 10_000, "points": 10_000, "images": 256, "text": 1000}
_IS_WAITING = RequestRow.due_at.is_not(None)
_LOAD = select(
    func.count().filter(_IS_WAITING),
    func.count().filter(_IS_WAITING, RequestRow.token == bindparam("token")),
    func.coalesce(func.sum(RequestRow.result_bytes), 0),
)


class File(NamedTuple):
    name: str
    content: BinaryIO


def ask_for_samples(service: Service, job_id: str, asked: SampleRequest, by: Caller) -> str:
    """Returns the request's id, as the others here do."""
    row, job = _about_a_model(service, job_id, asked, by)
    kind = "text" if job.spec["task"] == "language_model" else job.spec["data"]["kind"]
    if asked.n > (most := MAX_TOKENS if kind == "text" else MAX_SAMPLES):
        raise SpecError.at("n", f"{asked.n:,} is above the limit of {most:,} for one request.")
    row.order, row.format = asked.order(), asked.format or sample_formats(job.spec)[0]
    row.headers["Gradrail-Seed"] = str(row.order["seed"])
    is_quick = asked.n <= _QUICK_SAMPLES.get(kind, _QUICK_SAMPLES["images"])
    return _queue(service, row, "quick" if is_quick and not is_fine_tuned(job.spec) else "bulk")


def ask_for_predictions(
    service: Service, job_id: str, asked: PredictRequest, by: Caller, file: File | None = None
) -> str:
    row, _ = _about_a_model(service, job_id, asked, by)
    row.order, row.format = asked.order(), asked.format
    if asked.rows:
        file = File("rows", io.BytesIO(to_json(asked.rows, inf_nan_mode="constants")))
    if file:
        _attach_file(service, row, file)
    elif asked.dataset:
        _attach_dataset(service, row, asked.dataset, "dataset")
    else:
        raise SpecError.at(
            "", "Give `rows`, or an upload's id as `dataset`, or post a file with `?filename=`."
        )
    assert row.input
    return _queue(service, row, "quick" if row.input["size"] <= INLINE_BYTES else "bulk")


def ask_for_export(service: Service, job_id: str, asked: ExportRequest, by: Caller) -> str:
    row, _ = _about_a_model(service, job_id, asked, by)
    row.order, row.format = asked.order(), EXPORT_ENDINGS[asked.format]
    return _queue(service, row, "bulk")


def ask_for_preview(service: Service, document: Mapping[str, Any], by: Caller) -> str:
    """Only the spec's task, data and model are looked at. Its code is not run."""
    wanted = {key: document[key] for key in ("task", "data", "model", "code") if key in document}
    spec = resolution.with_its_data(service, wanted)
    if not (spec.data.dataset or spec.data.builtin):
        raise SpecError.at("data", "only an upload or built-in data can be previewed.")
    if (use := spec.pretrained) and not isinstance(use.source, str):
        raise SpecError.at(use.field, "only a model on the hub can be previewed. Submit the job.")
    with service.database.reading() as session:
        require_worker(service, session, None)
        workers = [worker for worker, _ in placement.fleet(service, session)]
        if use and (lack := placement.unprovided(Needs(None, None, use.name), workers)):
            raise SpecError([lack])
        _check_room(session, by)
    row = RequestRow(id=secrets.token_hex(16), token=by.token, format="json", headers={})
    row.order = {"kind": "preview", "spec": spec.model_dump(mode="json")}
    if spec.data.dataset:
        _attach_dataset(service, row, spec.data.dataset, "data.dataset")
    return _queue(service, row, "preview")


def _about_a_model(
    service: Service, job_id: str, asked: SampleRequest | PredictRequest | ExportRequest, by: Caller
) -> tuple[RequestRow, JobRow]:
    with service.database.reading() as session:
        job = find_job(session, job_id)
        asked.check(job.id, job.spec)
        checkpoint = checkpoints.to_use(session, job, asked.step)
        require_worker(service, session, job)
        _check_room(session, by)
    headers = {
        "Gradrail-Job": job.id,
        "Gradrail-Step": str(checkpoint.step),
        "Gradrail-Verdict": (checkpoint.verdict or {}).get("status", "unknown"),
    }
    row = RequestRow(id=secrets.token_hex(16), token=by.token, headers=headers)
    row.job_id, row.checkpoint = job.id, checkpoint.id
    return row, job


def _check_room(session: Session, by: Caller) -> None:
    waiting, own, kept = session.connection().execute(_LOAD, {"token": by.token or ""}).one()
    if waiting >= MAX_WAITING or own >= MAX_WAITING_OF_A_TOKEN:
        raise TooMany(
            f"{MAX_WAITING} requests may wait at once, and {MAX_WAITING_OF_A_TOKEN} of one token. "
            "Try again later, or start more workers."
        )
    if kept >= MAX_KEPT_BYTES:
        raise TooMany(
            f"Results are limited to {in_units(MAX_KEPT_BYTES)} in all. Delete those that you have "
            "fetched, or wait until they expire."
        )


def _attach_file(service: Service, row: RequestRow, file: File) -> None:
    info = describe_stream(file.content)
    if not info.size:
        raise SpecError.at("", f"{file.name} is empty.")
    file.content.seek(0)
    if info.size <= INLINE_BYTES:
        row.inline_input = file.content.read()
    else:
        service.put(f"{key_of(row)}/input", file.content, under=key_of(row))
    row.input, row.order["filenames"] = info.model_dump(), {DATASET_FILE: file.name}


def _attach_dataset(service: Service, row: RequestRow, dataset_id: str, field: str) -> None:
    with service.database.reading() as session:
        try:
            dataset = datasets.find(session, dataset_id)
        except NotFound as error:
            raise SpecError.at(field, str(error)) from None
    row.input, row.dataset = {"size": dataset.size, "sha256": dataset.id}, dataset.id
    row.order["filenames"] = {DATASET_FILE: dataset.filename}


def _queue(service: Service, row: RequestRow, lane: Lane) -> str:
    row.lane, row.created_at = lane, service.clock()
    row.due_at, row.expires_at = row.created_at, row.created_at + KEPT_SECONDS
    try:
        with service.transaction() as tx:
            tx.session.add(row)
    except IntegrityError:
        raise NotFound(f"Job {row.job_id} has just been deleted.") from None
    service.request_wakeups.announce()
    return row.id
