"""A streak of NaN, and a learning rate that wrecks the weights through every rollback."""

import numpy as np
import pytest

from tests.support.specs import ENDLESS, tiny
from tests.support.waiting import eventually


def test_a_nan_streak_rolls_back_and_the_job_succeeds(cluster):
    client = cluster.start_server()
    job = client.submit(tiny(checkpoints={"every": 20}, drill={"nan_steps": list(range(48, 60))}))
    cluster.start_worker()
    assert client.wait(job).state == "succeeded"
    assert [(a.kind, a.step) for a in client.alerts(job)] == [
        ("nan", 48),
        ("diverged", 52),
        ("rollback", 40),
    ]
    assert [s["step"] for s in client.metrics(job, superseded=True) if s["superseded"]] == list(
        range(41, 53)
    )
    steps = client.metrics(job)
    assert [step["critic/learning_rate"] for step in steps] == [0.001] * 40 + [0.0005] * 60
    assert not any(step["skipped"] for step in steps)


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_real_divergence_ends_with_the_last_healthy_checkpoint(cluster, tmp_path, ending):
    client = cluster.start_server()
    guard = {"max_rollbacks": 2 if ending == "failed" else 10}
    # The best evaluation is saved too, so evaluating at other steps would add checkpoints.
    every = {"every": 300}
    job = client.submit(tiny(steps=ENDLESS, checkpoints=every, eval=every, guard=guard))
    cluster.start_worker()
    cluster.reach(job, 700)
    client.tune(job, {"optimizer": {"learning_rate": 1e25}})
    if ending == "cancelled":  # once the job has gone back past its best checkpoint
        eventually(lambda: client.show(job).rollbacks >= 2)
        client.cancel(job)
    done = client.wait(job)
    tuned_at = next(event.data.step for event in client.watch(job) if event.type == "tuned")
    diverged = next(alert for alert in client.alerts(job) if alert.kind == "diverged")
    assert "optimizer.learning_rate=1e+25" in diverged.message
    assert (done.state, done.rollbacks) == (ending, 2)
    assert done.result.step == (tuned_at - 1) // 300 * 300
    client.download(job, tmp_path / "out")
    samples = np.load(tmp_path / "out/samples.npy")
    # As in the real digits: the left edge is nearly black, and the middle is not.
    assert samples[:, :, 0].mean() < 2 < 6 < samples[:, :, 3:5].mean() < 13
