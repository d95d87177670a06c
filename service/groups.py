"""A sweep or a search as a whole."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._metrics import Goal
from gradrail._spec.explain import show
from gradrail._spec.sweeps import is_group
from gradrail.resources import FINISHED, Group, GroupState

from . import comparison, scores, views
from .context import Service
from .queue import recovery, steering
from .queue.states import ENDING
from .refusals import NotFound
from .search import trials
from .search.progress import Progress
from .storage.tables import JobRow, SearchRow


def describe(service: Service, group: str) -> Group:
    with service.database.reading() as session:
        if not (search := _find_search(session, group)):
            rows = comparison.members_of(session, group)
            jobs = views.describe(service, session, rows)
            return Group(id=group, jobs=jobs, state=_state(rows), best=_best(session, rows))
        progress = Progress.read(session, search)
        jobs = views.describe(
            service, session, comparison.members_of(session, group, skip_missing=True)
        )
    best = next((progress.job_ids[trial.number] for trial in progress.ranked), None)
    return Group(id=group, jobs=jobs, state=search.state, best=best, search=progress.describe())


def cancel(service: Service, group: str, by: str | None = None) -> None:
    """Ends a search and cancels the group's unfinished jobs, all in one transaction."""
    unfinished = select(JobRow).where(JobRow.group == group, JobRow.state.not_in(ENDING))
    with service.database.reading() as session:
        _find_search(session, group)
        known = session.scalars(unfinished).all()
    for job in known:
        recovery.drop_damaged_checkpoints(service, job.id)
    with service.transaction() as tx:
        search = trials.lock_search(tx.session, group)
        if search and search.state == "running":
            search.state, search.reason = "cancelled", "It was cancelled."
        for job in tx.session.scalars(unfinished.order_by(JobRow.number).with_for_update()).all():
            steering.cancel_with_group(tx, job, by)


def _find_search(session: Session, group: str) -> SearchRow | None:
    if not is_group(group):
        raise NotFound(f"There is no group {show(group)}. A group's id begins with `g`.")
    return session.get(SearchRow, group)


def _state(rows: list[JobRow]) -> GroupState:
    if any("group" in action["detail"] for row in rows for action in row.actions):
        return "cancelled"
    return "finished" if all(row.state in FINISHED for row in rows) else "running"


def _best(session: Session, rows: list[JobRow]) -> str | None:
    goal = Goal.of(comparison.resolve_metric(rows, None))
    badness = {
        row.id: goal.badness(found.value)
        for row in rows
        if row.state == "succeeded" and not (row.verdict and row.verdict["status"] == "ruined")
        if (found := scores.measure(session, row, goal, "best"))
    }
    return min(badness, key=badness.__getitem__, default=None)
