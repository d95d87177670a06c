"""Ranks jobs by one metric, beside the fields in which their specs differ."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._metrics import Goal
from gradrail._spec import parse_spec
from gradrail._spec.base import suggest
from gradrail._spec.documents import leaves
from gradrail._spec.explain import show
from gradrail._spec.sweeps import MAX_GROUP_JOBS, is_group
from gradrail.errors import SpecError
from gradrail.resources import Comparison, Standing

from . import scores, views
from .context import Service, find_job
from .refusals import NotFound
from .storage.tables import JobRow, SearchRow

Order = Literal["lowest", "highest"]
_FEATURE_DISTANCE = "eval/fd_dinov2"
_PREFERRED = ("eval/frechet_", "eval/rmse", "eval/loss")


def compare(
    service: Service,
    ids: Sequence[str],
    metric: str | None,
    order: Order | None,
    skip_missing: bool = False,
    at: scores.At | None = None,
) -> Comparison:
    with service.database.reading() as session:
        members = {given: members_of(session, given, skip_missing) for given in ids}
        if not (rows := list(dict.fromkeys(row for own in members.values() for row in own))):
            raise NotFound("None of these jobs exists any more.")
        if len(rows) > MAX_GROUP_JOBS:
            raise SpecError.at("job", f"names more than the limit of {MAX_GROUP_JOBS} jobs.")
        # A search's trials are ranked as the search ranks them, unless more is asked for.
        if len(ids) == 1 and (search := session.get(SearchRow, ids[0])):
            plan, at = search.plan, at or search.plan["at"]
            if metric is None:
                metric, order = (
                    plan["metric"],
                    order or (plan["order"] if plan["ideal"] is None else None),
                )
        goal, at = Goal.of(resolve_metric(rows, metric), order), at or "last"
        values = [scores.measure(session, row, goal, at) for row in rows]
        jobs = views.describe(service, session, rows)
    specs = [dict(leaves(parse_spec(job.spec).model_dump(mode="json"))) for job in jobs]
    fields = dict.fromkeys(field for spec in specs for field in spec if field != "name")
    differing = [f for f in fields if any(spec.get(f) != specs[0].get(f) for spec in specs)]
    items = [
        Standing(
            job=job,
            value=found and found.value,
            step=found and found.step,
            settings={field: spec.get(field) for field in differing},
        )
        for job, found, spec in zip(jobs, values, specs, strict=True)
    ]
    items.sort(key=lambda it: (it.value is None, goal.badness(it.value or 0)))
    missing = [given for given, own in members.items() if not own]
    return Comparison(**goal._asdict(), at=at, missing=missing, fields=differing, items=items)


def members_of(session: Session, given: str, skip_missing: bool = False) -> list[JobRow]:
    try:
        if not is_group(given):
            return [find_job(session, given)]
        if rows := session.scalars(
            select(JobRow).filter_by(group=given).order_by(JobRow.number)
        ).all():
            return [*rows]
        raise NotFound(f"There is no group {show(given)}.")
    except NotFound:
        if skip_missing:
            return []
        raise


def resolve_metric(rows: list[JobRow], metric: str | None) -> str:
    names = [name for row in rows for name in (*parse_spec(row.spec).metric_names(), *row.latest)]
    if metric is None and all(_FEATURE_DISTANCE in row.latest for row in rows):
        return _FEATURE_DISTANCE
    if metric is None:
        return next((n for wanted in _PREFERRED for n in names if n.startswith(wanted)), names[0])
    if metric not in (*names, "device_hours"):
        remedy = suggest(metric, [*names, "device_hours"])
        raise SpecError.at("metric", f"{show(metric)} is not measured by these jobs. {remedy}")
    return metric
