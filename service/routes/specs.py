"""Help with writing a spec."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic_core import from_json, to_json

from gradrail._spec.schema import editor_schema
from gradrail.errors import SpecError
from gradrail.resources import Validation

from ..queue import resolution
from .inputs import TheService, read_document, request_body

router, public = APIRouter(tags=["specs"]), APIRouter(tags=["specs"])


@public.get("/schema.json")
def spec_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a job spec, for editors."""
    return editor_schema()


@router.post(
    "/validations",
    openapi_extra=request_body({}, {}, "application/json", "application/yaml", required=False),
)
async def validate_spec(service: TheService, request: Request) -> Validation:
    """Checks a spec without queuing it. An invalid spec gets a 200 that lists its mistakes."""
    document = None
    try:
        document = await read_document(request)
        found = await run_in_threadpool(resolution.resolve, service, document)
    except SpecError as error:
        return Validation(
            spec=None, document=_as_json(document), detail=str(error), errors=error.problems
        )
    spec = found.spec.model_dump(mode="json")
    return Validation(
        spec=spec, document=_as_json(document), detail=None, errors=[], warnings=found.warnings
    )


def _as_json(document: dict[str, Any] | None) -> dict[str, Any] | None:
    """YAML can hold what JSON cannot, such as bytes."""
    try:
        found: dict[str, Any] | None = from_json(to_json(document), allow_inf_nan=False)
    except ValueError:
        return None
    return found
