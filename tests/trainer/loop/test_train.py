import math
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from gradrail._protocol import Commands, Tuning
from gradrail._spec import parse_spec
from gradrail.trainer.engines.tensorflow import devices, tpu
from gradrail.trainer.tasks.wgan.task import Wgan
from tests.support.specs import tiny, untimed
from tests.support.training import Run, tensorflow_only
from tests.support.waiting import eventually

# One run, with as much as possible going on, for several tests to look at and resume from.
SPEC = tiny(
    steps=120,
    checkpoints={"every": 30},
    eval={"every": 50},
    optimizer={"schedule": {"name": "cosine", "warmup_steps": 10}},
    drill={"nan_steps": [20, 59, 60, 61], "spike_steps": [100]},
)
TUNINGS = [
    Tuning(number=1, step=75, patch={"clipping": {"threshold": 0.01}, "lipschitz": {"weight": 2}})
]
pytestmark = pytest.mark.xdist_group("loop")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(SPEC, tmp_path_factory.mktemp("run"), tunings=TUNINGS)


def test_every_step_is_reported_once_with_every_metric(run):
    names = {"step", *parse_spec(SPEC).metric_names()}
    assert run.ending.outcome == "finished"
    assert run.column("step") == list(range(1, 121))
    assert [step["step"] for step in run.steps if step.keys() == names] == [50, 100, 120]
    assert {name for name in names if name not in run.steps[0]} == {
        n for n in names if "eval/" in n
    }


def test_the_critics_loss_is_the_weighted_penalty_less_the_estimate(run):
    for step, weight in ((run.steps[73], 10), (run.steps[74], 2)):
        expected = weight * step["penalty"] - step["wasserstein"]
        assert step["critic/loss"] == pytest.approx(expected, abs=1e-5)
        assert step["wasserstein"] == pytest.approx(
            step["critic/real"] - step["critic/fake"], abs=1e-5
        )


def test_a_tuning_holds_from_its_step(run):
    assert run.steps[73]["critic/clip_threshold"] > 0.1
    assert set(run.column("critic/clip_threshold")[74:]) == {0.01}
    assert run.steps[-1]["critic/clip_rate"] == pytest.approx(
        np.mean(run.column("critic/clipped")[20:])
    )


def test_skipped_steps_raise_one_alert_for_each_streak(run):
    assert [step["step"] for step in run.steps if step["skipped"]] == [20, 59, 60, 61]
    assert math.isnan(run.steps[19]["critic/loss"])
    assert [(alert.kind, alert.step) for alert in run.alerts] == [
        ("nan", 20),
        ("nan", 59),
        ("spike", 100),
    ]


def test_a_checkpoint_within_a_streak_is_not_healthy(run):
    assert {step: s.healthy for step, s in run.saved.items()} == {
        0: True, 30: True, 50: True, 60: False, 90: True, 120: True
    }  # fmt: skip
    assert run.saved[50].score  # it is saved for its evaluation, the best so far


def test_resuming_in_a_streak_with_another_block_length_is_exact(run, tmp_path):
    resumed = Run(SPEC, tmp_path, after=(run, 60), tunings=TUNINGS, block_seconds=0)
    assert max(len(block.columns["skipped"]) for block in run.of("block")) > 1
    assert len(resumed.of("block")) == 60
    assert untimed(resumed.steps) == untimed(run.steps[60:])
    assert resumed.alerts == run.alerts[2:]
    np.testing.assert_equal(resumed.state(120), run.state(120))


def test_the_result_is_samples_in_the_datas_units_and_a_model_for_plain_keras(run):
    folder = run.folder / "120"
    samples = np.load(folder / "samples.npy")
    assert samples.shape == (2000, 8, 8, 1)
    assert 0 <= samples.min() < 2 < 10 < samples.max() <= 16
    assert Image.open(folder / "samples.png").size == (600, 600)
    program = (
        "import sys, keras, numpy as np; model = keras.saving.load_model('model.keras');"
        "latents = np.random.default_rng([0, 1]).standard_normal((2000, 4), np.float32);"
        "np.testing.assert_allclose(model(latents), np.load('samples.npy'), atol=1e-4);"
        "np.save('flat', np.concatenate([w.ravel() for w in model.get_weights()]));"
        "assert 'gradrail' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)
    np.testing.assert_array_equal(np.load(folder / "flat.npy"), run.flat(120, "generator/ema"))


def test_a_fork_starts_from_its_parents_weights_and_keeps_slots_only_for_the_same_optimizer(
    run, tmp_path
):
    spec = tiny(steps=1, critic={"optimizer": {"name": "rmsprop"}}, ema={"decay": 0.75})
    fork = Run(spec, tmp_path, after=(run, 90), inherited=True)
    for group in ("critic/params", "generator/params", "generator/ema", "generator/slots/mean"):
        np.testing.assert_array_equal(fork.flat(0, group), run.flat(90, group))
    assert not fork.flat(0, "critic/slots/mean_square").any()
    expected = 0.75 * fork.flat(0, "generator/ema") + 0.25 * fork.flat(1, "generator/params")
    np.testing.assert_allclose(fork.flat(1, "generator/ema"), expected, atol=1e-6)


def test_steps_after_the_verdict_are_discarded_and_not_checkpointed(tmp_path):
    spec = tiny(checkpoints={"every": 50}, drill={"nan_steps": list(range(40, 60))})
    run = Run(spec, tmp_path, block_seconds=100)
    assert (run.ending.outcome, run.steps[-1]["step"], list(run.saved)) == ("diverged", 44, [0])


def test_weights_wrecked_by_the_very_last_update_are_neither_healthy_nor_a_success(tmp_path):
    wreck = Tuning(number=1, step=10, patch={"generator": {"optimizer": {"learning_rate": 1e25}}})
    spec = tiny(data={"builtin": "swiss_roll"}, steps=12, checkpoints={"every": 10})
    run = Run(spec, tmp_path, tunings=[wreck])
    assert run.steps[9]["skipped"] == 0
    assert not run.saved[10].healthy
    assert run.ending.outcome == "diverged"


def test_commands_are_obeyed_between_blocks_also_in_bfloat16(tmp_path):
    tuning = Tuning(number=1, patch={"optimizer": {"learning_rate": 0.005}})
    script = iter([Commands(), Commands(tunings=[tuning]), Commands(tunings=[tuning], stop="save")])
    run = Run(tiny(precision="bfloat16"), tmp_path, commands=lambda: next(script), block_seconds=0)
    assert [(applied.number, applied.step) for applied in run.of("applied")] == [(1, 2)]
    assert run.column("critic/learning_rate") == [0.001, 0.005]
    assert run.column("skipped") == [0, 0]
    assert (run.ending.outcome, run.ending.checkpoint.step) == ("stopped", 2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"optimizer": {"learning_rate": 10}}, "against a usual"),
        ({"generator": {"optimizer": {"learning_rate": 1000}}}, "exactly 0"),
    ],
)
def test_a_job_wrecked_from_its_first_step_without_any_nan_diverges(tmp_path, changes, cause):
    run = Run(tiny(**changes), tmp_path)
    assert not any(run.column("skipped"))
    assert (run.ending.outcome, list(run.saved)) == ("diverged", [0])
    assert cause in run.ending.message


def test_a_checkpoint_is_not_blamed_for_a_tuning_that_begins_after_it(tmp_path):
    wreck = Tuning(number=1, step=11, patch={"lipschitz": {"weight": 1e9}})
    run = Run(tiny(checkpoints={"every": 10}), tmp_path, tunings=[wreck])
    assert (run.saved[10].healthy, run.ending.outcome) == (True, "diverged")


def test_steps_go_on_during_an_evaluation_which_still_sees_its_own_step(run, tmp_path, monkeypatch):
    asked, evaluate = [], Wgan.evaluate

    def late(task, weights):
        eventually(lambda: len(asked) > 52, seconds=30)  # commands are read before each step
        return evaluate(task, weights)

    def commands():
        asked.append(None)
        return Commands(stop="save" if len(asked) > 60 else None)

    monkeypatch.setattr(Wgan, "evaluate", late)
    slowed = Run(SPEC, tmp_path, tunings=TUNINGS, commands=commands, block_seconds=0)
    np.testing.assert_equal(untimed(slowed.steps), untimed(run.steps[:60]))
    np.testing.assert_equal(slowed.state(60), run.state(60))


@tensorflow_only
@pytest.mark.parametrize("accelerator", ["tpu", "gpu"])
def test_an_accelerators_run_stays_on_the_host_or_in_step(accelerator, tmp_path, monkeypatch):
    """On the CPU's strategy, with its second device standing in for a TPU's host."""
    places, seen, evaluate, strategy = [], [], Wgan.evaluate, devices.make_strategy("cpu", 1)
    monkeypatch.setattr(devices, "make_strategy", lambda *_: strategy)
    monkeypatch.setattr(tpu, "_THIS_HOST", "CPU:1")
    monkeypatch.setattr(Wgan, "evaluate", lambda *a: (evaluate(*a), seen.append(len(places)))[0])

    def commands():
        places.append(tf.identity(0.0).device[-5:])
        return Commands()

    spec = tiny(steps=4, eval={"every": 2})
    Run(spec, tmp_path, accelerator=accelerator, commands=commands, block_seconds=0)
    if accelerator == "tpu":
        assert set(places) == {"CPU:1"}
    else:
        assert seen == [2, 4]
