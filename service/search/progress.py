"""A search as it stands: its trials, their jobs, and what it should do next."""

from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._spec.sweeps import with_settings
from gradrail.resources import FINISHED, SearchPlan, SearchProgress, Trial

from ..storage.tables import JobRow, SearchRow, TrialRow
from . import trials

# A search gives up if this many trials have failed and none has done otherwise, or if this many
# settings in a row are invalid.
_MAX_FAILURES, _MAX_INVALID = 3, 20


@dataclass
class Progress:
    search: SearchRow
    trials: list[TrialRow]
    job_ids: dict[int | None, str]
    """By the number of their trial, without any job that has been deleted."""
    running: list[JobRow]
    """The jobs that have not ended."""

    @classmethod
    def read(cls, session: Session, search: SearchRow) -> "Progress":
        ids = session.execute(select(JobRow.trial, JobRow.id).filter_by(group=search.id)).all()
        running = select(JobRow).where(JobRow.group == search.id, JobRow.state.not_in(FINISHED))
        return cls(search, trials.of(session, search.id), dict(ids), [*session.scalars(running)])

    @cached_property
    def plan(self) -> SearchPlan:
        return SearchPlan(**self.search.plan)

    @property
    def ranked(self) -> list[TrialRow]:
        """Returns the scored trials whose jobs still exist, the best first."""
        scored = (it for it in self.trials if it.outcome == "scored" and it.number in self.job_ids)
        return sorted(scored, key=lambda it: trials.goal_of(self.plan).badness(it.value or 0))

    @property
    def device_hours(self) -> float:
        ended = sum(trial.device_seconds for trial in self.trials)
        return (ended + sum(job.device_seconds for job in self.running)) / 3600

    @property
    def is_out_of_hours(self) -> bool:
        return self.plan.device_hours is not None and self.device_hours >= self.plan.device_hours

    def reason_to_end(self) -> str | None:
        """Returns why no further trial is to begin, if none is."""
        begun = [it for it in self.trials if it.outcome != "invalid"]
        ended = [it for it in begun if it.outcome != "running"]
        latest = self.trials[-_MAX_INVALID:]
        if len(ended) >= _MAX_FAILURES and all(it.outcome == "failed" for it in ended):
            return f"Its first {len(ended)} trials failed. {ended[-1].reason}"
        if self.is_out_of_hours:
            return f"It has used its {self.plan.device_hours:g} device hours."
        if len(begun) >= self.plan.trials:
            return "It has run all its trials."
        if len(latest) == _MAX_INVALID and all(it.outcome == "invalid" for it in latest):
            return f"{_MAX_INVALID} settings in a row were invalid. The last: {latest[-1].reason}"
        return None

    def describe(self) -> SearchProgress:
        from .study import Study  # Optuna takes a while to import

        ids, best = self.job_ids, self.ranked[:1]
        return SearchProgress(
            plan=self.plan,
            reason=self.search.reason,
            trials=[
                Trial.model_validate(vars(it) | {"job": ids.get(it.number)}) for it in self.trials
            ],
            device_hours=self.device_hours,
            importances=Study(self.plan, self.trials).importances(),
            best_spec=with_settings(self.search.submitted_spec, best[0].settings) if best else None,
            advice=_advice(self.plan, best[0]) if best else None,
        )


def _advice(plan: SearchPlan, best: TrialRow) -> str | None:
    """Only a range on a log scale counts, since the ends of others are often the field's limits."""
    ends = [f"`{it}`" for it, own in plan.space.items() if best.settings[it] in own.get("log", ())]
    if not ends:
        return None
    return f"The best trial is at an end of the range of {', '.join(ends)}. Try beyond that end."
