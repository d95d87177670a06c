"""Processes are killed and frozen, and the job comes out the same."""

import io
import signal

import httpx2
import numpy as np

from gradrail._protocol import Tuning
from tests.support.cluster import is_gone, trainers
from tests.support.specs import ENDLESS, tiny, untimed
from tests.support.training import Run, read_arrays
from tests.support.waiting import eventually

# Every step is slow enough that a job does not run far while a test is busy elsewhere.
SPEC = tiny(steps=ENDLESS, batch_size=512, checkpoints={"every": 150}, eval={"every": 400})


def finish_and_compare(cluster, job, folder):
    """Ends the job, and checks it against an undisturbed run with the same tunings."""
    client = cluster.client
    client.tune(job, {"steps": client.show(job).step + 300})
    done = client.wait(job)
    assert done.state == "succeeded"
    tuned = [event.data for event in client.watch(job) if event.type == "tuned"]
    tunings = [Tuning(number=n, step=t.step, patch=t.patch) for n, t in enumerate(tuned, start=1)]
    undisturbed = Run(SPEC, folder, tunings=tunings)
    assert untimed(client.metrics(job)) == untimed(undisturbed.steps)
    state = httpx2.get(f"{cluster.url}/jobs/{job.id}/files/state.npz", trust_env=False).content
    np.testing.assert_equal(read_arrays(io.BytesIO(state)), undisturbed.state(done.step))


def test_killing_the_trainer_the_server_and_the_worker_changes_no_bit(cluster, tmp_path):
    client = cluster.start_server()
    job, worker = client.submit(SPEC), cluster.start_worker()
    cluster.reach(job, 200)
    client.tune(job, {"clipping": {"threshold": 0.5}, "lipschitz": {"weight": 5}})
    eventually(lambda: client.show(job).latest["critic/clip_threshold"] == 0.5)
    step = client.show(job).step
    trainers(worker)[0].kill()
    step = cluster.reach(job, step + 50, attempt=2).step

    cluster.server.kill()
    cluster.server.wait()
    client = cluster.start_server()
    step = cluster.reach(job, step + 200).step
    assert client.show(job).attempt == 2

    orphans = trainers(worker)
    assert len(orphans) == 2
    worker.kill()
    eventually(lambda: all(map(is_gone, orphans)))
    cluster.start_worker()
    cluster.reach(job, step, attempt=3)
    finish_and_compare(cluster, job, tmp_path / "undisturbed")
    assert [a.kind for a in client.alerts(job) if a.kind == "worker_lost"] == ["worker_lost"] * 2


def test_a_worker_frozen_past_its_lease_and_a_damaged_checkpoint_change_no_bit(cluster, tmp_path):
    client = cluster.start_server()
    job, sleeper = client.submit(SPEC), cluster.start_worker()
    cluster.reach(job, 400)
    stale_trainer = trainers(sleeper)[0]
    sleeper.send_signal(signal.SIGSTOP)
    step = cluster.settle(job, "queued").step
    (tmp_path / f".gradrail/files/jobs/{job.id}/1-{step}/state.npz").write_bytes(b"rotten")
    cluster.start_worker()
    cluster.reach(job, step, attempt=3)
    sleeper.send_signal(signal.SIGCONT)
    eventually(lambda: is_gone(stale_trainer))
    finish_and_compare(cluster, job, tmp_path / "undisturbed")
    assert client.show(job).attempt == 3
    assert "checkpoint_damaged" in [alert.kind for alert in client.alerts(job)]
