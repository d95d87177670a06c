"""Keeps a trial's row up to date, in the transactions that change its job."""

import math

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._metrics import Goal
from gradrail._protocol import Block
from gradrail.resources import SearchPlan, TrialOutcome

from .. import scores
from ..queue import targets
from ..storage.tables import JobRow, SearchRow, TrialRow

# The pruner sees at most one evaluation in each of this many parts of a trial.
_PARTS = 32


def of(session: Session, search: str) -> list[TrialRow]:
    return [*session.scalars(select(TrialRow).filter_by(search=search).order_by(TrialRow.number))]


def lock_search(session: Session, search: str) -> SearchRow | None:
    """Takes PostgreSQL's weaker lock. A report that updates a trial twice checks its foreign key,
    and would deadlock on the stronger one with a cancel that waits for that trial's job."""
    return session.get(SearchRow, search, with_for_update={"key_share": True})


def goal_of(plan: SearchPlan) -> Goal:
    return Goal(plan.metric, plan.order, plan.ideal)


def reason_to_prune(session: Session, job: JobRow, block: Block) -> str | None:
    """Takes in the job's newest steps, and returns why its search stops it there, if it does."""
    step, steps = block.last_step, job.spec["steps"]
    is_evaluated = any(name.startswith("eval/") for name in block.columns)
    if step >= steps or not (is_evaluated or step % job.spec["eval"]["every"] == 0):
        return None
    plan, trial = _find(session, job)
    # After a crash or a rollback the job comes to these steps again.
    curve = {earlier: it for earlier, it in trial.curve.items() if int(earlier) < step}
    is_new_part = step * _PARTS // steps > max(map(int, curve), default=0) * _PARTS // steps
    if not (plan.prune and is_new_part and plan.metric in block.columns):
        return None
    value = targets.values(session, job, step, [plan.metric])[plan.metric]
    badness = math.nan if value is None else goal_of(plan).badness(value)
    trial.curve = curve | {str(step): badness if math.isfinite(badness) else None}

    from .study import Study  # Optuna takes a while to import

    if not Study(plan, of(session, trial.search)).should_prune(trial):
        return None
    return (
        f"Its search stopped it at step {step} of {steps}: with `{plan.metric}` at "
        f"{math.nan if value is None else value:.4g}, it was behind most trials that got as far."
    )


def settle(session: Session, job: JobRow) -> None:
    """Records how the trial of a job that has just ended came out."""
    plan, trial = _find(session, job)
    trial.outcome, trial.device_seconds = _outcome(job), job.device_seconds
    trial.reason = job.reason if trial.outcome != "scored" else None
    if trial.outcome == "ruined" and job.verdict:
        trial.reason = job.verdict["message"]
    if trial.outcome not in ("scored", "pruned"):
        return
    if found := scores.measure(session, job, goal_of(plan), plan.at):
        trial.value, trial.step = found
    elif job.reason_code == "budget_spent":
        trial.outcome, trial.reason = "cancelled", job.reason
    elif trial.outcome == "scored":
        trial.outcome, trial.reason = "failed", f"It reported no finite `{plan.metric}`."


def _outcome(job: JobRow) -> TrialOutcome:
    if job.state == "succeeded":
        return "ruined" if job.verdict and job.verdict["status"] == "ruined" else "scored"
    if job.state == "failed":
        return "diverged" if job.reason_code == "diverged" else "failed"
    return "pruned" if job.reason_code == "pruned" else "cancelled"


def _find(session: Session, job: JobRow) -> tuple[SearchPlan, TrialRow]:
    plan = session.scalars(select(SearchRow.plan).filter_by(id=job.group)).one()
    return SearchPlan(**plan), session.get_one(TrialRow, (job.group, job.trial))
