"""Downsamples a job's steps into buckets that keep every extreme and every non-finite value."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._spec import parse_spec
from gradrail._spec.base import MAX_STEPS
from gradrail.events import Rewind

from .context import Service, find_job
from .storage import blocks, cells, summaries
from .storage.summaries import FAN
from .storage.tables import EventRow, JobRow

Bucket = dict[str, Any]
# A packed block, and the range `(after, through]` of its steps that is wanted.
_Part = tuple[bytes, int, int]
_MARKS = {cells.NAN: "NaN", cells.INFINITY: "Infinity", cells.MINUS_INFINITY: "-Infinity"}


class Window(NamedTuple):
    """The steps and metrics to read. Empty `names` selects the default set of metrics."""

    after: int = 0
    through: int = MAX_STEPS
    names: Collection[str] = ()

    @property
    def wanted(self) -> Callable[[str], bool]:
        return self.names.__contains__ if self.names else summaries.is_summarised


def chart(
    service: Service, job_id: str, points: int, window: Window, superseded: bool
) -> dict[str, Any]:
    with service.database.reading() as session:
        job = find_job(session, job_id)
        items = current(session, job, points, window)
        if superseded:
            items += _superseded(session, job, points, window)
    _place_evaluations(items, job)
    return {"items": items, "next": None, "state": job.state}


def _place_evaluations(buckets: list[Bucket], job: JobRow) -> None:
    """A bucket does not record which of its steps were evaluated, but the spec's schedule tells."""
    spec = parse_spec(job.spec)
    for bucket in buckets:
        if scores := [bucket[name] for name in bucket if name.startswith("eval/")]:
            step = spec.last_evaluation(last := bucket["last_step"])
            # A job's last step is evaluated too.
            is_off_schedule = step < bucket["step"] or last == spec.steps
            for spread in scores:
                spread["step"] = last if is_off_schedule else step


def current(session: Session, job: JobRow, points: int, window: Window) -> list[Bucket]:
    after, through, level = window.after, min(window.through, job.step), 0
    if after >= through:
        return []
    if all(map(summaries.is_summarised, window.names)):
        while FAN ** (level + 1) * points <= through - after:
            level += 1
    grid = _grid(after, through, FAN**level, points, window)
    summaries.gather(session, job.number, level, after, through, grid.add)
    return _buckets(grid.cells())


def _superseded(session: Session, job: JobRow, points: int, window: Window) -> list[Bucket]:
    """Returns buckets of the superseded steps, with a separate series for each attempt."""
    mine = select(EventRow.body, EventRow.live_through, EventRow.attempt, EventRow.number)
    mine = mine.filter_by(job=job.number)
    rewinds = session.scalars(mine.filter_by(type="rewind"))
    if not (edges := {Rewind.model_validate_json(body).to_step for body in rewinds}):
        return []
    # The `+ ""` makes the planner use the index on `live_through`, not the one on `type`.
    is_metrics = EventRow.type + "" == "metrics"
    conditions = EventRow.live_through.in_(edges), EventRow.live_through.is_(None)
    rows = [row for each in conditions for row in session.execute(mine.where(each, is_metrics))]
    by_attempt = defaultdict[int, list[_Part]](list)
    for body, live, attempt, _ in sorted(rows, key=lambda row: row.number):
        by_attempt[attempt].append((body, max(live or 0, window.after), window.through))
    found = []
    for attempt, parts in sorted(by_attempt.items()):
        if not (first := _first_with_steps(parts)):
            continue
        grid = _grid(first[0] - 1, _first_with_steps(parts[::-1])[-1], 1, points, window)
        # Blocks are unpacked in batches, so that a long series is never whole in memory.
        for start in range(0, len(parts), 200):
            for part in cells.of_blocks(parts[start : start + 200]):
                grid.add(part)
        found += [b | {"attempt": attempt, "superseded": True} for b in _buckets(grid.cells())]
    return found


def _first_with_steps(parts: list[_Part]) -> range:
    """Returns the wanted steps of the first part that has any."""
    for body, after, through in parts:
        block = blocks.unpack(body, ["step"])
        if steps := range(max(block.first_step, after + 1), min(block.last_step, through) + 1):
            return steps
    return range(0)


def _grid(after: int, through: int, unit: int, points: int, window: Window) -> cells.Grid:
    origin = after // unit * unit
    width = -((origin - through) // (points * unit)) * unit
    return cells.Grid(origin, width, -((origin - through) // width), window.wanted)


def _buckets(found: cells.Cells) -> list[Bucket]:
    values = found.values
    lows, highs, counts = values[cells.LOW], values[cells.HIGH], values[cells.FINITE]
    means = np.clip(np.nan_to_num(values[cells.TOTAL] / np.maximum(counts, 1)), lows, highs)
    steps = zip(lows[0].astype(int).tolist(), highs[0].astype(int).tolist(), strict=True)
    buckets: list[Bucket] = [{"step": first, "last_step": last} for first, last in steps]
    for row, name in enumerate(found.names[1:], start=1):
        columns = (quantity[row].tolist() for quantity in (lows, means, highs))
        for bucket, low, mean, high in zip(buckets, *columns, strict=True):
            if low <= high:
                bucket[name] = {"min": low, "mean": mean, "max": high}
    for quantity, mark in _MARKS.items():
        for row, place in np.argwhere(values[quantity]).tolist():
            spread = buckets[place].setdefault(
                found.names[row], dict.fromkeys(("min", "mean", "max"))
            )
            spread.setdefault("non_finite", []).append(mark)
    return buckets
