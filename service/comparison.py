"""Ranks jobs by one metric, beside the fields in which their specs differ."""

import math
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._metrics import IDEALS, best_order, distance_from
from gradrail._spec import parse_spec
from gradrail._spec.base import suggest
from gradrail._spec.documents import leaves
from gradrail._spec.explain import show
from gradrail._spec.sweeps import MAX_GROUP_JOBS, is_group
from gradrail.errors import SpecError
from gradrail.resources import Comparison, Standing

from . import charts, views
from .context import Service, find_job
from .queue import targets
from .refusals import NotFound
from .storage.tables import JobRow

Order = Literal["lowest", "highest"]
_FEATURE_DISTANCE = "eval/fd_dinov2"
_PREFERRED = ("eval/frechet_", "eval/rmse", "eval/loss")


def compare(
    service: Service,
    ids: Sequence[str],
    metric: str | None,
    order: Order | None,
    skip_missing: bool = False,
) -> Comparison:
    with service.database.reading() as session:
        members = {given: _members(session, given, skip_missing) for given in ids}
        if not (rows := list(dict.fromkeys(row for own in members.values() for row in own))):
            raise NotFound("None of these jobs exists any more.")
        if len(rows) > MAX_GROUP_JOBS:
            raise SpecError.at("job", f"names more than the limit of {MAX_GROUP_JOBS} jobs.")
        metric = _resolve_metric(rows, metric)
        values = [_value(session, row, metric) for row in rows]
        jobs = views.describe(service, session, rows)
    specs = [dict(leaves(parse_spec(job.spec).model_dump(mode="json"))) for job in jobs]
    fields = dict.fromkeys(field for spec in specs for field in spec if field != "name")
    differing = [f for f in fields if any(spec.get(f) != specs[0].get(f) for spec in specs)]
    items = [
        Standing(job=job, value=value, settings={field: spec.get(field) for field in differing})
        for job, value, spec in zip(jobs, values, specs, strict=True)
    ]
    ideal, order = None if order else IDEALS.get(metric), order or best_order(metric)

    def badness(value: float) -> float:
        if ideal is not None:
            return distance_from(ideal, value)
        return -value if order == "highest" else value

    items.sort(key=lambda it: (it.value is None, badness(it.value or 0)))
    missing = [given for given, own in members.items() if not own]
    return Comparison(
        metric=metric, order=order, ideal=ideal, missing=missing, fields=differing, items=items
    )


def _members(session: Session, given: str, skip_missing: bool) -> list[JobRow]:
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


def _resolve_metric(rows: list[JobRow], metric: str | None) -> str:
    names = [name for row in rows for name in (*parse_spec(row.spec).metric_names(), *row.latest)]
    if metric is None and all(_FEATURE_DISTANCE in row.latest for row in rows):
        return _FEATURE_DISTANCE
    if metric is None:
        return next((n for wanted in _PREFERRED for n in names if n.startswith(wanted)), names[0])
    if metric not in (*names, "device_hours"):
        remedy = suggest(metric, [*names, "device_hours"])
        raise SpecError.at("metric", f"{show(metric)} is not measured by these jobs. {remedy}")
    return metric


def _value(session: Session, job: JobRow, metric: str) -> float | None:
    """Returns the metric's value at the job's result, or at its latest step if it has no result.

    It is measured as a target is. A missing or non-finite value gives None, and is not ranked.
    """
    step = job.result["step"] if job.result else job.step
    value = targets.values(session, job, step, [metric])[metric]
    # Fall back to the most recent evaluation.
    if value is None and metric.startswith("eval/"):
        step = parse_spec(job.spec).last_evaluation(step)
        window = charts.Window(max(step - 1, 0), step, [metric])
        value = next(
            (b.get(metric, {}).get("mean") for b in charts.current(session, job, 1, window)), None
        )
    return value if value is not None and math.isfinite(value) else None
