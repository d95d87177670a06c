"""What the benchmarks on real files share: a server, a worker, and a list of missed goals."""

import gzip
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrail.resources import Job
from tests.support.cluster import Cluster


class Bench:
    def __init__(self, data: Path, cluster: Cluster) -> None:
        self.data, self.folder, self.client = data, cluster.folder, cluster.start_server()
        self.cluster = cluster
        self.failures: list[str] = []
        self.seconds = 0.0
        """From the latest job's upload to its end."""
        self.alerts: set[str] = set()
        """The kinds that it raised."""
        self._worker = cluster.start_worker("--allow-code")

    @contextmanager
    def worker_on_each_core(self) -> Iterator[None]:
        """For many small jobs, none of which gains from a second core."""
        self._worker.terminate()
        self._worker.wait()
        cores, workers = os.sched_getaffinity(0), []
        for core in sorted(cores)[:2]:
            os.sched_setaffinity(0, {core})  # which the worker and its trainers inherit
            workers.append(self.cluster.start_worker())
        os.sched_setaffinity(0, cores)
        yield
        for worker in workers:
            worker.terminate()
        self._worker = self.cluster.start_worker("--allow-code")

    def run(self, name: str, spec: dict[str, Any], state: str = "succeeded") -> Job:
        """Prints the job's scores, and saves its result in the folder `name`."""
        began = time.monotonic()
        job = self.client.wait(self.client.submit(spec))
        self.seconds = time.monotonic() - began
        assert job.state == state, job.reason
        self.client.download(job, self.folder / name)
        alerts = self.client.alerts(job)
        self.alerts = {alert.kind for alert in alerts}
        scores = {k.removeprefix("eval/"): v for k, v in job.latest.items() if "eval/" in k}
        print(
            f"{name}: {self.seconds:.0f} s,",
            *(f"{key} {value:.3f}," for key, value in scores.items() if "/" not in key),
            f"alerts: {[f'{alert.kind} at {alert.step}' for alert in alerts] or 'none'}",
        )
        return job

    def expect(self, holds: Any, goal: str) -> None:
        self.failures += [] if holds else [f"Missed: {goal}"]

    def mnist(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        def read(part: str, header: int) -> NDArray[np.uint8]:
            [path] = (self.data / "mnist").glob(f"t10k-{part}*")
            return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

        return read("images", 16).reshape(-1, 28, 28), read("labels", 8)


def main(*parts: Callable[[Bench], None]) -> None:
    """Runs the parts that the command line names after the folder of data, or else all."""
    named = {part.__name__: part for part in parts}
    if len(sys.argv) < 2 or set(sys.argv[2:]) - named.keys():
        sys.exit(f"Give the folder of data, and then any of: {', '.join(named)}.")
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        bench = Bench(Path(sys.argv[1]).resolve(), cluster)
        for name in sys.argv[2:] or named:
            named[name](bench)
    sys.exit("\n".join(bench.failures) or None)
