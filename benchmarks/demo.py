"""The demo's time, memory and quality: `python -m benchmarks.demo`."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from tests.support.cluster import Cluster

from .scores import score_digits

SPEC = Path(__file__).parents[1] / "examples/digits.yaml"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        began, peak = time.monotonic(), 0
        run = cluster.start("run", SPEC, "--out", "out")
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(run.pid)
                resident = [p.memory_info().rss for p in (root, *root.children(recursive=True))]
                peak = max(peak, sum(resident))
            time.sleep(0.1)
        seconds = time.monotonic() - began
        assert run.returncode == 0, run.log.read_text()
        scores = score_digits(np.load(Path(folder, "out/samples.npy")))
    shares = ", ".join(f"{name} {value:.2%}" for name, value in scores.items())
    print(f"{seconds:.1f} s, {peak / 1e9:.2f} GB over all processes, {shares}")
    assert seconds < 60
    assert peak < 2e9
    assert scores["rarest digit"] >= 0.05
    assert scores["Fréchet / variance"] <= 0.02


if __name__ == "__main__":
    main()
