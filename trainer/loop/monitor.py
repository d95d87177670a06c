"""Turns what has been trained into metrics, alerts, verdicts and checkpoints, on the host."""

import math
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from gradrail._files import describe_file
from gradrail._protocol import (
    EPSILON,
    STATE_FILE,
    Block,
    Ended,
    Judged,
    Message,
    Raised,
    Saved,
)
from gradrail._spec.job import Drill
from gradrail.resources import LayerSample

from ..checkpoints import format2
from ..core.state import ModelVariables, State
from ..data.inspection import inspect
from ..results.timeline import Timeline
from ..tasks.base import EvalResult
from .guard import Guard, GuardState
from .judge import Judge, JudgeState
from .metrics import MetricAggregator, StepMetrics, layer_sample
from .runner import Snapshot, StepRunner, TrainedBlock
from .triage import Triage


class Monitor:
    def __init__(self, runner: StepRunner, folder: Path) -> None:
        # The runner may be some steps further on, so only its constant parts are kept.
        self._task, self._budget, self._initial = runner.task, runner.budget, runner.metadata
        self._folder, self._anchors, spec = folder, runner.anchors, runner.schedule.initial
        state = GuardState.model_validate(self._initial.guard)
        self.guard = Guard(spec.networks, spec.guard.patience, state, self._task.guard_rules)
        self.findings = inspect(spec, self._task.data)
        doubts = [finding.message for finding in self.findings if finding.casts_doubt]
        has_diverged = runner.schedule.backoff < 1 and spec.drill == Drill()
        memory = JudgeState.model_validate(self._initial.judge)
        self._judge = Judge(self._task, spec, memory, doubts, has_diverged=has_diverged)
        self.triage = Triage(runner, self.guard)
        self._aggregator = MetricAggregator(self._initial.recently_clipped)
        self._early_stopping = spec.early_stopping
        self._timeline = Timeline(runner.frames)
        self._last_evaluation: dict[int, EvalResult] = {}

    def check_block(self, block: TrainedBlock) -> Iterator[Message]:
        """Shows the block to the guard and the judge, and yields what to report.

        Alerts come before their diagnoses, which take some seconds.
        """
        steps = self._aggregator.aggregate(block.steps, block.metrics, block.hyperparams)
        alerts, verdict = [], self._judge.state.verdict
        for count, metrics in enumerate(steps, start=1):
            metrics.values["step_ms"] = block.step_ms
            if self._budget:
                metrics.values[EPSILON] = self._budget.epsilon_at(metrics.step)
            is_end, evaluation = metrics.step == block.steps[-1], None
            if is_end and block.state_to_evaluate:
                evaluation = self._evaluate(metrics.step, block.state_to_evaluate)
                metrics.values.update(evaluation.metrics)
            alerts += self.triage.observe(metrics, is_declining=self._judge.is_declining)
            alerts += self._judge.observe(metrics, evaluation, is_last=is_end and block.is_last)
            if self.guard.divergence or self._judge.divergence:
                del steps[count:]  # so that the length of the block changes nothing
        yield from _as_messages(steps, self._layer_samples(block))
        yield from (Raised(alert=alert) for alert in alerts)
        if self._judge.state.verdict is not verdict:
            yield Judged(verdict=self._judge.state.verdict)

        yield from self.triage.diagnose_waiting()
        if (reason := self.guard.divergence or self._judge.divergence) and not self.triage.ending:
            began_after = None if self.guard.divergence else self._judge.state.sound_through
            yield from self.triage.diverge(reason, began_after)
        self._anchors.needed_from = steps[-1].step - self.guard.state.streak

    def evaluate_once(self, state: State) -> Iterator[Message]:
        """Reports and saves the evaluation of these weights, as a job's only step."""
        began, evaluation = time.perf_counter(), self._evaluate(1, state)
        metrics = StepMetrics(
            1, evaluation.metrics | {"step_ms": (time.perf_counter() - began) * 1000}
        )
        self._judge.observe(metrics, evaluation, is_last=True)
        yield from _as_messages([metrics], [])
        yield Judged(verdict=self._judge.state.verdict)
        yield Ended(outcome="finished", checkpoint=self.save(1, state, healthy=True))

    @property
    def has_stopped_improving(self) -> bool:
        wanted = self._early_stopping
        return bool(wanted and self._judge.state.evaluations_since_best >= wanted.patience)

    def save_if_wanted(self, snapshot: Snapshot) -> Iterator[Saved]:
        score, best = self._score_at(snapshot.step), self._judge.state.best_score
        is_best = score is not None and (best is None or score < best)
        healthy = self._is_healthy(snapshot)
        if snapshot.step in self._last_evaluation and best is not None:
            since = self._judge.state.evaluations_since_best
            self._judge.state.evaluations_since_best = 0 if is_best else since + 1
        if snapshot.is_due or (is_best and healthy):
            yield self.save(snapshot.step, snapshot.state, healthy=healthy)

    def finish(self, snapshot: Snapshot) -> Ended:
        """Saves the last checkpoint, unless it exists already or its weights are wrecked."""
        assert snapshot.ending
        step, state = snapshot.step, snapshot.state
        if snapshot.ending == "stopped":
            is_new = step != self._initial.step
            saved = self.save(step, state, healthy=self._is_healthy(snapshot)) if is_new else None
            return Ended(outcome="stopped", checkpoint=saved)
        if trouble := self.guard.trouble(snapshot.trial):
            message = f"The last step left weights that cannot be trained: {trouble}."
            return Ended(outcome="diverged", message=message)
        return Ended(outcome=snapshot.ending, checkpoint=self.save(step, state, healthy=True))

    def save(self, step: int, state: State, *, healthy: bool) -> Saved:
        folder, judged, score = self._folder / str(step), self._judge.state, self._score_at(step)
        folder.mkdir(parents=True, exist_ok=True)
        if healthy and score is not None:
            judged.best_score = (
                score if judged.best_score is None else min(score, judged.best_score)
            )
        metadata = self._initial.model_copy()
        metadata.step, metadata.guard = step, self.guard.state.model_dump()
        metadata.judge = judged.model_dump(mode="json")
        metadata.recently_clipped = self._aggregator.recently_clipped()
        format2.write(folder / STATE_FILE, state, metadata, self._timeline.frames)
        self._task.export(self._variables_to_export(state), folder)
        if self._timeline.frames:
            self._timeline.draw().save(folder / "progress.png")
        if evaluation := self._last_evaluation.get(step):
            for name, content in evaluation.files.items():
                (folder / name).write_bytes(content)
        return Saved(
            step=step,
            healthy=healthy,
            files={path.name: describe_file(path) for path in sorted(folder.iterdir())},
            score=score,
            verdict=judged.verdict,
            sound_through=judged.sound_through if judged.peak or judged.trend.best else None,
        )

    def _is_healthy(self, snapshot: Snapshot) -> bool:
        is_troubled = self.guard.state.streak or self.guard.trouble(snapshot.trial)
        return not (is_troubled or self._judge.is_fallen)

    def _score_at(self, step: int) -> float | None:
        evaluation = self._last_evaluation.get(step)
        return evaluation.score if evaluation and math.isfinite(evaluation.score) else None

    def _evaluate(self, step: int, state: State) -> EvalResult:
        result = self._task.evaluate(self._variables_to_export(state))
        if result.picture:
            self._timeline.add(step, result.picture)
        self._last_evaluation = {step: result}
        return result

    def _layer_samples(self, block: TrainedBlock) -> list[LayerSample]:
        layers = {name: model.weights_by_layer for name, model in self._task.networks.items()}
        return [
            layer_sample(block.steps[row], block.metrics, row, layers)
            for row, is_sampled in enumerate(block.hyperparams.get("sample_layers", ()))
            if is_sampled
        ]

    def _variables_to_export(self, state: State) -> dict[str, ModelVariables]:
        """A network's EMA takes the place of its weights, if it has one."""
        return {
            name: ModelVariables(
                own.ema or own.params, self._task.networks[name].initial.frozen, own.layer_state
            )
            for name, own in state.items()
        }


def _as_messages(steps: list[StepMetrics], samples: list[LayerSample]) -> Iterator[Block]:
    """An evaluated step has more metrics than the rest, so it is a message of its own."""
    for names, group in groupby(steps, key=lambda metrics: list(metrics.values)):
        rows = list(group)
        columns = {name: [metrics.values[name] for metrics in rows] for name in names}
        own = [sample for sample in samples if rows[0].step <= sample.step <= rows[-1].step]
        yield Block(first_step=rows[0].step, columns=columns, layer_samples=own)
