"""Several jobs at once: sweeps, and ranking."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from gradrail._spec.base import Section
from gradrail._spec.sweeps import MAX_GROUP_JOBS
from gradrail.resources import Comparison, Group

from .. import comparison, views
from ..queue import submission
from .access import TheCaller
from .inputs import NO_JOB, Body, DryRun, IdempotencyKey, TheService, parsed, request_body
from .problems import documented

router = APIRouter(tags=["groups"])

_EXAMPLE = {
    "spec": {"task": "wgan", "data": {"builtin": "digits"}},
    "sweep": {"lipschitz.weight": [0.1, 1, 10]},
}


class Sweep(Section):
    """A spec, and the values to try."""

    spec: dict[str, Any]
    """As for `POST /jobs`."""
    sweep: Annotated[dict[str, list[Any]], Field(min_length=1)]
    """The values to try for each field, by its dotted path. Each combination becomes a job."""


@router.post(
    "/groups",
    status_code=201,
    response_model=Group,
    responses={
        200: {
            "model": Group | list[dict[str, Any]],
            "description": "The first group with this `Idempotency-Key`, or a dry run's specs.",
        },
        **documented(conflict="The `Idempotency-Key` is that of a single job."),
    },
    openapi_extra=request_body(
        Sweep.model_json_schema(), {"Three penalties": _EXAMPLE}, "application/json"
    ),
)
def submit_group(
    service: TheService,
    caller: TheCaller,
    document: Body,
    response: Response,
    dry_run: DryRun = False,
    idempotency_key: IdempotencyKey = None,
) -> Group | Response:
    """Queues a grid of jobs: all of them or, if any is not valid, none."""
    asked = parsed(Sweep, document)
    if dry_run:
        resolved = submission.resolve_grid(service, asked.spec, asked.sweep)
        return JSONResponse([each.spec.model_dump(mode="json") for each in resolved])
    group, is_new = submission.submit_grid(
        service, asked.spec, asked.sweep, idempotency_key, caller.name
    )
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/jobs?group={group}"
    return Group(id=group, jobs=views.jobs(service, None, MAX_GROUP_JOBS, group=group).items[::-1])


@router.get("/comparison", responses=NO_JOB)
def compare_jobs(
    service: TheService,
    job: Annotated[
        list[str],
        Query(max_length=MAX_GROUP_JOBS, description="A job's or a group's id. May be repeated."),
    ],
    metric: Annotated[
        str | None, Query(description="What to rank by. Left out: the task's own score.")
    ] = None,
    order: Annotated[
        comparison.Order | None, Query(description="Which comes first. Left out: by the metric.")
    ] = None,
    skip_missing: Annotated[bool, Query(description="Leave out what has been deleted.")] = False,
) -> Comparison:
    """Ranks jobs by a metric, and shows the spec fields in which they differ."""
    return comparison.compare(service, job, metric, order, skip_missing)
