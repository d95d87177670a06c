"""The judge, on made-up losses and evaluations."""

from operator import itemgetter
from types import SimpleNamespace

import numpy as np
import pytest

from gradrail._spec import parse_spec
from gradrail.trainer.evaluation.assessment import Assessment, Estimate, Flaw
from gradrail.trainer.loop.judge import Judge, JudgeState
from gradrail.trainer.loop.metrics import StepMetrics
from gradrail.trainer.tasks.base import EvalResult, GuardRules
from tests.support.specs import tiny_classifier

TRIVIAL = 2.3


def evaluation(accuracy, learning=None, flaws=()):
    learning = learning or ("learnt" if accuracy > 0.15 else "nothing")
    gain = Estimate(accuracy - 0.1, 0.02)
    found = Assessment(learning, "scores", "eval/accuracy", gain, {"eval/accuracy": 0.1}, flaws)
    return EvalResult({"eval/accuracy": accuracy}, 1 - accuracy, None, found)


def follow(steps, loss=None, evaluations=None, noise=0.1, restart_at=None, doubts=(), **more):
    """`loss` and `evaluations` are functions of the step. Returns the judge and its alerts."""
    task = SimpleNamespace(
        guard_rules=GuardRules(),
        trivial_training_loss=lambda: loss and TRIVIAL,
        fit_loss=itemgetter("model/loss"),
    )
    spec, random, alerts = parse_spec(tiny_classifier()), np.random.default_rng(0), []
    judge = Judge(task, spec, JudgeState(), doubts, **more)
    for step in range(1, steps + 1):
        values = (
            {"model/loss": loss(step) * random.lognormal(-(noise**2) / 2, noise)} if loss else {}
        )
        found = None
        if step % 100 == 0 or step == steps:
            found = evaluations(step) if evaluations else EvalResult({}, np.nan, None)
        alerts += judge.observe(StepMetrics(step, values), found, is_last=step == steps)
        if judge.divergence:
            break
        if step == restart_at:
            state = JudgeState.model_validate(judge.state.model_dump(mode="json"))
            judge = Judge(task, spec, state, doubts)
    return judge, [(alert.kind, alert.severity, alert.step) for alert in alerts]


@pytest.mark.parametrize("level", [0.05, 1.0, 2.0])
def test_the_noise_of_a_tiny_batch_is_no_fall_however_small_the_gain(level):
    judge, alerts = follow(20_000, lambda _: level, lambda _: evaluation(0.9), noise=1.0)
    assert (alerts, judge.divergence, judge.state.verdict.status) == ([], None, "good")


@pytest.mark.parametrize("restart_at", [None, 333, 420])
def test_a_lasting_fall_diverges_and_says_when_it_began(restart_at):
    def loss(step):
        return np.interp(step, [200, 350], [0.3, 2.2])

    judge, alerts = follow(2000, loss, restart_at=restart_at)
    assert alerts == [("regressed", "critical", 450)]
    assert (judge.state.sound_through, judge.is_declining) == (200, True)
    assert "With nothing learnt it would be 2.3" in judge.divergence


def test_a_fall_that_passes_is_no_divergence_but_one_at_the_very_end_is():
    def loss(step):
        return 2.2 if 300 < step <= 400 else 0.3

    assert follow(1000, loss)[1] == []
    assert follow(330, loss)[1] == [("regressed", "critical", 330)]


def test_overfitting_is_reported_and_not_rolled_back():
    judge, alerts = follow(1000, lambda _: 0.1, lambda step: evaluation(0.9 if step < 500 else 0.2))
    assert (alerts, judge.divergence) == ([("regressed", "warning", 500)], None)
    verdict = judge.state.verdict
    assert (verdict.status, "overfitting" in verdict.message) == ("ruined", True)
    assert verdict.figures == {"eval/accuracy": 0.2, "trivial/accuracy": 0.1, "best/accuracy": 0.9}


def test_a_fall_with_a_rising_training_loss_is_not_called_overfitting():
    def loss(step):
        return 0.3 if step <= 250 else 1.0

    judge, _ = follow(300, loss, lambda step: evaluation(0.9 if step < 300 else 0.2))
    assert judge.state.verdict.message.startswith("It has got worse")
    assert "overfitting" not in judge.state.verdict.message


def test_a_small_fall_is_doubtful_unless_it_is_a_collapse():
    def ending_with(flaws):
        return lambda step: evaluation(0.9) if step < 500 else evaluation(0.7, flaws=flaws)

    ends = (
        follow(600, None, ending_with(flaws))[0] for flaws in ([], [Flaw("Alike.", ruins=True)])
    )
    assert [judge.state.verdict.status for judge in ends] == ["doubtful", "ruined"]


@pytest.mark.parametrize(
    ("loss", "accuracy", "status"),
    [
        (0.1, 0.2, "doubtful"),
        (TRIVIAL, 0.6, "ruined"),
        (None, 0.2, "ruined"),
        (None, 0.6, "doubtful"),
    ],
)
def test_a_lead_in_accuracy_alone_counts_only_if_it_cannot_be_luck(loss, accuracy, status):
    judge, _ = follow(600, loss and (lambda _: loss), lambda _: evaluation(accuracy, "partly"))
    assert judge.state.verdict.status == status


def test_without_a_telling_loss_two_fallen_evaluations_diverge_and_one_does_not():
    def dips(steps):
        return lambda step: evaluation(0.2 if step in steps else 0.9)

    assert follow(1000, None, dips([500]))[0].state.verdict.status == "good"
    judge, alerts = follow(1000, None, dips([500, 600]))
    assert (alerts[-1], judge.state.sound_through) == (("regressed", "critical", 600), 400)


@pytest.mark.parametrize(
    ("steps", "status", "alerts"),
    [
        (100, "doubtful", []),
        (600, "ruined", [("not_learning", "critical", 600)]),
        (3000, "ruined", [("not_learning", "warning", 1100)]),
    ],
)
def test_a_run_that_never_learns_is_ruined_once_it_has_had_its_chance(steps, status, alerts):
    judge, raised = follow(steps, lambda _: TRIVIAL, lambda _: evaluation(0.1))
    assert (judge.state.verdict.status, raised) == (status, alerts)


def test_with_nothing_held_out_a_run_can_be_ruined_but_never_good():
    statuses = [
        follow(600, lambda _, at=loss: at)[0].state.verdict.status for loss in (TRIVIAL, 0.1)
    ]
    assert statuses == ["ruined", "unknown"]
    assert follow(600)[0].state.verdict.status == "unknown"


def test_a_flaw_or_a_doubt_about_the_data_outweighs_good_scores():
    flawed, _ = follow(600, lambda _: 0.1, lambda _: evaluation(0.9, flaws=[Flaw("A class.")]))
    doubted, _ = follow(600, lambda _: 0.1, lambda _: evaluation(0.9), doubts=["A leak."])
    for judge, words in ((flawed, "A class."), (doubted, "A leak.")):
        assert (judge.state.verdict.status, words in judge.state.verdict.message) == (
            "doubtful",
            True,
        )


@pytest.mark.parametrize(("has_diverged", "status"), [(False, "doubtful"), (True, "ruined")])
def test_a_weak_model_is_a_wreck_only_after_a_divergence(has_diverged, status):
    weak = evaluation(0.3, flaws=[Flaw("Little.", is_weakness=True)])
    judge, _ = follow(600, lambda _: 2.0, lambda _: weak, has_diverged=has_diverged)
    assert judge.state.verdict.status == status
