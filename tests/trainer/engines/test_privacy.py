"""DP-SGD: the noise, the sampling, and what a private job lets out."""

import json

import numpy as np
import pytest
from PIL import Image

from gradrail._protocol import EPSILON, Spend, Tuning
from gradrail._spec import parse_spec
from gradrail.trainer.data.batches import Poisson
from gradrail.trainer.engines import load_backend
from tests.support.specs import tiny, tiny_classifier
from tests.support.training import Run

PRIVACY = {"epsilon": 3, "examples": 1797}


def test_sampling_is_poisson_cut_to_size_and_owes_nothing_to_the_step():
    known = {"batch_size": 10, "noise_multiplier": 1, "updates_per_step": 1}
    order = Poisson(Spend(examples=50, max_batch_size=30, **known), 30)
    places, present, _ = order.choose(1, 4000, 50)
    assert present.sum(axis=1).mean() == pytest.approx(10, abs=0.3)
    assert present.sum(axis=1).var() == pytest.approx(50 * 0.2 * 0.8, abs=1.2)
    assert np.bincount(places[present]) / 4000 == pytest.approx([0.2] * 50, abs=0.045)
    assert all(len(set(row)) == 30 for row in places)
    assert not np.array_equal(order.choose(1, 4000, 50).positions, places)
    # With room for 8 and only 25 real examples, each is as likely as if the blanks were real.
    places, present, _ = Poisson(Spend(examples=50, max_batch_size=8, **known), 8).choose(
        1, 4000, 25
    )
    assert np.bincount(places[present]) / 4000 == pytest.approx([0.152] * 25, abs=0.04)


# The gradient is far below the noise, so a step of plain SGD shows the noise itself.
NOISY = tiny_classifier(
    model={"architecture": "mlp", "width": 128},
    privacy={**PRIVACY, "noise_multiplier": 40, "clip": 0.5},
    optimizer={"name": "sgd", "learning_rate": 0.01, "schedule": "constant"},
    steps=3,
    checkpoints={"every": 1},
)


def test_the_noise_is_new_each_time_and_has_the_same_variance_on_one_and_four_replicas(tmp_path):
    tunings = [Tuning(number=1, step=3, patch={"privacy": {"clip": 2}})]
    runs = [Run(NOISY, tmp_path / str(n), replicas=n, tunings=tunings) for n in (1, 4)]
    weights = np.array([[run.flat(step, "model/params") for step in range(4)] for run in runs])
    np.testing.assert_array_equal(weights[0, 0], weights[1, 0])
    noises = (np.diff(weights, axis=1) * 16 / 0.01 / 40 / [[0.5], [0.5], [2]]).reshape(6, -1)
    assert noises.var(axis=1) == pytest.approx([1] * 6, abs=0.06)
    assert (noises**4).mean(axis=1) == pytest.approx([3] * 6, abs=0.45)
    np.testing.assert_allclose(np.corrcoef(noises), np.eye(6), atol=0.04)


def test_a_private_wgan_lets_out_nothing_exact_and_stops_when_its_budget_is_gone(tmp_path):
    # Neither 1234 nor the rarity of `b` may show in any file.
    rows = "".join(f"{1234 if n == 7 else n % 50},{'b' if n == 3 else 'a'}\n" for n in range(300))
    (upload := tmp_path / "t.csv").write_text(f"Title\nx,y\n{rows}")
    data = {"builtin": None, "dataset": "0", "kind": "table", "label": "y", "conditional": True}
    data |= {"classes": ["a", "b"], "columns": {"x": {"type": "integer", "min": 0, "max": 99}}}
    privacy = {"epsilon": 3, "examples": 301, "noise_multiplier": 1.1}
    spec = tiny(data=data, privacy=privacy, steps=1000, drill={"nan_steps": [5]})
    run = Run(spec, tmp_path / "run", upload=upload)

    last = run.ledger.allowed_steps
    assert (run.ending.outcome, run.ending.checkpoint.step) == ("spent", last)
    assert 2.9 < run.steps[-1][EPSILON] <= 3
    assert run.column(EPSILON) == sorted(run.column(EPSILON))
    assert [step["step"] for step in run.steps if step["skipped"]] == [5]
    updates = ("grad_norm", "clipped", "clip_rate", "clip_threshold", "learning_rate")
    assert {name for step in run.steps for name in step} == {
        *(f"{network}/{name}" for network in ("critic", "generator") for name in updates),
        *("step", "step_ms", "skipped", "generator/loss", "critic/weight_norm", EPSILON),
    }
    assert run.steps[-1].keys() - {"step"} == set(parse_spec(spec).metric_names())
    encoding = json.loads((run.folder / f"{last}/data.json").read_text())
    assert encoding["classes"] == {"a": 500_000, "b": 500_000}
    assert encoding["columns"][0]["values"] == list(range(100))
    assert set(encoding["columns"][0]["counts"]) == {1}
    assert (200, 200, 200) not in dict(
        map(reversed, Image.open(run.folder / f"{last}/samples.png").getcolors(2**16))
    )


def test_trial_steps_see_no_example_and_a_blow_up_shows_in_the_weights(tmp_path, monkeypatch):
    trials, make_engine = [], load_backend().make_engine

    def watched_engine(*arguments):
        dry_run = (engine := make_engine(*arguments)).dry_run
        engine.dry_run = lambda given: trials.append(given.batches) or dry_run(given)
        return engine

    monkeypatch.setattr(load_backend(), "make_engine", watched_engine)
    wreck = Tuning(number=1, step=3, patch={"optimizer": {"learning_rate": 1e25}})
    run = Run({**NOISY, "steps": 20}, tmp_path, tunings=[wreck])
    assert (run.ending.outcome, "weight_norm" in run.ending.message) == ("diverged", True)
    assert [step for step, saved in run.saved.items() if saved.healthy] == [0, 1, 2]
    assert len(trials) > 2
    assert not any(values.any() for batches in trials for values in batches.values())
