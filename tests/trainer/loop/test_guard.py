import math

import numpy as np

from gradrail.trainer.loop.guard import Guard, GuardState
from gradrail.trainer.loop.metrics import Fault, MetricAggregator, StepMetrics
from gradrail.trainer.tasks.base import GuardRules
from gradrail.trainer.tasks.wgan.collapse import ModeCollapseRules

NAN = {"loss": math.nan, "grad_norm": math.nan}


def watch(incidents, steps=600, restart_at=None):
    """Noisy healthy steps whose loss crosses zero, with `incidents` laid over them by step."""
    guard, random, alerts = (
        Guard(["critic"], 5, GuardState(), GuardRules()),
        np.random.default_rng(0),
        [],
    )
    guard.calibrate(StepMetrics(0, {"critic/grad_norm": 3.0}))
    for step in range(1, steps + 1):
        values = {"loss": random.normal(0, 0.5), "grad_norm": random.lognormal(1, 0.3)}
        values |= {"clipped": 0, "clip_rate": 0, "clip_threshold": 1, **incidents.get(step, {})}
        fault = Fault("critic", "loss") if math.isnan(values["loss"]) else None
        alerts += guard.observe(
            StepMetrics(step, {f"critic/{k}": v for k, v in values.items()}, fault)
        )
        if guard.divergence:
            return [(alert.kind, alert.step) for alert in alerts], step
        if step == restart_at:
            guard = Guard(
                ["critic"],
                5,
                GuardState.model_validate_json(guard.state.model_dump_json()),
                GuardRules(),
            )
    return [(alert.kind, alert.step) for alert in alerts], None


def during(first, last, values):
    return dict.fromkeys(range(first, last + 1), values)


def test_a_healthy_run_is_quiet():
    assert watch({}, steps=5000) == ([], None)


def test_the_heavy_tail_of_a_tiny_batch_is_quiet_and_a_real_spike_is_still_seen():
    random = np.random.default_rng(0)
    norms = np.where(random.random(5000) < 0.01, random.lognormal(1.5, 0.5, 5000), 0.01)
    norms[:50], norms[4000] = 3, 200
    incidents = {step: {"grad_norm": norm} for step, norm in enumerate(norms)}
    assert watch(incidents, steps=4999) == ([("spike", 4000)], None)


def test_a_streak_shorter_than_patience_is_one_alert_and_no_divergence():
    assert watch(during(10, 13, NAN) | during(15, 18, NAN)) == ([("nan", 10), ("nan", 15)], None)


def test_patience_skipped_steps_are_divergence_even_across_a_restart():
    assert watch(during(10, 30, NAN), restart_at=12) == ([("nan", 10)], 14)


def test_exploding_and_skipped_steps_make_one_streak():
    incidents = during(100, 102, {"grad_norm": 1e4}) | during(103, 110, NAN)
    assert watch(incidents) == ([("spike", 100), ("nan", 103)], 104)


def test_a_steady_blow_up_cannot_drag_the_level_along():
    _, diverged_at = watch({100 + n: {"grad_norm": 3 * 1.5**n} for n in range(60)})
    assert 110 < diverged_at < 125


def test_a_blow_up_before_there_is_a_level_is_measured_against_the_start():
    assert watch(during(1, 600, {"grad_norm": 1e15})) == ([("spike", 1)], 5)
    assert watch({n: {"grad_norm": 3 * 1.5**n} for n in range(1, 60)}) == ([], 27)


def test_a_gradient_that_has_died_is_divergence():
    assert watch(during(100, 600, {"grad_norm": 0})) == ([], 104)


def test_a_spike_stays_out_of_the_level_so_the_next_is_seen():
    incidents = {100: {"grad_norm": 1e30}, 200: {"grad_norm": 60}, 300: {"loss": -40}}
    assert watch(incidents) == ([("spike", 100), ("spike", 200), ("spike", 300)], None)


def test_a_lasting_shift_is_one_alert_and_then_the_new_level():
    incidents = during(100, 600, {"loss": 50}) | {400: {"loss": 5000}}
    assert watch(incidents) == ([("spike", 100), ("spike", 400)], None)


def test_constant_clipping_alerts_once_until_it_has_cleared():
    high = {"clip_rate": 0.95}
    assert watch(during(1, 150, high)) == ([], None)
    alerts, _ = watch(during(1, 350, high) | during(400, 600, high))
    assert alerts == [("clip_rate", 200), ("clip_rate", 599)]


def test_a_step_summarises_its_updates_and_names_its_first_fault():
    def updates(**rows):
        return {name: np.float32([row]) for name, row in rows.items()}

    measures = {
        "critic": updates(
            loss=[1, 2, 6],
            grad_norm=[1, 9, 2],
            clipped=[0, 1, 0],
            clip_threshold=[5, 5, 0.1],
            fault=[0, 2, 1],
        ),
        "generator": updates(loss=[4], grad_norm=[1], clipped=[0], clip_threshold=[1], fault=[0]),
    }
    rates = {"critic/learning_rate": [0.1], "generator/learning_rate": [0.2]}
    [seen] = MetricAggregator().aggregate(range(7, 8), measures, rates)
    critic = [
        seen.values[f"critic/{name}"] for name in ("loss", "grad_norm", "clipped", "clip_threshold")
    ]
    assert critic == [3, 9, 1 / 3, 0.1]
    assert (seen.step, seen.values["skipped"], seen.fault) == (7, 0.5, ("critic", "gradient"))


def collapses(*evaluations):
    """The steps with an alert, given each evaluation's step, diversity and coverage."""
    guard, steps = Guard([], 5, GuardState(), ModeCollapseRules()), []
    for step, diversity, coverage in evaluations:
        scores = {"eval/diversity": diversity, "eval/mode_coverage": coverage}
        steps += [alert.step for alert in guard.observe(StepMetrics(step, scores))]
    return steps


def test_a_generator_that_is_still_spreading_out_has_not_collapsed():
    assert collapses((10, 0.02, 0.1), (100, 0.2, 0.6), (500, 0.9, 1), (1000, 1.1, 0.85)) == []


def test_a_generator_that_never_spreads_out_or_is_constant_has_collapsed():
    assert collapses((400, 0.1, 1), (500, 0.1, 1), (600, 0.1, 1)) == [500]
    assert collapses((500, 1, 0.5)) == [500]
    assert collapses((1, 0, 0.1)) == [1]


def test_a_fall_is_a_collapse_at_any_step_and_again_after_a_recovery():
    falls = [(20, 1, 0.4), (30, 1, 0.75), (40, 1, 0.4), (50, 1, 1), (60, 0.1, 1)]
    assert collapses((10, 1, 1), *falls) == [20, 60]
