"""Reads the value by which a job is ranked."""

import heapq
import math
from typing import Literal, NamedTuple

from sqlalchemy.orm import Session

from gradrail._metrics import Goal
from gradrail._spec import parse_spec

from . import charts
from .queue import targets
from .storage.tables import JobRow

At = Literal["best", "last"]
_BUCKETS = 128


class Measured(NamedTuple):
    value: float
    step: int


def measure(session: Session, job: JobRow, goal: Goal, at: At) -> Measured | None:
    """Returns None if the value is missing or not finite. Only evaluations have a `best`."""
    if at == "best" and goal.metric.startswith("eval/"):
        return _best(session, job, goal)
    return _last(session, job, goal.metric)


def _last(session: Session, job: JobRow, metric: str) -> Measured | None:
    """Measures as a target does: at the job's result or, if it has none, at its latest step.

    A pruned trial is measured where it was stopped.
    """
    step = job.result["step"] if job.result and job.reason_code != "pruned" else job.step
    value = targets.values(session, job, step, [metric])[metric]
    if value is None and metric.startswith("eval/"):
        step = parse_spec(job.spec).last_evaluation(step)
        value = targets.values(session, job, step, [metric])[metric]
    return Measured(value, step) if value is not None and math.isfinite(value) else None


def _best(session: Session, job: JobRow, goal: Goal) -> Measured | None:
    """Zooms in on the most promising bucket of the job's chart, and so reads few of its steps."""
    # Each entry is the least badness that a range of steps can hold, the range, and its minimum.
    promising = [(-math.inf, 0, job.step, math.nan)]
    while promising:
        _, after, through, value = heapq.heappop(promising)
        if through == after + 1 and not math.isnan(value):
            return Measured(value, through)
        window = charts.Window(after, through, [goal.metric])
        for bucket in charts.current(session, job, _BUCKETS, window):
            low, high = (bucket.get(goal.metric, {}).get(end) for end in ("min", "max"))
            if low is not None:
                holds_ideal = goal.ideal is not None and low < goal.ideal < high
                bound = 0 if holds_ideal else min(goal.badness(low), goal.badness(high))
                heapq.heappush(promising, (bound, bucket["step"] - 1, bucket["last_step"], low))
    return None
