"""Samples, predictions, exports and previews. Each answers with its file, or with where to wait."""

import re
import time
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic_core import from_json
from starlette.background import BackgroundTask

from gradrail._requests import ExportRequest, PredictRequest, SampleRequest
from gradrail._spec.explain import show
from gradrail._uploads import MAX_UPLOAD_BYTES
from gradrail.errors import GradrailError, SpecError
from gradrail.resources import DataPreview, Pending

from .. import views
from ..context import Service
from ..requests import answers, asking
from ..storage.files import chunks
from ..tokens import Caller
from .access import TheCaller, client, require
from .inputs import (
    FILENAME,
    Body,
    JobId,
    ModelName,
    TheService,
    parsed,
    read_body,
    refuse_forms,
    request_body,
    spooled,
)
from .problems import documented

router = APIRouter(tags=["samples and predictions"])

MAX_BODY_BYTES = 8 * 2**20
_USUAL_WAIT_SECONDS, _MAX_WAIT_SECONDS = 20, 50
_TOO_LARGE = (
    f"A request's JSON is limited to {MAX_BODY_BYTES // 2**20} MiB. Post more rows as a file, with "
    "`?filename=`."
)
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FILE_TYPES = (
    "text/csv",
    "text/plain",
    "image/png",
    "image/gif",
    "application/octet-stream",
    "application/zip",
)
_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The file. `Gradrail-Job`, `-Step`, `-Verdict` and `-Seed` say where from.",
        "content": dict.fromkeys((*_FILE_TYPES, "application/vnd.apache.parquet"), _BINARY),
    },
    202: {"model": Pending, "description": "Ask again at `Location`."},
    **documented(
        not_found="There is no such job, model, checkpoint or request.",
        conflict="No worker can do it, or the model could not be run.",
    ),
}
_JSON = "application/json"
_SAMPLES = request_body(
    SampleRequest.model_json_schema(),
    {"A segment": {"n": 1000, "where": ["age>=65"], "format": "csv"}},
    _JSON,
    required=False,
)
_PREDICTIONS = request_body(
    PredictRequest.model_json_schema(),
    {"Rows": {"rows": [{"age": 41, "region": "north"}], "format": "json"}},
    _JSON,
)
_PREDICTIONS["requestBody"]["content"]["application/octet-stream"] = _BINARY
_EXPORTS = request_body(ExportRequest.model_json_schema(), {"ONNX": {"format": "onnx"}}, _JSON)
_SPEC = request_body(
    {"type": "object"},
    {"Digits": {"task": "wgan", "data": {"builtin": "digits"}}},
    _JSON,
    "application/yaml",
)


class Exchange:
    """One HTTP request that asks for a result, and waits a while for it."""

    def __init__(self, service: Service, caller: Caller, request: Request, wait: int) -> None:
        self.service, self.caller, self.request, self._wait = service, caller, request, wait

    async def fields(self) -> dict[str, Any]:
        """Returns the body as JSON, whatever its content type, over the query's fields."""
        content = await read_body(self.request, MAX_BODY_BYTES, _TOO_LARGE)
        try:
            found = from_json(content.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")
        except ValueError as error:
            hint = " To post a file, add `?filename=`." * self.request.url.path.endswith("ions")
            raise SpecError.at("", f"The body is not valid JSON: {error}.{hint}") from None
        if not isinstance(found, dict):
            raise SpecError.at("", f"The body must be an object of fields, not {show(found)}.")
        return self.query() | found

    def query(self) -> dict[str, Any]:
        given = self.request.query_params
        return {k: given.getlist(k) if k == "where" else given[k] for k in given if k != "filename"}

    async def ask(self, queue: Callable[..., str], *arguments: Any, **more: Any) -> Response:
        """A request that is settled here is removed, since nobody has learnt its address."""
        request_id = await run_in_threadpool(queue, self.service, *arguments, self.caller, **more)
        forget = BackgroundTask(answers.forget, self.service, request_id)
        try:
            response = await self.answer(request_id, is_new=True)
        except GradrailError:
            await forget()
            raise
        if response.status_code == 200 or await self.request.is_disconnected():
            response.background = forget
        return response

    async def answer(self, request_id: str, *, is_new: bool = False) -> Response:
        deadline, wakeups = time.monotonic() + self._wait, self.service.request_wakeups
        with wakeups.listening(request_id) as news:
            if is_new and self._wait:
                await news()
            while True:
                found = await run_in_threadpool(
                    answers.look_up, self.service, request_id, self.caller
                )
                if not isinstance(found, Pending):
                    content, headers = found
                    if isinstance(content, bytes):
                        return Response(content, headers=headers)
                    return StreamingResponse(chunks(content), headers=headers)
                is_over = time.monotonic() >= deadline or wakeups.closing
                if is_over or await self.request.is_disconnected():
                    where = {"Location": f"/requests/{request_id}", "Retry-After": "1"}
                    return Response(found.model_dump_json(), 202, where, _JSON)
                await news()


async def _exchange(
    service: TheService,
    caller: TheCaller,
    request: Request,
    prefer: Annotated[
        str,
        Header(description=f"`wait=N` answers 202 after N seconds, not {_USUAL_WAIT_SECONDS}."),
    ] = "",
) -> Exchange:
    given = re.search(r"\bwait *= *(\d{1,9})", prefer, re.ASCII)
    wait = min(int(given[1]), _MAX_WAIT_SECONDS) if given else _USUAL_WAIT_SECONDS
    return Exchange(service, caller, request, wait)


def _published(service: TheService, model: ModelName) -> str:
    return views.published_id(service, model)


TheExchange = Annotated[Exchange, Depends(_exchange)]
Published = Annotated[str, Depends(_published)]
FileName = Annotated[str | None, FILENAME]
RequestId = Annotated[str, Path(description="From the `Location` of a 202.")]


@router.post("/jobs/{job_id}/samples", responses=_ANSWERS, openapi_extra=_SAMPLES)
async def draw_samples(exchange: TheExchange, job_id: JobId) -> Response:
    """Draws new rows, images, points or text from the job's model."""
    asked = parsed(SampleRequest, await exchange.fields())
    return await exchange.ask(asking.ask_for_samples, job_id, asked)


@router.post("/jobs/{job_id}/predictions", responses=_ANSWERS, openapi_extra=_PREDICTIONS)
async def predict(exchange: TheExchange, job_id: JobId, filename: FileName = None) -> Response:
    """Runs the job's model on `rows` or on a `dataset`, which needs the role `write`.

    With `?filename=`, the body is the file itself, and `format` and `step` go in the query.
    """
    if not filename:
        asked = parsed(PredictRequest, await exchange.fields())
        if asked.dataset:  # predictions and messages would tell of data that a reader cannot fetch
            require(exchange.caller, "write")
        return await exchange.ask(asking.ask_for_predictions, job_id, asked)
    refuse_forms(exchange.request)
    asked = parsed(PredictRequest, exchange.query())
    refusal = f"A file is limited to {MAX_UPLOAD_BYTES // 2**30} GiB."
    async with spooled(exchange.request, MAX_UPLOAD_BYTES, refusal) as content:
        file = asking.File(filename, content)
        return await exchange.ask(asking.ask_for_predictions, job_id, asked, file=file)


@router.post("/jobs/{job_id}/exports", responses=_ANSWERS, openapi_extra=_EXPORTS)
async def export_model(exchange: TheExchange, job_id: JobId) -> Response:
    """Converts the job's model to a SavedModel or to ONNX, for a standard model server."""
    asked = parsed(ExportRequest, await exchange.fields())
    return await exchange.ask(asking.ask_for_export, job_id, asked)


@router.post("/models/{model}/samples", responses=_ANSWERS, openapi_extra=_SAMPLES)
async def draw_model_samples(exchange: TheExchange, job_id: Published) -> Response:
    """Draws samples from the job that is published under this name."""
    return await draw_samples(exchange, job_id)


@router.post("/models/{model}/predictions", responses=_ANSWERS, openapi_extra=_PREDICTIONS)
async def predict_with_model(
    exchange: TheExchange, job_id: Published, filename: FileName = None
) -> Response:
    """Predicts with the job that is published under this name."""
    return await predict(exchange, job_id, filename)


@router.post("/models/{model}/exports", responses=_ANSWERS, openapi_extra=_EXPORTS)
async def export_published_model(exchange: TheExchange, job_id: Published) -> Response:
    """Converts the model of the job that is published under this name."""
    return await export_model(exchange, job_id)


@router.post(
    "/previews",
    dependencies=[Depends(client)],
    responses=_ANSWERS | {200: {"model": DataPreview}},
    openapi_extra=_SPEC,
)
async def preview_data(exchange: TheExchange, document: Body) -> Response:
    """Says how a job with the body's spec would read its data. It needs the role `write`."""
    return await exchange.ask(asking.ask_for_preview, document)


@router.get("/requests/{request_id}", responses=_ANSWERS)
async def fetch_result(exchange: TheExchange, request_id: RequestId) -> Response:
    """Returns a request's file, once it is made. Only the token that asked, or an admin's, may."""
    return await exchange.answer(request_id)


@router.delete(
    "/requests/{request_id}",
    status_code=204,
    responses=documented(not_found="There is no such request."),
)
def delete_request(service: TheService, caller: TheCaller, request_id: RequestId) -> None:
    """Stops a request, or removes its result before it expires."""
    answers.remove(service, request_id, caller)
