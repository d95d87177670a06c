"""A job steered from a terminal."""

import json
import signal

from tests.support.cluster import is_gone, trainers
from tests.support.jobs import write_job
from tests.support.specs import ENDLESS, tiny
from tests.support.waiting import eventually

MARKUP = "[bold red]x[/] :smile: <b>"


def test_a_job_is_steered_from_the_terminal_under_up(cluster, tmp_path):
    def gradrail(*arguments):
        done = cluster.command(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    spec = write_job(tmp_path, tiny())
    client = cluster.start_server("up")
    job = gradrail("submit", spec, "--set", f"steps={ENDLESS}", "--set", f"name={MARKUP}").strip()
    cluster.reach(job, 600)
    assert job in gradrail("workers")
    gradrail("tune", job, "clipping.threshold=0.125")
    eventually(lambda: client.show(job).latest["critic/clip_threshold"] == 0.125)
    gradrail("pause", job)
    cluster.settle(job, "paused")
    step = client.checkpoints(job)[-2].step
    assert (
        json.loads(gradrail("cancel", job, "--to-step", step, "--json"))["result"]["step"] == step
    )
    assert MARKUP in gradrail("list")
    assert MARKUP in gradrail("show", job)
    assert "Attempt 1: 1 x cpu, from step 0." in gradrail("logs", job)
    assert "saved/model.keras" in gradrail("download", job, "--out", "saved").split()
    watched = cluster.command("watch", job)
    assert watched.returncode == 1
    assert "clipping.threshold=0.125" in watched.stdout
    assert f"Back to step {step}" in watched.stdout
    assert "succeeded at step 5" in gradrail("fork", job, "--set", "steps=5", "--watch")

    children = trainers(cluster.server)
    cluster.server.send_signal(signal.SIGINT)
    assert cluster.server.wait() == 0
    assert all(map(is_gone, children))
