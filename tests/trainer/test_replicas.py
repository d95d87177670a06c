"""From the same state, an update is the same on any number of replicas."""

import math

import numpy as np
import pytest
import tensorflow as tf

from gradrail._protocol import Assignment
from gradrail.trainer.data.dataset import Batches
from gradrail.trainer.devices import make_strategy
from gradrail.trainer.plan import Plan
from gradrail.trainer.step.engine import Engine, Feed
from gradrail.trainer.tasks import make_task
from tests.support.specs import tiny
from tests.support.training import Run

PENALTY = {"method": "gradient_penalty"}
WEIGHT_CLIPPING = {"method": "weight_clipping", "limit": 0.2}


def assert_replicas_agree(folder, counts, **changes):
    # 50 examples: 2 replicas divide them, and 3 and 8 do not. The eighth has one and six paddings.
    spec = tiny(
        batch_size=50,
        steps=10,
        optimizer={"name": "sgd", "learning_rate": 0.1, "momentum": 0.5},
        clipping={"method": "global_norm", "threshold": 0.05},
        **changes,
    )
    alone = Run(spec, folder / "1")
    assert alone.column("critic/clipped") == alone.column("generator/clipped") == [1.0] * 10
    assert not np.allclose(
        alone.state(0)["critic/weights"], alone.state(10)["critic/weights"], atol=1e-3
    )
    for replicas in counts:
        shared = Run(spec, folder / str(replicas), replicas=replicas)
        for name in alone.steps[0].keys() - {"step_ms"}:
            np.testing.assert_allclose(
                shared.column(name), alone.column(name), rtol=1e-4, atol=1e-6, err_msg=name
            )
        for name, values in alone.state(10).items():
            np.testing.assert_allclose(shared.state(10)[name], values, atol=1e-5, err_msg=name)
    return alone


def test_replicas_agree_under_the_gradient_penalty(tmp_path):
    assert_replicas_agree(tmp_path, (2, 3, 8), lipschitz=PENALTY)


def test_replicas_agree_under_weight_clipping(tmp_path):
    run = assert_replicas_agree(tmp_path, (2, 3, 8), lipschitz=WEIGHT_CLIPPING)
    weights = np.abs(run.state(10)["critic/weights"])
    assert weights.max() == np.float32(0.2)
    assert run.steps[-1]["critic/weights_at_limit"] == pytest.approx(
        np.mean(weights == np.float32(0.2)), abs=0.02
    )
    assert np.abs(run.state(10)["generator/weights"]).max() > 0.2


def test_replicas_agree_on_convolutions(tmp_path):
    assert_replicas_agree(tmp_path, (3,), model={"architecture": "dcgan", "width": 4})


def test_a_nan_on_one_replica_changes_nothing_on_any():
    plan = Plan(Assignment(spec=tiny(drill={"nan_steps": [2]})))
    task = make_task(plan.initial)
    engine = Engine(task, plan.initial, make_strategy("cpu", 3))
    batches = Batches(task.data, 16, 2, seed=0)

    def feed(step):
        steps = range(step, step + 1)
        controls = {**plan.controls(steps), "penalty_weight": [10.0]}
        return Feed(
            batches.for_steps(steps),
            plan.keys(steps),
            {k: np.float32(v) for k, v in controls.items()},
        )

    def states():
        return [[t.numpy().tobytes() for t in tf.nest.flatten(engine.read(n))] for n in range(3)]

    engine.run(feed(1))
    before = states()
    assert math.isnan(engine.run(feed(2))["critic"]["loss"][0, 0])
    assert states() == before == [before[0]] * 3
    engine.run(feed(3))
    assert before != states() == [states()[0]] * 3
