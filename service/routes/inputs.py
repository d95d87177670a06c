"""The parameters and bodies that routes share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any, BinaryIO, TypeVar, cast

from fastapi import Depends, Header, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from gradrail._files import CHUNK_BYTES
from gradrail._spec import documents
from gradrail._spec.base import IDENTIFIER, NO_CONTROL_CHARACTERS, Section, StepNumber
from gradrail._spec.explain import MAX_PROBLEMS, explain
from gradrail.errors import SpecError

from ..context import Service
from ..refusals import TooLarge
from .problems import documented

_Model = TypeVar("_Model", bound=BaseModel)
_Section = TypeVar("_Section", bound=Section)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _limited_chunks(request: Request, limit: int, refusal: str) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLarge(refusal)
    async for chunk in request.stream():
        if (limit := limit - len(chunk)) < 0:
            raise TooLarge(refusal)
        yield chunk


async def read_body(
    request: Request, limit: int = documents.MAX_BYTES, refusal: str = documents.TOO_LARGE
) -> bytes:
    return b"".join([chunk async for chunk in _limited_chunks(request, limit, refusal)])


async def json_body(model: type[_Model], request: Request, limit: int) -> _Model:
    """Reads a JSON body of at most `limit` bytes, and validates it as `model`.

    FastAPI's own parsing would read a body of any size before it checked the token.
    """
    refusal = f"A {model.__name__.lower()} is limited to {limit // 2**20} MiB."
    try:
        return model.model_validate_json(await read_body(request, limit, refusal))
    except ValidationError as error:
        found = [{**e, "loc": ("body", *e["loc"])} for e in error.errors()[:MAX_PROBLEMS]]
        raise RequestValidationError(found) from None


def parsed(section: type[_Section], document: documents.Document) -> _Section:
    try:
        return section.model_validate(document)
    except ValidationError as error:
        raise SpecError(explain(error, section)) from None


async def read_document(request: Request) -> documents.Document:
    """Parses the body as JSON if its content type says so, and otherwise as YAML.

    That lets `curl --data-binary @job.yaml` work without a header.
    """
    kind = request.headers.get("content-type", "").partition(";")[0].lower()
    content = await read_body(request)
    try:
        return await run_in_threadpool(
            documents.load_document, content, is_json=kind.endswith("json")
        )
    except SpecError as error:
        if kind.endswith("urlencoded") and b"\n" not in content:
            hint = (
                "If you sent a file with `curl -d`, that dropped its newlines: use `--data-binary`."
            )
            raise SpecError.at("", f"{error} {hint}") from None
        raise


async def _to_step(request: Request) -> int | None:
    """Returns the body's `to_step`, if it has one.

    The body is parsed whatever its content type, because ignoring it would pick the wrong step.
    """
    content = await read_body(request)
    if content.strip() in (b"", b"null"):
        return None
    return parsed(GoBack, documents.load_document(content, is_json=True)).to_step


@asynccontextmanager
async def spooled(request: Request, limit: int, refusal: str) -> AsyncIterator[BinaryIO]:
    """Yields the body as a temporary file, so that a large one is never whole in memory."""
    with SpooledTemporaryFile(CHUNK_BYTES) as file:
        async for chunk in _limited_chunks(request, limit, refusal):
            if file.tell() + len(chunk) < CHUNK_BYTES:
                file.write(chunk)
            else:
                await run_in_threadpool(file.write, chunk)
        file.seek(0)
        yield cast(BinaryIO, file)


def refuse_forms(request: Request) -> None:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        remedy = "Send the file itself as the body, as with `curl -X POST -T FILE`."
        raise SpecError.at("", f"The body is a form. {remedy}")


class GoBack(Section):
    """Where to go back to."""

    to_step: StepNumber | None = None
    """The step of a healthy checkpoint. The default is the newest."""


def request_body(
    schema: dict[str, Any], examples: dict[str, Any], *media_types: str, required: bool = True
) -> dict[str, Any]:
    """Returns the OpenAPI description of a body that is read by hand, which FastAPI cannot see."""
    named = {name: {"summary": name, "value": value} for name, value in examples.items()}
    content = {media_type: {"schema": schema, "examples": named} for media_type in media_types}
    return {"requestBody": {"required": required, "content": content}}


TheService = Annotated[Service, Depends(_service)]
Body = Annotated[documents.Document, Depends(read_document)]
ToStep = Annotated[int | None, Depends(_to_step)]
JobId = Annotated[str, Path(description="The job's id.", examples=["3f9a1c07be52"])]
ModelName = Annotated[str, Path(pattern=IDENTIFIER, description="A job's `publish_as`.")]
FILENAME = Query(
    min_length=1,
    max_length=255,
    pattern=NO_CONTROL_CHARACTERS,
    description="What messages call the file. It is never used as a path.",
    examples=["customers.csv"],
)
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The most items to return.")]
DryRun = Annotated[bool, Query(description="Return the spec with its defaults, and queue nothing.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=200,
        pattern=NO_CONTROL_CHARACTERS,
        description="Repeating a request with the same key returns what the first one made.",
    ),
]
NO_JOB = documented(not_found="There is no such job.")
