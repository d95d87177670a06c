"""Asks Optuna what to try next, which trial to stop, and which settings have mattered.

Each question builds a study in memory from the trials' rows, so Optuna stores nothing. The values
that it is told are badnesses: lower is better.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions, pruners, samplers
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from gradrail._spec.search import Range
from gradrail.resources import SearchPlan

from ..storage.tables import TrialRow
from .trials import goal_of

optuna.logging.set_verbosity(optuna.logging.WARNING)

# The sampler draws this many trials at random before it learns from their scores.
_RANDOM_TRIALS = 5
# Once a few trials are scored, another is pruned if it is behind this percentile of those that got
# as far. The median would also stop many that start a little slower and end best.
_PERCENTILE, _SCORED_BEFORE_PRUNING = 65, 2
# Draws reach past each end of a range by this share of it, and then count as that end. The best
# value is often an end, such as no dropout, which a draw from within would never hit.
_MARGIN = 0.1
# The sampler gets a few draws to find new settings. If the random ones then fail, there are none.
_SAMPLER_DRAWS, _RANDOM_DRAWS = 5, 2000
_TRIALS_FOR_IMPORTANCES = 8
_BAD = ("diverged", "ruined", "failed", "invalid")


class Study:
    def __init__(self, plan: SearchPlan, trials: Sequence[TrialRow]) -> None:
        self._plan, self._trials = plan, trials
        self._goal = goal_of(plan)
        self._space = {field: Range(**it) for field, it in plan.space.items()}
        self._distributions = {field: _distribution(it) for field, it in self._space.items()}

    def propose(self) -> dict[str, Any] | None:
        """Returns settings that no trial has had, or None if there are no more."""
        [seed] = np.random.SeedSequence([self._plan.seed, len(self._trials)]).generate_state(1)
        study = optuna.create_study(
            sampler=samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=int(seed))
        )
        study.add_trials(self._told(row) for row in self._trials if row.outcome != "cancelled")
        tried = [row.settings for row in self._trials]
        at_random = optuna.create_study(sampler=samplers.RandomSampler(int(seed)))
        for source in [study] * _SAMPLER_DRAWS + [at_random] * _RANDOM_DRAWS:
            drawn = source.ask(self._distributions).params
            settings = {field: _value(it, drawn[field]) for field, it in self._space.items()}
            if settings not in tried:
                return settings
        return None

    def should_prune(self, running: TrialRow) -> bool:
        """Pruned trials count too. Else two that started well by luck would stop all others."""
        if sum(row.outcome == "scored" for row in self._trials) < _SCORED_BEFORE_PRUNING:
            return False
        pruner = pruners.PercentilePruner(_PERCENTILE, n_startup_trials=0)
        study = optuna.create_study(sampler=samplers.RandomSampler(), pruner=pruner)
        # The pruner reads only the curves of trials that it takes to be complete.
        curves = (_curve(row) for row in self._trials if row.outcome in ("scored", "pruned"))
        study.add_trials(create_trial(value=0, intermediate_values=curve) for curve in curves)
        trial = study.ask()
        for step, badness in _curve(running).items():
            trial.report(badness, step)
        return trial.should_prune()

    def importances(self) -> dict[str, float]:
        """Uses the trials' ranks, so that those which were pruned or diverged count too."""
        ended = [row for row in self._trials if row.outcome not in ("running", "cancelled")]
        if len(ended) < _TRIALS_FOR_IMPORTANCES or all(row.outcome != "scored" for row in ended):
            return {}
        study = optuna.create_study()
        for rank, row in enumerate(sorted(ended, key=self._standing)):
            study.add_trial(create_trial(value=rank, **self._parameters(row)))
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.3)
        return get_param_importances(study, evaluator=evaluator)

    def _standing(self, row: TrialRow) -> tuple[bool, bool, float]:
        badness = math.inf if row.value is None else self._goal.badness(row.value)
        return row.outcome in _BAD, row.outcome != "scored", badness

    def _told(self, row: TrialRow) -> FrozenTrial:
        """A bad trial is told as one pruned before any score, which Optuna ranks last of all."""
        known = self._parameters(row)
        if row.outcome == "running":
            return create_trial(state=TrialState.RUNNING, **known)
        if row.outcome in _BAD or row.value is None:
            return create_trial(state=TrialState.PRUNED, **known)
        state = TrialState.COMPLETE if row.outcome == "scored" else TrialState.PRUNED
        badness = self._goal.badness(row.value)
        return create_trial(state=state, value=badness, intermediate_values=_curve(row), **known)

    def _parameters(self, row: TrialRow) -> dict[str, Any]:
        params = {
            field: it.choice.index(row.settings[field]) if it.choice else row.settings[field]
            for field, it in self._space.items()
        }
        return {"params": params, "distributions": self._distributions}


def _distribution(values: Range) -> distributions.BaseDistribution:
    """Optuna gets a choice's place in the list, since the choice itself may be any YAML."""
    if values.choice:
        return distributions.CategoricalDistribution(range(len(values.choice)))
    low, high = values.values
    if values.int or values.whole:
        return distributions.IntDistribution(low, high, log=bool(values.log))
    if values.log:
        factor = (high / low) ** _MARGIN
        return distributions.FloatDistribution(low / factor, high * factor, log=True)
    margin = (high - low) * _MARGIN
    return distributions.FloatDistribution(low - margin, high + margin)


def _value(values: Range, drawn: Any) -> Any:
    """Rounds a number to the digits that tell the range's values apart, for people to read."""
    if values.choice:
        return values.choice[drawn]
    if isinstance(drawn, int):
        return drawn
    low, high = values.values
    digits = 3 + max(round(math.log10(max(abs(low), abs(high)) / (high - low))), 0)
    return min(max(float(f"{drawn:.{digits}g}"), low), high)


def _curve(row: TrialRow) -> dict[int, float]:
    return {int(step): math.nan if it is None else it for step, it in row.curve.items()}
