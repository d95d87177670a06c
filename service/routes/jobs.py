"""Submitting, finding and deleting jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from gradrail._requests import EvaluateRequest
from gradrail._spec import TASKS, Spec
from gradrail._spec.base import MAX_STEPS, NO_CONTROL_CHARACTERS, Section, StepCount
from gradrail._spec.sweeps import GROUP_PATTERN
from gradrail.resources import Job, JobState, Page

from .. import views
from ..queue import extensions, resolution, steering, submission
from .access import TheCaller
from .inputs import (
    NO_JOB,
    After,
    Body,
    DryRun,
    IdempotencyKey,
    JobId,
    TheService,
    parsed,
    request_body,
)
from .problems import documented

router = APIRouter(tags=["jobs"])

_EXAMPLES = {
    "Defaults": {"task": "wgan", "data": {"builtin": "digits"}},
    "A private classifier": {
        "task": "classifier",
        "data": {"builtin": "digits"},
        "privacy": {"epsilon": 3},
    },
    "Two replicas and a fixed clip threshold": {
        "task": "wgan",
        "name": "ring",
        "data": {"builtin": "eight_gaussians"},
        "clipping": {"method": "global_norm", "threshold": 5},
        "resources": {"replicas": 2},
    },
}


@router.post(
    "/jobs",
    status_code=201,
    response_model=Job,
    responses={
        200: {
            "model": Job | Spec,
            "description": "The first job with this `Idempotency-Key`, or a dry run's spec.",
        },
    },
    openapi_extra=request_body(
        {"oneOf": [{"$ref": f"#/components/schemas/{t.__name__}"} for t in TASKS.values()]},
        _EXAMPLES,
        "application/json",
        "application/yaml",
    ),
)
def submit_job(
    service: TheService,
    caller: TheCaller,
    document: Body,
    response: Response,
    dry_run: DryRun = False,
    idempotency_key: IdempotencyKey = None,
) -> Job | Response:
    """Validates the spec in the body, JSON or YAML, and queues it."""
    if dry_run:
        return JSONResponse(resolution.resolve(service, document).spec.model_dump(mode="json"))
    job_id, is_new = submission.submit(service, document, idempotency_key, caller.name)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/jobs/{job_id}"
    return views.job(service, job_id)


@router.post(
    "/jobs/{job_id}/forks",
    status_code=201,
    responses=NO_JOB,
    openapi_extra=request_body(
        {"type": "object"}, {"Longer": {"steps": 5000}}, "application/json", "application/yaml"
    ),
)
def fork_job(
    service: TheService,
    job_id: JobId,
    caller: TheCaller,
    changes: Body,
    response: Response,
    step: Annotated[
        int | None, Query(ge=0, le=MAX_STEPS, description="Left out: the newest healthy one.")
    ] = None,
) -> Job:
    """Queues the job's spec, with the body's changes, to start from one of its checkpoints."""
    document = submission.fork_of(service, job_id, changes, step)
    fork, _ = submission.submit(service, document, by=caller.name)
    response.headers["Location"] = f"/jobs/{fork}"
    return views.job(service, fork)


class Extension(Section):
    """How to train a job on."""

    steps: StepCount
    """How many steps to add."""
    changes: dict[str, Any] = Field(default={})
    """Tunable fields, `name`, `publish_as`, `targets`, `early_stopping` or `privacy.epsilon`."""


@router.post(
    "/jobs/{job_id}/extensions",
    status_code=201,
    responses={
        200: {"model": Job, "description": "The first job with this `Idempotency-Key`."},
        **NO_JOB,
        **documented(
            conflict="It has not finished, or has no checkpoint.", gone="Its checkpoint is damaged."
        ),
    },
    openapi_extra=request_body(
        Extension.model_json_schema(), {"500 more": {"steps": 500}}, "application/json"
    ),
)
def extend_job(
    service: TheService,
    job_id: JobId,
    caller: TheCaller,
    fields: Body,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queues a job that trains a finished one on, with its optimizer, data order and curves."""
    asked, key = parsed(Extension, fields), idempotency_key
    new, is_new = extensions.extend(service, job_id, asked.steps, asked.changes, key, caller.name)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/jobs/{new}"
    return views.job(service, new)


@router.post(
    "/jobs/{job_id}/evaluations",
    status_code=201,
    responses=NO_JOB,
    openapi_extra=request_body(
        {"type": "object"},
        {"Final": {"n": 50_000, "step": "best", "features": "facebook/dinov2-large"}},
        "application/json",
    ),
)
def evaluate_job(
    service: TheService, job_id: JobId, caller: TheCaller, fields: Body, response: Response
) -> Job:
    """Queues a job that scores `n` of a GAN's images. Its result has them in `scores.json`."""
    document = submission.evaluation_of(service, job_id, parsed(EvaluateRequest, fields))
    scoring, _ = submission.submit(service, document, by=caller.name)
    response.headers["Location"] = f"/jobs/{scoring}"
    return views.job(service, scoring)


@router.get("/jobs")
def list_jobs(
    service: TheService,
    response: Response,
    state: Annotated[JobState | None, Query(description="Only jobs in this state.")] = None,
    name: Annotated[
        str | None, Query(pattern=NO_CONTROL_CHARACTERS, description="Only jobs of this name.")
    ] = None,
    group: Annotated[
        str | None, Query(pattern=GROUP_PATTERN, description="Only jobs of this group.")
    ] = None,
    search: Annotated[
        str | None,
        Query(
            max_length=200,
            pattern=NO_CONTROL_CHARACTERS,
            description="Each word must be in the job's name, or begin its id or its group's.",
        ),
    ] = None,
    after: After = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="The most jobs to return.")] = 100,
    count: Annotated[bool, Query(description="Give all pages' total as `X-Total-Count`.")] = False,
) -> Page[Job]:
    """Lists jobs, newest first."""
    filters = {"state": state, "name": name, "group": group, "search": search}
    if count:
        response.headers["X-Total-Count"] = str(views.count_jobs(service, **filters))
    return views.jobs(service, after, limit, **filters)


@router.get("/jobs/{job_id}", responses=NO_JOB)
def show_job(service: TheService, job_id: JobId) -> Job:
    """Returns one job, with its latest metrics and, if it is waiting or has ended, the reason."""
    return views.job(service, job_id)


@router.delete(
    "/jobs/{job_id}",
    status_code=204,
    responses=NO_JOB | documented(conflict="It has not finished."),
)
def delete_job(service: TheService, job_id: JobId) -> None:
    """Removes a finished job with its metrics, log and files."""
    steering.delete(service, job_id)
