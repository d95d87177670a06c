"""Synthetic tables beside TabularARGN: `python -m benchmarks.tables DATA [PART...]`.

`PEER_PYTHON` names a Python that has mostlyai-engine. Only `adult` and `others` need it.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tests.support.customers import PERSONAL, assert_keeps_the_rules, customers

from ..real_files import Bench, main
from .scoring import Scores, score
from .sources import TABLES, Split, split

SEEDS = range(3)
# Runs a command, and prints its peak resident memory in KiB.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def adult(bench: Bench) -> None:
    ours, (_, _, _, peer_seconds) = _side_by_side(bench, "adult")
    usefulness, detection, closer, seconds = ours
    bench.expect(usefulness >= 0.915, "Adult's AUC is at least 0.915")
    bench.expect(detection <= 0.57, "Adult's detection AUC is at most 0.57")
    # One seed's share has a standard error of about 0.01.
    bench.expect(closer <= 0.52, "Adult's rows are no closer to training rows than to others")
    bench.expect(seconds <= peer_seconds, "Adult takes no longer than with TabularARGN")


def others(bench: Bench) -> None:
    for name in (name for name in TABLES if name != "adult"):
        ours, peer = _side_by_side(bench, name)
        bench.expect(ours[0] >= peer[0] and ours[1] <= peer[1], f"{name} is level or better")


def private(bench: Bench) -> None:
    for seed in SEEDS:
        found, _ = _ours(bench, split("adult", bench.data, seed), seed, privacy={"epsilon": 3})
        bench.expect(found.usefulness >= 0.88, "private Adult's AUC is at least 0.88")
        bench.expect(found.detection <= 0.80, "private Adult's detection AUC is at most 0.80")


def million(bench: Bench) -> None:
    """From `gradrail init` to a million rows, with the commands that a user would type."""
    real, folder = customers(3000), bench.folder
    real.to_csv(folder / "customers.csv", index=False)

    def gradrail(*words: object) -> None:
        began, command = time.monotonic(), [sys.executable, "-Pm", "gradrail", *map(str, words)]
        printed = subprocess.check_output([sys.executable, "-c", _PEAK, *command], cwd=folder)
        bench.seconds, peak = time.monotonic() - began, int(printed.split()[-1]) / 1024
        print(*words, f": {bench.seconds:.0f} s, {peak:.0f} MiB")

    gradrail("init", "customers.csv")
    job = bench.client.wait(bench.client.submit(folder / "job.yaml"))
    sample = ("sample", job.id, "--url", bench.client.url, "--out", "rows.csv", "-n")
    gradrail(*sample, 100_000)
    gradrail(*sample, 100_000, "--where", "region=south", "--where", "age>=78")
    is_chosen = (real.region == "south") & (real.age >= 78)
    print(f"  That segment is {is_chosen.mean():.1%} of the data.")
    gradrail(*sample, 1_000_000)
    bench.expect(bench.seconds < 60, "a million rows take under a minute")
    assert_keeps_the_rules(rows := pd.read_csv(folder / "rows.csv"), real)
    copied = sum(rows[name].isin(real[name].dropna()).sum() for name in PERSONAL)
    print(f"  {len(rows):,} rows keep every rule, and have {copied} real personal values.")
    bench.expect(not copied, "no personal value is real")


def _side_by_side(bench: Bench, name: str) -> np.ndarray:
    """Returns our scores and seconds, and then the peer's, as means over the seeds."""
    runs = [
        [(*found, seconds) for found, seconds in (_ours(bench, rows, n), _peer(bench, rows, n))]
        for n, rows in ((seed, split(name, bench.data, seed)) for seed in SEEDS)
    ]
    means = np.mean(runs, axis=0)
    for who, (*scores, seconds) in zip(("Gradrail", "TabularARGN"), means, strict=True):
        print(f"Means of {name}, {who}: {Scores(*scores)}, {seconds:.0f} s")
    return means


def _ours(bench: Bench, rows: Split, seed: int, **changes: Any) -> tuple[Scores, float]:
    rows.train.to_csv(path := bench.folder / "train.csv", index=False)
    began, spec = time.monotonic(), {"task": "tabular", "data": {"path": path}, "seed": seed}
    job = bench.client.wait(bench.client.submit(spec | changes))
    out = bench.client.sample(job, len(rows.train), bench.folder / "rows.csv", seed=seed)
    return _scored(f"Gradrail ({job.verdict.status})", out, rows, time.monotonic() - began)


def _peer(bench: Bench, rows: Split, seed: int) -> tuple[Scores, float]:
    rows.train.to_csv(path := bench.folder / "train.csv", index=False)
    script, out = Path(__file__).with_name("argn_peer.py"), bench.folder / "peer.csv"
    command = [os.environ["PEER_PYTHON"], script, path, out, str(seed)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    printed = subprocess.check_output(command, cwd=bench.folder, env=offline)
    return _scored("TabularARGN", out, rows, float(printed.split()[-1]))


def _scored(who: str, path: Path, rows: Split, seconds: float) -> tuple[Scores, float]:
    found = score(pd.read_csv(path, keep_default_na=False), *rows)
    print(f"  {who}: {found}, {seconds:.0f} s", flush=True)
    return found, seconds


if __name__ == "__main__":
    main(adult, others, private, million)
