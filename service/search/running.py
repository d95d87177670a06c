"""Starts a search, queues its trials and ends it.

Every server does this for every search. Each chooses the next trial on its own, and the one that
first locks the search's row and finds that trial's number unused queues it.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gradrail._spec.documents import leaves
from gradrail._spec.search import Range, Search
from gradrail._spec.sweeps import blaming, new_group_id, with_settings
from gradrail.errors import SpecError
from gradrail.resources import SearchPlan

from ..context import Service, Transaction
from ..queue import journal, placement, steering, submission
from ..queue.resolution import resolve, with_its_data
from ..refusals import Conflict, TooMany
from ..storage.tables import JobRow, SearchRow, TrialRow
from . import planning, trials
from .progress import Progress


def start(
    service: Service,
    document: Mapping[str, Any],
    search: Search,
    key: str | None = None,
    by: str | None = None,
) -> tuple[str, bool]:
    """Queues a search's first trials, and returns its group's id and whether it is new."""

    def queue_first() -> JobRow:
        plan, trial_spec = planning.plan(service, document, search)
        row = SearchRow(id=new_group_id(), plan=plan.model_dump(), state="running", submitted_by=by)
        row.submitted_spec, row.trial_spec = to_jsonable_python((document, trial_spec))
        settings = _own_settings(service, document, plan) or _propose(plan, []) or {}
        with blaming("search.space", settings):
            return _queue_trial(service, row, 1, settings, key)

    group, is_new = submission.group_once(service, key, queue_first)
    advance(service, group)
    return group, is_new


def advance_all(service: Service) -> None:
    """One search's trouble does not hold the others up."""
    with service.database.reading() as session:
        running = session.scalars(select(SearchRow.id).filter_by(state="running")).all()
    errors = []
    for group in running:
        try:
            advance(service, group)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def advance(service: Service, group: str) -> None:
    """Queues the trials that there is room for, or ends the search."""
    # Another server may take the step first, or the queue may be full. The next call catches up.
    with suppress(Conflict, TooMany):
        while _take_step(service, group):
            pass


def _take_step(service: Service, group: str) -> bool:
    with service.database.reading() as session:
        search = session.get(SearchRow, group)
        if not search or search.state != "running":
            return False
        progress = Progress.read(session, search)
        has_room = len(progress.running) < _parallel(service, session, progress)
    number, reason = len(progress.trials) + 1, progress.reason_to_end()
    for job in progress.running if progress.is_out_of_hours else ():
        steering.stop_for_budget(service, job.id)
    if not (reason or has_room):
        return False
    if not reason and (settings := _propose(progress.plan, progress.trials)):
        try:
            _queue_trial(service, search, number, settings)
        except SpecError as error:
            with service.transaction() as tx:
                trial = _add_trial(tx, search, number, settings)
                trial.outcome, trial.reason = "invalid", journal.storable(str(error))
        return True
    if not progress.running:
        _finish(service, progress, reason or "It has tried every setting in its space.")
    return False


def _parallel(service: Service, session: Session, progress: Progress) -> int:
    if progress.plan.parallel or not progress.running:
        return progress.plan.parallel or 1
    job = progress.running[-1]
    groups = placement.matching_groups(job, placement.fleet(service, session))
    return sum(len(group) // job.hosts for group in groups)


def _own_settings(
    service: Service, document: Mapping[str, Any], plan: SearchPlan
) -> dict[str, Any] | None:
    """Returns the spec's own values if the space holds them. They are tried first."""
    values = dict(leaves(with_its_data(service, document).model_dump(mode="json")))
    is_inside = all(it in values and values[it] in Range(**own) for it, own in plan.space.items())
    return {field: values[field] for field in plan.space} if is_inside else None


def _propose(plan: SearchPlan, earlier: list[TrialRow]) -> dict[str, Any] | None:
    from .study import Study  # Optuna takes a while to import

    return Study(plan, earlier).propose()


def _queue_trial(
    service: Service,
    search: SearchRow,
    number: int,
    settings: dict[str, Any],
    key: str | None = None,
) -> JobRow:
    # A worker that suited the first trial may be restarting.
    resolved = resolve(service, with_settings(search.trial_spec, settings), may_wait=True)
    job = submission.new_job(resolved._replace(overrides=settings), search.submitted_by, search.id)
    job.trial, job.idempotency_key = number, key
    with submission.adding(service, [job]):
        submission.inherit(service, job, resolved)
        with service.transaction() as tx:
            if number == 1:
                tx.session.add(search)
            _add_trial(tx, search, number, settings)
            submission.insert(tx, [job])
            submission.enqueue(tx, job, resolved)
    return job


def _add_trial(
    tx: Transaction, search: SearchRow, number: int, settings: dict[str, Any]
) -> TrialRow:
    _lock(tx, search.id, number - 1)
    tx.session.add(
        trial := TrialRow(search=search.id, number=number, settings=settings, outcome="running")
    )
    return trial


def _lock(tx: Transaction, group: str, expected: int) -> SearchRow:
    """Returns the search's row, unless it has ended or no longer has that many trials."""
    search = trials.lock_search(tx.session, group)
    count = tx.session.scalar(select(func.count()).where(TrialRow.search == group))
    if not search or search.state != "running" or count != expected:
        raise Conflict(f"Search {group} has moved on.")
    return search


def _finish(service: Service, progress: Progress, reason: str) -> None:
    """Also publishes the best trial that has met its targets, if the spec asks for that."""
    with service.transaction() as tx:
        search = _lock(tx, progress.search.id, len(progress.trials))
        search.state, search.reason = "finished", reason
        for trial in progress.ranked:
            query = select(JobRow).filter_by(id=progress.job_ids[trial.number]).with_for_update()
            if (job := tx.session.scalar(query)) and all(target["met"] for target in job.targets):
                job.published_as, job.updated_at = job.spec["publish_as"], tx.now
                break
