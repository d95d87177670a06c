"""Seeded faults against two servers and two workers on PostgreSQL, and then an audit.

python -m benchmarks.faults.storm [JOBS FAULTS SEED]
"""

import io
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import numpy as np

from gradrail import ApiError, Client, UnreachableError
from tests.support.cluster import Cluster, address_of, trainers
from tests.support.postgres import running_postgres
from tests.support.programs import free_port
from tests.support.specs import tiny, untimed
from tests.support.training import Run, read_arrays
from tests.support.waiting import eventually

from .proxy import balancing

LEASE_SECONDS, STEPS = 6, 3000


def spec_of(number):
    return tiny(
        seed=number, steps=STEPS, batch_size=256, checkpoints={"every": 500}, eval={"every": STEPS}
    )


def patiently(call):
    def answered():
        try:
            return [call()]
        except UnreachableError:
            pass
        except ApiError as error:
            if error.status != 503:
                raise
        return None

    return eventually(answered)[0]


class Storm:
    def __init__(self, cluster, postgres, ports, proxy):
        self._cluster, self._postgres, self._ports, self._proxy = cluster, postgres, ports, proxy
        self._database = ("--database-url", postgres.new_database())
        self._tokens, self.jobs = {}, []
        self._servers = [self._serve(port) for port in ports]  # together, so both migrate
        for server in self._servers:
            address_of(server)
        cluster.url = proxy.url
        for role in ("write", "worker"):
            made = cluster.command("token", "create", "--role", role, *self._database)
            self._tokens[role] = made.stdout.strip()
        self.client = Client(proxy.url, self._tokens["write"])
        self._workers, self._names = {}, iter(range(10**6))
        for _ in range(2):
            self._start_worker()

    def _serve(self, port):
        return self._cluster.start(
            "serve", "--port", port, "--lease-seconds", LEASE_SECONDS, *self._database
        )

    def _start_worker(self):
        name = str(next(self._names))
        self._workers[name] = self._cluster.start_worker(
            "--name", name, GRADRAIL_TOKEN=self._tokens["worker"]
        )

    def submit(self):
        spec, key = spec_of(len(self.jobs)), str(len(self.jobs))
        self.jobs.append(patiently(lambda: self.client.submit(spec, idempotency_key=key)))

    def busy_worker(self, chance):
        """One whose attempt has saved: three losses with no new checkpoint rightly fail a job."""
        if sum(not job.finished for job in patiently(self.client.list)) < 3:
            self.submit()
        workers = [worker for worker in patiently(self.client.workers) if worker.job]
        for worker in chance.sample(workers, len(workers)):
            job = patiently(lambda worker=worker: self.client.show(worker.job))
            saved = patiently(lambda job=job: self.client.checkpoints(job))
            is_new = saved and saved[-1].id.startswith(f"{job.attempt}-") and saved[-1].step
            if worker.name in self._workers and is_new and job.step < STEPS - 500:
                return worker.name
        time.sleep(0.2)
        return None

    def kill_trainer(self, name):
        trainers(self._workers[name])[0].kill()

    def kill_worker(self, name):
        self._workers.pop(name).kill()
        self._start_worker()

    def freeze_worker(self, name):
        self._workers[name].send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS + 2)
        self._workers[name].send_signal(signal.SIGCONT)

    def kill_server(self, _):
        self._servers[0].kill()
        self._servers.pop(0).wait()
        self._servers.append(self._serve(self._ports[0]))
        self._ports.reverse()
        address_of(self._servers[-1])

    def restart_database(self, _):
        self._postgres.crash()
        time.sleep(1)
        self._postgres.start()

    def lose_replies(self, _):
        wanted = self._proxy.lost + 8
        self._proxy.to_lose.release(8)
        eventually(lambda: self._proxy.lost >= wanted)

    def audit(self, number, folder):
        job, undisturbed = self.jobs[number], Run(spec_of(number), folder / f"undisturbed-{number}")
        assert untimed(self.client.metrics(job)) == untimed(undisturbed.steps)
        stored = Counter(
            (s["attempt"], s["step"]) for s in self.client.metrics(job, superseded=True)
        )
        assert set(stored.values()) == {1}
        headers = {"Authorization": f"Bearer {self._tokens['write']}"}
        state = httpx2.get(
            f"{self._proxy.url}/jobs/{job.id}/files/state.npz", headers=headers, trust_env=False
        )
        np.testing.assert_equal(read_arrays(io.BytesIO(state.content)), undisturbed.state(STEPS))

    def logged_secrets(self):
        logs = "".join(path.read_text() for path in self._cluster.folder.glob("*.log"))
        return [role for role, secret in self._tokens.items() if secret in logs]


KINDS = (
    "kill_trainer",
    "kill_worker",
    "freeze_worker",
    "kill_server",
    "restart_database",
    "lose_replies",
)


def weather(folder, jobs, faults, seed):
    """More jobs are added if the faults outlast them, so that every fault hits one at work."""
    plan = [KINDS[number % len(KINDS)] for number in range(faults)]
    (chance := random.Random(seed)).shuffle(plan)
    ports, began = [free_port(), free_port()], time.monotonic()
    with running_postgres() as postgres, balancing(ports) as proxy, Cluster(folder) as cluster:
        storm = Storm(cluster, postgres, ports, proxy)
        for _ in range(jobs):
            storm.submit()
        for fault in plan:
            getattr(storm, fault)(eventually(lambda: storm.busy_worker(chance), 300))
        ended = [storm.client.wait(job, timeout=900) for job in storm.jobs]
        assert [(job.id, job.reason) for job in ended if job.state != "succeeded"] == []
        assert len(storm.client.list()) == len(ended)
        seconds = time.monotonic() - began
        for number in range(len(ended)):
            storm.audit(number, folder)
        assert storm.logged_secrets() == []
    attempts = sum(job.attempt for job in ended)
    assert attempts > len(ended)
    return f"{len(ended)} jobs, {attempts} attempts, {seconds:.0f} s, {dict(Counter(plan))}"


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        print(weather(Path(name), *map(int, sys.argv[1:] or (20, 54, 0))))
