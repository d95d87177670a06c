"""Raises `mode_collapse` when a generator's samples have stopped covering the data."""

import math
from collections.abc import Mapping

from gradrail.resources import Alert

from ..base import GuardRules

# Healthy runs have a diversity near 1, and cover nearly everything.
MIN_DIVERSITY, MIN_COVERAGE, _GOOD_COVERAGE = 0.25, 0.7, 0.9
# A new generator's samples are much alike. Before this step, only identical ones are a collapse.
_WARMUP_STEPS, _NO_DIVERSITY = 500, 1e-3


class ModeCollapseRules(GuardRules):
    steps_to_learn, steps_to_show_learning = _WARMUP_STEPS, 2000

    def alerts(
        self, step: int, metrics: Mapping[str, float], flags: dict[str, bool]
    ) -> list[Alert]:
        """Alerts once for each collapse. A step that was not evaluated changes nothing."""
        diversity = metrics.get("eval/diversity", math.nan)
        coverage = metrics.get("eval/mode_coverage", math.nan)
        if diversity >= 2 * MIN_DIVERSITY and coverage >= _GOOD_COVERAGE:
            flags.update(was_varied=True, collapsed=False)
        should_vary = flags.get("was_varied") or step >= _WARMUP_STEPS
        if diversity < (MIN_DIVERSITY if should_vary else _NO_DIVERSITY):
            sign = f"the samples are {diversity:.2g} times as far apart as real examples are"
        elif coverage < MIN_COVERAGE and should_vary:
            sign = f"the samples reach the clusters of only {coverage:.0%} of the data"
        else:
            return []
        if flags.get("collapsed"):
            return []
        flags["collapsed"] = True
        message = (
            f"At step {step} {sign}. Training goes on, and the best checkpoint is kept. Look "
            "at progress.png. If it does not recover, fork the job with a lower generator learning "
            "rate or more `critic_steps`, or start again with a larger `model.latent` or width."
        )
        return [Alert(kind="mode_collapse", severity="warning", step=step, message=message)]
