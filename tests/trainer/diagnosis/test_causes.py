"""Planted faults, and what the diagnosis of a real run makes of them."""

from pathlib import Path

import numpy as np
import pytest

from gradrail._protocol import Conditions, ReplayOrder, Tuning, WorkerConfig
from gradrail.trainer.diagnosis.causes import Diagnostician
from gradrail.trainer.loop.judge import Judge
from gradrail.trainer.loop.triage import Triage
from tests.support.data import verses
from tests.support.specs import tiny, tiny_classifier, tiny_language_model, untimed
from tests.support.training import Run

PLUGIN = WorkerConfig(plugins=[Path(__file__).parents[3] / "benchmarks/sabotage/faulty.py"])
FAULTS = ["none", "nan", "blow_up", "backward_nan", "backward_blow_up", "overflow"]
POINTS = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
UPLOAD = {"builtin": None, "dataset": "0", "kind": "points", "holdout": 0}
LONG = pytest.mark.long


def diagnoses(run):
    return [message.diagnosis for message in run.of("diagnosed")]


def with_a_stray(folder, value=1e9, **changes):
    (x := POINTS.copy())[77, 1] = value
    np.savez(upload := folder / "sales.npz", x=x, y=POINTS[:, 0] > 0)
    spec = tiny_classifier(
        data=UPLOAD, model={"architecture": "mlp"}, steps=60, guard={"on_bad_example": "keep"}
    )
    return spec | changes, upload


@pytest.mark.parametrize("replicas", [1, pytest.param(4, marks=LONG)])
def test_a_bad_example_is_named_and_the_replay_changes_no_later_step(
    tmp_path, replicas, monkeypatch
):
    spec, upload = with_a_stray(tmp_path)
    run = Run(spec, tmp_path / "run", upload=upload, replicas=replicas)
    before, found = diagnoses(run)
    assert [(a.kind, a.diagnosis) for a in run.alerts] == [("bad_data", 0), ("spike", found.step)]
    assert (before.cause, before.examples[0].index) == ("data", 77)
    [example] = found.examples
    assert (found.cause, example.index, example.source) == ("data", 77, "x in sales.npz, index 77")
    recorded = run.steps[found.step - 1]["model/grad_norm"]
    assert example.grad_norm / 16 == pytest.approx(recorded, rel=1e-4)
    assert np.hypot.reduce([it.grad_norm for it in found.layers]) == pytest.approx(
        recorded, rel=1e-4
    )
    assert "add [77] to `data.exclude`" in found.message

    monkeypatch.setattr(Triage, "diagnose_waiting", lambda _: [])
    undisturbed = Run(spec, tmp_path / "again", upload=upload, replicas=replicas)
    assert diagnoses(undisturbed) == [before]
    assert untimed(run.steps) == untimed(undisturbed.steps)
    np.testing.assert_equal(run.state(60), undisturbed.state(60))


def test_a_diagnosis_that_fails_does_not_end_the_job(tmp_path, monkeypatch):
    def run_out_of_memory(*_):
        raise MemoryError

    for method in ("diagnose", "weigh_strays"):
        monkeypatch.setattr(Diagnostician, method, run_out_of_memory)
    spec, upload = with_a_stray(tmp_path)
    run = Run(spec, tmp_path / "run", upload=upload)
    assert run.ending.outcome == "finished"
    assert "could not be taken apart (MemoryError" in diagnoses(run)[-1].message


def faulty_gan(folder, fault, stage, **changes):
    np.save(upload := folder / "p.npy", POINTS)
    first, second, _ = ((POINTS[77] - POINTS.mean(0, float)) / POINTS.std(0, float)).tolist()
    options = {
        "critic_stage": stage,
        "fault": FAULTS.index(fault),
        "first": first,
        "second": second,
    }
    model = {
        "architecture": "custom",
        "name": "faulty",
        "options": options,
        "width": None,
        "depth": None,
    }
    spec = tiny(data=UPLOAD, model=model, steps=15, **changes)
    return Run(spec, folder / "run", upload=upload, worker_config=PLUGIN)


@pytest.mark.parametrize(
    ("fault", "stage", "cause", "words"),
    [
        (
            "backward_nan",
            2,
            "data",
            "stop being finite in the critic's layer `stage_2`, in the backward",
        ),
        pytest.param("nan", 1, "data", "layer `stage_1`, in the forward pass", marks=LONG),
        pytest.param("blow_up", 3, "data", "Values grow from", marks=LONG),
        pytest.param("backward_blow_up", 2, "data", "in the backward pass", marks=LONG),
        pytest.param("overflow", 3, "numerics", "in float32 the gradient norm is", marks=LONG),
    ],
)
def test_the_layer_and_the_example_of_a_planted_fault_are_named(
    tmp_path, fault, stage, cause, words
):
    found = diagnoses(faulty_gan(tmp_path, fault, stage))[0]
    assert (found.cause, found.network, found.layer) == (cause, "critic", f"stage_{stage}")
    assert found.examples[0].index == 77
    assert words in found.message


@LONG
def test_the_guard_asks_for_a_culprit_to_be_excluded(tmp_path):
    run = faulty_gan(tmp_path, "nan", 1, guard={"on_bad_example": "exclude"})
    assert (run.ending.outcome, run.ending.examples) == ("bad_examples", [77])


def test_a_stray_is_excluded_before_step_1_and_then_never_seen(tmp_path):
    spec, upload = with_a_stray(tmp_path, guard={"on_bad_example": "exclude"})
    first = Run(spec, tmp_path / "first", upload=upload)
    assert (first.steps, first.ending.outcome, first.ending.examples) == ([], "bad_examples", [77])
    spec["guard"] = {"on_bad_example": "keep"}  # so that only the exclusion can keep it away
    tuning = Tuning(number=1, patch={"data": {"exclude": [77]}})
    second = Run(spec, tmp_path / "second", upload=upload, after=(first, 0), tunings=[tuning])
    assert (len(second.steps), second.alerts) == (60, [])
    assert max(second.column("model/grad_norm")) < 10


@pytest.mark.parametrize("architecture", ["lstm", pytest.param("transformer", marks=LONG)])
def test_a_learning_rate_that_blows_up_is_blamed_on_no_example(tmp_path, architecture):
    (upload := tmp_path / "verses.txt").write_text(verses(), "utf-8")
    optimizer = {"name": "sgd", "learning_rate": 1e6, "schedule": "constant"}
    spec = tiny_language_model(architecture, optimizer=optimizer, clipping="none")
    run = Run(spec, tmp_path / "run", upload=upload)
    found = diagnoses(run)[0]
    assert (run.ending.outcome, found.cause, found.step) == ("diverged", "optimization", 2)
    assert run.ending.advice.startswith("Lower the learning rate")
    assert found.examples[0].source.startswith("verses.txt, line")


@pytest.mark.parametrize(
    ("value", "is_declining", "cause"),
    [(1e4, False, "data"), (1e4, True, "optimization"), (1e9, True, "data")],
)
def test_only_a_glaring_example_is_blamed_once_the_model_is_getting_worse(
    tmp_path, monkeypatch, value, is_declining, cause
):
    monkeypatch.setattr(Judge, "is_declining", is_declining)
    spec, upload = with_a_stray(tmp_path, value, steps=25)
    assert diagnoses(Run(spec, tmp_path / "run", upload=upload))[1].cause == cause


@LONG
def test_a_private_job_names_no_example_and_no_layer(tmp_path):
    spec = tiny_classifier(
        privacy={"epsilon": 3, "examples": 1797}, optimizer={"learning_rate": 1e9}
    )
    run = Run(spec, tmp_path)
    assert {(len(it.examples), len(it.layers), it.layer) for it in diagnoses(run)} == {(0, 0, None)}
    assert not (tmp_path / "anchors").exists()


def test_any_step_is_replayed_under_the_conditions_that_it_was_trained_in(tmp_path):
    spec = tiny_classifier(model={"architecture": "mlp"}, checkpoints={"every": 5})
    first = Run(spec, tmp_path / "first")
    retry = Run(spec, tmp_path / "retry", after=(first, 10), backoff=0.5, data_salt=1)
    conditions = [
        Conditions(first_step=step, replicas=1, backoff=backoff, data_salt=salt, drill=True)
        for step, backoff, salt in ((1, 1, 0), (11, 0.5, 1))
    ]
    norm = retry.steps[6]["model/grad_norm"]

    def replay(name, conditions):
        order = ReplayOrder(step=17, conditions=conditions, grad_norms={"model": norm})
        return diagnoses(Run(spec, tmp_path / name, after=(first, 5), replay=order))[0]

    exact, other = replay("exact", conditions), replay("other", conditions[:1])
    assert np.hypot.reduce([it.grad_norm for it in exact.layers]) == pytest.approx(norm, rel=1e-5)
    assert (exact.cause, "The step is sound" in exact.message) == ("unknown", True)
    assert ["not exact" in it.message for it in (exact, other)] == [False, True]
