"""Replays a job from a checkpoint to a step that someone has asked about, and diagnoses it."""

import math
from pathlib import Path

from gradrail._protocol import MAX_BLOCK_STEPS, Assignment, Conditions, WorkerConfig
from gradrail.resources import Diagnosis

from ..diagnosis import wording
from ..diagnosis.causes import Incident
from .feed import InputFeed
from .guard import Guard, GuardState
from .incidents import Investigator
from .metrics import MetricAggregator, StepMetrics
from .runner import StepRunner
from .schedule import HyperparameterSchedule


def explain(assignment: Assignment, folder: Path, worker_config: WorkerConfig) -> Diagnosis:
    order = assignment.replay
    assert order

    def schedule_under(conditions: Conditions) -> HyperparameterSchedule:
        changes = conditions.model_dump(include={"backoff", "data_salt", "drill"})
        schedule = HyperparameterSchedule(assignment.model_copy(update=changes))
        schedule.tune(assignment.tunings, order.step + 1)
        return schedule

    runner = StepRunner(assignment, schedule_under(order.conditions[0]), folder, worker_config)
    spec, aggregator = runner.schedule.initial, MetricAggregator()
    memory = GuardState.model_validate(runner.metadata.guard)
    guard = Guard(spec.networks, spec.guard.patience, memory, runner.task.guard_rules)

    def train(last_step: int) -> list[StepMetrics]:
        block = runner.train_block(min(last_step - runner.step, MAX_BLOCK_STEPS))
        return aggregator.aggregate(block.steps, block.metrics, block.hyperparams)

    starts = {it.first_step for it in order.conditions if runner.step < it.first_step < order.step}
    for next_start in sorted({*starts, runner.step + 1, order.step}):
        while runner.step < next_start - 1:
            for metrics in train(next_start - 1):
                guard.observe(metrics)
        runner.feed = InputFeed(runner.task, schedule_under(order.conditions_at(next_start)), None)

    incident = Incident(order.step, spec.networks[0], guard.limits(), "none")
    found = Investigator(runner).diagnose_next_step(incident)
    if runner.schedule.is_drilled(order.step):
        found.message = f"{wording.drill(order.step)} This is the step without it. {found.message}"
    [replayed] = train(order.step)
    for network, recorded in order.grad_norms.items():
        norm = replayed.values[f"{network}/grad_norm"]
        is_alike = math.isclose(norm, recorded, rel_tol=1e-3)
        if not is_alike and (math.isfinite(norm) or math.isfinite(recorded)):
            found.message += (
                f" The replay is not exact: the {network}'s gradient norm is {norm:.3g}, and was "
                f"{recorded:.3g} in the run, whose devices rounded differently."
            )
            break
    return found
