"""Real servers and workers, each a `gradrail` process. The benchmarks use them too."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from gradrail import Client

from .waiting import eventually

GRADRAIL = [sys.executable, "-P", "-m", "gradrail"]
# A process has one Keras backend, so each engine has a run of the tests to itself.
ENGINE = os.environ.get("KERAS_BACKEND", "tensorflow")


def environment(**variables):
    kept = {k: v for k, v in os.environ.items() if not k.startswith("GRADRAIL_")}
    found = kept | {"GRADRAIL_ENGINE": ENGINE} | variables
    return {name: value for name, value in found.items() if value is not None}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def address_of(server):
    def announced():
        assert server.poll() is None, server.log.read_text()
        return re.search(r'Serving at ([^\s"]+)', server.log.read_text())

    return eventually(announced)[1]


class Cluster:
    def __init__(self, folder, *server_options):
        self.folder, self._options, self._processes = Path(folder), server_options, []
        self.url = self.server = self.client = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def start(self, *arguments, **variables):
        log = self.folder / f"{arguments[0]}-{len(self._processes)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*GRADRAIL, *map(str, arguments)],
                stdout=file,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
                env=environment(XDG_CACHE_HOME=str(self.folder), **variables),
            )
        process.log = log
        self._processes.append(process)
        return process

    def start_server(self, command="serve", token=None, **variables):
        """On the same port as before, if there was one."""
        port = self.url.rpartition(":")[2] if self.url else 0
        self.server = self.start(command, "--port", port, *self._options, **variables)
        self.url = address_of(self.server)
        self.client = Client(self.url, token)
        return self.client

    def start_worker(self, *options, accelerator="cpu", **variables):
        where = ("--url", self.url, "--accelerator", accelerator)
        return self.start("worker", *where, *options, **variables)

    def command(self, *arguments):
        return subprocess.run(
            [*GRADRAIL, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=environment(GRADRAIL_URL=self.url or ""),
        )

    def reach(self, job, step, attempt=1):
        """Waits until that attempt, or a later one, has got to the step."""

        def reached():
            now = self.client.show(job)
            assert not now.finished, now.reason
            return now.state == "running" and now.attempt >= attempt and now.step >= step and now

        return eventually(reached)

    def settle(self, job, state):
        return eventually(lambda: (now := self.client.show(job)).state == state and now)


def trainers(worker):
    """The worker's trainer processes, oldest first: the one at work, then the spare."""
    with suppress(psutil.NoSuchProcess):
        return sorted(psutil.Process(worker.pid).children(), key=lambda child: child.create_time())
    return []


def peak_bytes(process):
    """The most memory that the process has had resident, by the kernel's own count."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def upload_peaks(folder, *sizes):
    """A new server's peak resident bytes so far, after an upload of each size."""
    with Cluster(folder) as cluster:
        client, peaks = cluster.start_server(), []
        for size in sizes:
            with (path := Path(folder, "zeros.npy")).open("wb") as file:
                file.truncate(size)
            assert client.upload(path).size == size
            peaks.append(peak_bytes(cluster.server))
    return peaks
