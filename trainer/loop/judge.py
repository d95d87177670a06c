"""Judges what a run has learnt, against the trivial model and against its own best so far.

Like the guard, it keeps all its memory in a state that checkpoints store.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from gradrail._spec import Spec
from gradrail.resources import NOT_JUDGED, Alert, Verdict

from ..evaluation.assessment import Assessment, Estimate
from ..tasks.base import EvalResult, Task
from .metrics import StepMetrics
from .trend import FALLEN, NEAR, LossTrend, TrendState

_LASTING_STEPS = 100
_LARGE_LEAD = 0.1
_USE_BEST = "Take the best checkpoint instead, with `--step best`."
_LEARN = (
    "Try a learning rate ten times lower, and one ten times higher. If neither helps, check the "
    "data and its labels."
)
_WRECK = (
    "It diverged, and has learnt little since. Start again with a learning rate ten times lower, "
    "and with clipping."
)
_HARM = (
    "If its training loss is low it is overfitting, so use fewer steps or more data. If not, try a "
    "learning rate ten times lower."
)
Status = Literal["good", "doubtful", "ruined", "unknown"]
LearningAlert = Literal["not_learning", "regressed"]


class Peak(BaseModel):
    """The evaluation with the best headline metric."""

    step: int
    value: float
    gain: Estimate


class JudgeState(BaseModel):
    """Checkpoints store this, so its fields keep their names."""

    trend: TrendState = TrendState()
    peak: Peak | None = None
    fallen_since: int | None = None
    """The first of the latest evaluations, if they were all far below the peak."""
    sound_through: int = 0
    """The last step at which the model was known to be near its best."""
    best_score: float | None = None
    """Of the healthy checkpoints."""
    evaluations_since_best: int = 0
    verdict: Verdict = NOT_JUDGED
    raised: list[str] = []
    """The kinds of alert that are not to be repeated."""


class Judge:
    def __init__(
        self,
        task: Task,
        spec: Spec,
        state: JudgeState,
        doubts: Sequence[str],
        *,
        has_diverged: bool = False,
    ) -> None:
        """`doubts` are findings about the data that no score can dispel."""
        self._has_diverged = has_diverged
        self.state, self._doubts, self._rules = state, doubts, task.guard_rules
        self._is_private, self._only_evaluates = bool(spec.privacy), spec.only_evaluates
        self._warmup = max(spec.settings(n).optimizer.schedule.warmup_steps for n in spec.networks)
        trivial_loss = task.trivial_training_loss()
        self._loss = f"{spec.networks[0]}/loss"
        self._trend = None if trivial_loss is None else LossTrend(trivial_loss, state.trend)
        self._fit_loss = task.fit_loss
        self.divergence: str | None = None
        """The reason, once a fall has lasted."""

    @property
    def is_fallen(self) -> bool:
        """The training loss decides, since a fall in held-out scores alone is overfitting."""
        return self._trend.is_fallen if self._trend else self.state.fallen_since is not None

    @property
    def is_declining(self) -> bool:
        """True if the model was not near its best when it was last measured."""
        return not self._trend.state.is_near_best if self._trend else self.is_fallen

    def observe(
        self, metrics: StepMetrics, evaluation: EvalResult | None, *, is_last: bool
    ) -> list[Alert]:
        """Takes in the next step, with its evaluation if it has one, and returns its alerts."""
        step, trend, state = metrics.step, self._trend, self.state
        if trend and trend.observe(step, self._fit_loss(metrics.values), is_last=is_last):
            state.sound_through = step
        alerts = self._judge(step, evaluation, is_last) if evaluation else []
        # After the last step a fall cannot pass any more, so it need not have lasted.
        ends_badly = is_last and self.is_fallen and state.verdict.status != "good"
        if trend and (trend.has_fallen_for_good or ends_badly):
            self.divergence = trend.describe_fall()
        elif not trend and evaluation and state.fallen_since is not None:
            has_lasted = step - state.fallen_since >= _LASTING_STEPS
            self.divergence = self._describe_fall(evaluation) if has_lasted or is_last else None
        if not self.divergence:
            return alerts
        message = (
            f"{self.divergence} It was last near its best at step {state.sound_through}, so later "
            "checkpoints no longer count as healthy."
        )
        return [Alert(kind="regressed", severity="critical", step=step, message=message)]

    def _judge(self, step: int, evaluation: EvalResult, is_last: bool) -> list[Alert]:
        found, figures = evaluation.assessment, _figures(evaluation.metrics)
        waited = self._warmup + self._rules.steps_to_show_learning
        is_due = step >= (min(self._rules.steps_to_learn, waited) if is_last else waited)
        is_due |= self._only_evaluates
        alert: LearningAlert | None = None
        if evaluation.metrics and not math.isfinite(evaluation.score):
            status: Status = "ruined"
            message = f"Its outputs are not finite. {_USE_BEST if self.state.peak else _LEARN}"
            if self.state.peak:
                self.state.fallen_since = self.state.fallen_since or step
        elif found:
            status, message, alert = self._by_evaluation(step, evaluation, is_due, is_last)
            figures |= {f"trivial/{_short(name)}": value for name, value in found.trivial.items()}
            if peak := self.state.peak:
                figures[f"best/{_short(found.headline)}"] = peak.value
        else:
            status, message, alert = self._by_training(is_due, figures)
        if self._doubts and status != "ruined":
            status, message = "doubtful", f"{self._doubts[0]} {message}"
        self.state.verdict = Verdict(status=status, message=message, step=step, figures=figures)

        if status == "good":
            self.state.raised = [kind for kind in self.state.raised if kind != "regressed"]
        if not alert or alert in self.state.raised:
            return []
        self.state.raised = [*self.state.raised, alert]
        severity = "critical" if status == "ruined" and is_last else "warning"
        return [Alert(kind=alert, severity=severity, step=step, message=message)]

    def _by_evaluation(
        self, step: int, evaluation: EvalResult, is_due: bool, is_last: bool
    ) -> tuple[Status, str, LearningAlert | None]:
        """Returns the status, the message, and the kind of alert that they call for."""
        found = evaluation.assessment
        assert found
        learning, scores = found.learning, found.comparison
        # A random network can be right by luck. The training loss rules that out or, in a private
        # job, a large lead.
        is_earned = self._trend.has_learnt if self._trend else found.gain.at_least > _LARGE_LEAD
        if learning == "partly" and not is_earned:
            learning = "nothing"
        ruinous = next((flaw.sentence for flaw in found.flaws if flaw.ruins), None)
        if self._has_diverged and any(flaw.is_weakness for flaw in found.flaws):
            ruinous = ruinous or _WRECK
        is_useless, value = (
            learning in ("nothing", "worse") or ruinous,
            evaluation.metrics[found.headline],
        )
        if fall := self._compare_with_peak(step, value, found, learning):
            overfits = self._trend and not self.is_declining and fall == "ruined"
            cause = " Its training loss is still low, so it is overfitting." if overfits else ""
            message = f"{self._describe_fall(evaluation)}{cause} {_USE_BEST}"
            return "ruined" if is_useless else fall, message, "regressed"

        if learning == "worse":
            return "ruined", f"Training has harmed it: {scores}. {_HARM}", "not_learning"
        if is_useless and not is_due:
            wait = (
                "The job was too short. Train for more steps." if is_last else "It is still early."
            )
            return "doubtful", f"It has not learnt yet: {scores}. {wait}", None
        if learning == "nothing":
            return (
                "ruined",
                f"It has learnt nothing of use: {scores}. {ruinous or _LEARN}",
                "not_learning",
            )
        if ruinous:
            message = f"{ruinous} Besides, {scores}."
            return "ruined", message, None if learning == "learnt" else "not_learning"
        opening, remedy = {
            "learnt": ("It has learnt", ""),
            "partly": (
                "It has learnt, but is too sure of its mistakes",
                "It is overfitting. Take `--step best`, or train for fewer steps or on more data.",
            ),
            "behind": (
                "It does not beat the trivial model",
                "Train for more steps or use a larger model." if is_last else "",
            ),
            "unclear": (
                "Too few examples are held out to tell whether it has learnt",
                "Raise `data.holdout`, or give `eval.data`.",
            ),
        }[learning]
        message = " ".join([f"{opening}: {scores}.", *(f.sentence for f in found.flaws), remedy])
        alert: LearningAlert | None = (
            "not_learning" if learning == "behind" and is_last and is_due else None
        )
        is_good = learning == "learnt" and not found.flaws
        return "good" if is_good else "doubtful", message.strip(), alert

    def _compare_with_peak(
        self, step: int, value: float, found: Assessment, learning: str
    ) -> Status | None:
        """Notes a new peak. Returns the status that a fall from the old one calls for, if any."""
        state, peak = self.state, self.state.peak
        is_sound = learning == "learnt" and found.gain.at_least > 0
        is_sound &= not any(flaw.ruins for flaw in found.flaws)
        if is_sound and not (peak and peak.gain.mean >= found.gain.mean):
            peak = state.peak = Peak(step=step, value=value, gain=found.gain)
            state.sound_through = state.sound_through if self._trend and self.is_fallen else step
        fall = peak.gain.minus(found.gain) if peak else Estimate(0, 0)
        gain = peak.gain.mean if peak else 0
        is_far_below = fall.at_least > FALLEN * gain
        state.fallen_since = (state.fallen_since or step) if is_far_below else None
        if fall.at_least > NEAR * gain:
            return "ruined" if is_far_below else "doubtful"
        state.sound_through = state.sound_through if self._trend else step
        return None

    def _describe_fall(self, evaluation: EvalResult) -> str:
        peak, found = self.state.peak, evaluation.assessment
        assert peak
        if not found or not math.isfinite(evaluation.score):
            return f"Its outputs are no longer finite, though it was sound at step {peak.step}."
        return (
            f"It has got worse: `{found.headline}` is {evaluation.metrics[found.headline]:.3g}, "
            f"and was {peak.value:.3g} at step {peak.step}."
        )

    def _by_training(
        self, is_due: bool, figures: dict[str, float]
    ) -> tuple[Status, str, LearningAlert | None]:
        """With no data to evaluate on, a model can be found ruined but never good."""
        remedy = "a public `eval.data`" if self._is_private else "`data.holdout` or `eval.data`"
        unknown = f"There is no data to evaluate it on. Give it {remedy}."
        if not (self._trend and (latest := self._trend.state.latest)):
            return "unknown", unknown, None
        trivial = self._trend.trivial_loss
        figures |= {self._loss: latest.mean, "trivial/loss": trivial}
        losses = (
            f"Its training loss is {latest.mean:.3g}, against {trivial:.3g} with nothing learnt."
        )
        if is_due and not self._trend.has_learnt and latest.at_most > trivial - abs(trivial) / 100:
            return "ruined", f"It has learnt nothing. {losses} {_LEARN}", "not_learning"
        return "unknown", f"{losses} {unknown}", None


def _figures(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if name.count("/") == 1}


def _short(metric: str) -> str:
    return metric.removeprefix("eval/")
