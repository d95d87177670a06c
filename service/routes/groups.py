"""Several jobs at once: sweeps, searches and ranking."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field, model_validator

from gradrail._spec.base import Section, conflict
from gradrail._spec.search import Search
from gradrail._spec.sweeps import MAX_GROUP_JOBS
from gradrail.resources import Comparison, Group, SearchPlan

from .. import comparison, groups, scores
from ..queue import resolution, submission
from ..search import planning, running
from .access import TheCaller
from .inputs import NO_JOB, Body, DryRun, IdempotencyKey, TheService, parsed, request_body
from .problems import documented

router = APIRouter(tags=["groups"])

_SPEC = {"task": "wgan", "data": {"builtin": "digits"}}
_EXAMPLES = {
    "Three penalties": {"spec": _SPEC, "sweep": {"lipschitz.weight": [0.1, 1, 10]}},
    "A search": {
        "spec": _SPEC,
        "search": {"trials": 10, "space": {"lipschitz.weight": {"log": [0.1, 100]}}},
    },
}
_NO_GROUP = documented(not_found="There is no such group.")
GroupId = Annotated[str, Path(description="The group's id.", examples=["g5d02c1e9ab47"])]


class Sweep(Section):
    """A spec, with either the values to try or a search for the best."""

    spec: dict[str, Any]
    """As for `POST /jobs`."""
    sweep: Annotated[dict[str, list[Any]], Field(min_length=1)] | None = None
    """The values to try for each field, by its dotted path. Each combination becomes a job."""
    search: Search | None = None
    """With `{}`, twenty trials over the task's usual settings."""

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if self.sweep and self.search:
            raise conflict("search", "cannot go with `sweep`. Give its values as a `choice`.")
        if not (self.sweep or self.search):
            raise conflict("sweep", "is required, or else `search`. Add one of them.")
        return self


def _schema() -> dict[str, Any]:
    """Returns the body's schema with its sections written out, since no route declares them."""
    schema = Sweep.model_json_schema()
    sections = schema.pop("$defs")
    sections["Search"]["properties"]["space"]["anyOf"][0] = {
        "type": "object",
        "additionalProperties": sections["Range"],
    }
    schema["properties"]["search"]["anyOf"][0] = sections["Search"]
    return schema


@router.post(
    "/groups",
    status_code=201,
    response_model=Group,
    responses={
        200: {
            "model": Group | list[dict[str, Any]] | SearchPlan,
            "description": "The first group with this `Idempotency-Key`. For a dry run, a sweep's "
            "specs or a search's plan.",
        },
        **documented(conflict="The `Idempotency-Key` is that of a single job."),
    },
    openapi_extra=request_body(_schema(), _EXAMPLES, "application/json"),
)
def submit_group(
    service: TheService,
    caller: TheCaller,
    document: Body,
    response: Response,
    dry_run: DryRun = False,
    idempotency_key: IdempotencyKey = None,
) -> Group | Response:
    """Starts a search, or queues a grid of jobs: all of them or, if any is not valid, none."""
    asked, by = parsed(Sweep, document), caller.name
    spec, grid, search = asked.spec, asked.sweep or {}, asked.search
    if dry_run and search:
        return JSONResponse(planning.plan(service, spec, search)[0].model_dump(mode="json"))
    if dry_run:
        resolved = resolution.resolve_grid(service, spec, grid)
        return JSONResponse([each.spec.model_dump(mode="json") for each in resolved])
    if search:
        group, is_new = running.start(service, spec, search, idempotency_key, by)
    else:
        group, is_new = submission.submit_grid(service, spec, grid, idempotency_key, by)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/groups/{group}" if search else f"/jobs?group={group}"
    return groups.describe(service, group)


@router.get("/groups/{group_id}", responses=_NO_GROUP)
def show_group(service: TheService, group_id: GroupId) -> Group:
    """Returns a group's state, its jobs and the best of them and, for a search, its findings."""
    return groups.describe(service, group_id)


@router.post("/groups/{group_id}/cancel", responses=_NO_GROUP)
def cancel_group(service: TheService, caller: TheCaller, group_id: GroupId) -> Group:
    """Ends a search, and cancels the group's unfinished jobs. Repeating it is harmless."""
    groups.cancel(service, group_id, caller.name)
    return groups.describe(service, group_id)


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
    at: Annotated[
        scores.At | None,
        Query(description="Which evaluation counts. Left out: `last`, or a search's own choice."),
    ] = None,
) -> Comparison:
    """Ranks jobs by a metric, and shows the spec fields in which they differ."""
    return comparison.compare(service, job, metric, order, skip_missing, at)
