"""Changing the course of a job."""

from fastapi import APIRouter

from gradrail.resources import Job

from .. import views
from ..queue import steering
from .access import TheCaller
from .inputs import NO_JOB, Body, GoBack, JobId, TheService, ToStep, request_body
from .problems import documented

router = APIRouter(
    prefix="/jobs/{job_id}",
    tags=["steering"],
    responses=NO_JOB | documented(conflict="The job's state does not allow it."),
)
_GO_BACK = request_body(
    GoBack.model_json_schema(), {"To a step": {"to_step": 500}}, "application/json", required=False
)
_PATCH = request_body(
    {"type": "object"},
    {
        "Clip harder": {"clipping": {"threshold": 5}},
        "Slow the critic": {"critic": {"optimizer": {"learning_rate": 1e-4}}},
    },
    "application/merge-patch+json",
    "application/json",
)


@router.post("/cancel", openapi_extra=_GO_BACK)
def cancel_job(service: TheService, caller: TheCaller, job_id: JobId, to_step: ToStep) -> Job:
    """Stops the job and makes a healthy checkpoint its result. Repeating it is harmless."""
    steering.cancel(service, job_id, to_step, caller.name)
    return views.job(service, job_id)


@router.post("/pause")
def pause_job(service: TheService, caller: TheCaller, job_id: JobId) -> Job:
    """Saves the current step and frees the worker. The job is `running` until it has saved."""
    steering.pause(service, job_id, caller.name)
    return views.job(service, job_id)


@router.post("/resume")
def resume_job(service: TheService, caller: TheCaller, job_id: JobId) -> Job:
    """Returns a paused job to its old place in the queue."""
    steering.resume(service, job_id, caller.name)
    return views.job(service, job_id)


@router.post("/rollback", openapi_extra=_GO_BACK)
def roll_back_job(service: TheService, caller: TheCaller, job_id: JobId, to_step: ToStep) -> Job:
    """Goes back to a healthy checkpoint and trains on from there with the latest settings."""
    steering.roll_back(service, job_id, to_step, caller.name)
    return views.job(service, job_id)


@router.patch("/spec", openapi_extra=_PATCH)
def tune_job(service: TheService, caller: TheCaller, job_id: JobId, patch: Body) -> Job:
    """Changes learning rates, clip thresholds, the penalty, excluded examples, steps or priority.

    The body is a merge patch. A `tuned` event gives the step at which it took effect. While the
    job is not running, `resources.replicas` and `resources.hosts` can be changed too.
    """
    steering.tune(service, job_id, patch, caller.name)
    return views.job(service, job_id)


@router.post("/withdraw")
def withdraw_job(service: TheService, caller: TheCaller, job_id: JobId) -> Job:
    """Unpublishes a succeeded job, so that `/models` falls back to the one before."""
    steering.withdraw(service, job_id, caller.name)
    return views.job(service, job_id)
