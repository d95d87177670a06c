"""Why a step went wrong, and how each layer is doing."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from gradrail._spec.base import MAX_STEPS, Section, StepNumber
from gradrail.resources import Diagnosis, LayerSample, Page, Pending

from .. import history
from ..queue import replays
from .inputs import NO_JOB, After, Body, JobId, Limit, TheService, parsed, request_body
from .problems import documented

router = APIRouter(prefix="/jobs/{job_id}", tags=["diagnoses"], responses=NO_JOB)


class Explain(Section):
    """The step to diagnose."""

    step: StepNumber
    """Any step since the job's oldest checkpoint, or one that has a diagnosis."""


_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"model": Diagnosis},
    202: {"model": Pending, "description": "Ask again at `Location`."},
    **documented(conflict="The step cannot be replayed, or no worker can do it."),
}
_STEP = request_body(Explain.model_json_schema(), {"A step": {"step": 612}}, "application/json")


@router.get("/diagnoses")
def poll_diagnoses(
    service: TheService, job_id: JobId, after: After = None, limit: Limit = 1000
) -> Page[Diagnosis]:
    """Lists the diagnoses of the job's incidents, oldest first. `next` is always set."""
    return history.diagnoses(service, job_id, after, limit)


@router.post("/diagnoses", responses=_ANSWERS, openapi_extra=_STEP)
def explain_step(service: TheService, job_id: JobId, body: Body) -> Response:
    """Returns a step's diagnosis, or has a worker replay the step to make one."""
    step = parsed(Explain, body).step
    return _answer(replays.request(service, job_id, step), job_id, step)


@router.get("/diagnoses/{step}", responses=_ANSWERS)
def show_diagnosis(
    service: TheService,
    job_id: JobId,
    step: Annotated[int, Path(ge=0, le=MAX_STEPS, description="The step.")],
) -> Response:
    """Returns the newest diagnosis of a step: an incident's, or one that was asked for."""
    return _answer(replays.look_up(service, job_id, step), job_id, step)


@router.get("/layers")
def list_layer_samples(
    service: TheService,
    job_id: JobId,
    after: After = None,
    limit: Limit = 1000,
    points: Annotated[
        int | None, Query(ge=2, le=1000, description="Give about this many, evenly spaced.")
    ] = None,
) -> Page[LayerSample]:
    """Lists each layer's statistics at the sampled steps. A cursor is the last step that you have.

    Samples of superseded steps are dropped.
    """
    return history.layer_samples(service, job_id, after, limit, points)


def _answer(found: Diagnosis | Pending, job_id: str, step: int) -> Response:
    is_pending = isinstance(found, Pending)
    headers = {"Location": f"/jobs/{job_id}/diagnoses/{step}"} if is_pending else None
    return Response(
        found.model_dump_json(), 202 if is_pending else 200, headers, "application/json"
    )
