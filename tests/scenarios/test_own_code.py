"""A job's own code, from `gradrail init` to its predictions, through a server and its workers."""

import hashlib

import numpy as np
import pytest

from gradrail import GradrailError
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

SPY = """
import os, pathlib, sys
with pathlib.Path({log!r}).open("a") as log:
    sees_token = any("hush" in value for value in os.environ.values())
    print(sys.modules["__main__"].__spec__.name, sees_token, file=log)
"""


def test_code_travels_with_its_job_and_runs_only_where_it_is_allowed(tmp_path):
    with Cluster(tmp_path) as cluster:
        client, log = cluster.start_server(), tmp_path / "imports.txt"
        assert cluster.command("init", "--task", "custom").returncode == 0
        code = tmp_path / "job.py"
        code.write_text(written := code.read_text() + SPY.format(log=str(log)))
        plain = cluster.start_worker()
        eventually(client.workers)
        refused = cluster.command("submit", "job.yaml")
        assert (refused.returncode, "--allow-code" in refused.stderr) == (2, True), refused.stderr
        plain.kill()

        cluster.start_worker("--allow-code", GRADRAIL_TOKEN="hush")
        eventually(lambda: any(worker.allow_code for worker in client.workers()))
        job = client.wait(client.submit(tmp_path / "job.yaml"))
        assert (job.state, job.verdict.status) == ("succeeded", "good"), job.reason
        assert job.spec["code"]["dataset"] == hashlib.sha256(written.encode()).hexdigest()
        assert job.latest["eval/largest_error"] > job.latest["eval/loss"] > 0

        code.write_text("raise SystemExit('edited')")
        fork = client.wait(client.fork(job, {"steps": 10}))
        assert fork.state == "succeeded", fork.reason
        assert client.metrics(fork)[0]["model/loss"] < client.metrics(job)[0]["model/loss"] / 3
        assert client.download_code(fork, tmp_path / "code").read_text() == written

        np.save(new := tmp_path / "new.npy", np.zeros((3, 8, 8)))
        with pytest.raises(GradrailError, match="--allow-code"):
            client.predict(job, new, tmp_path / "out.npy")
        assert log.read_text().splitlines() == ["gradrail.trainer.__main__ False"] * 2
        outputs = np.load(client.predict(job, new, tmp_path / "out.npy", allow_code=True))
        assert outputs.shape == (3, 8, 8, 1)

        checked = cluster.command("check", "job.yaml")
        assert (checked.returncode, "job.py, line 1" in checked.stderr) == (1, True), checked.stderr
