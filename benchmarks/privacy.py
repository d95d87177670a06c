"""DP-SGD through the service: `python -m benchmarks.privacy DATA [PART...]`.

The part `opacus` needs `PEER_PYTHON`, a Python outside the project's environment that has Opacus.
"""

import json
import os
import subprocess
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd

from tests.support.cluster import ENGINE

from .own_data import split_adult
from .predicting import example
from .real_files import Bench, main
from .scores import score_adult, score_digits

ROUNDS = int(os.environ.get("ROUNDS", 3))


def opacus(bench: Bench) -> None:
    images, labels = bench.mnist()
    order = np.random.default_rng(0).permutation(len(labels))
    for name, part in (("train", order[:8000]), ("test", order[8000:])):
        np.savez(bench.folder / name, images=images[part], labels=labels[part])
    peer = [os.environ["PEER_PYTHON"], str(Path(__file__).with_name("opacus_peer.py"))]
    public = {"data": {"path": str(bench.folder / "test.npz")}}
    runs: dict[str, list[dict[str, float]]] = {}
    for seed in range(ROUNDS):
        spec = example(
            "private/classifier.yaml", bench.folder / "train.npz", eval=public, seed=seed
        )
        job = bench.run("gradrail", spec)
        step_ms = median(step["step_ms"] for step in bench.client.metrics(job))
        found = {"Gradrail": {"accuracy": job.latest["eval/accuracy"], "step_ms": step_ms}}
        for network in ("usual", "gradrail"):
            printed = subprocess.check_output([*peer, str(bench.folder), network])
            found[f"Opacus, {network} network"] = json.loads(printed)
        for name, result in found.items():
            runs.setdefault(name, []).append(result)
    ours = runs["Gradrail"]
    for name, results in runs.items():
        accuracies, times = ([result[key] for result in results] for key in ("accuracy", "step_ms"))
        ratios = [theirs / own["step_ms"] for theirs, own in zip(times, ours, strict=True)]
        print(name, *map(_spread, (100 * np.array(accuracies), times, ratios)), sep="; ")
        gap = mean(accuracies) - mean(own["accuracy"] for own in ours)
        bench.expect(gap <= 0.01, f"accuracy is within a point of {name}")
        least = 2 if ENGINE == "jax" and results is not ours else 1
        bench.expect(median(ratios) >= least, f"steps are {least} times as fast as those of {name}")


def wgan(bench: Bench) -> None:
    private = {"task": "wgan", "privacy": {"epsilon": 10}}
    bench.run("digits", {**private, "data": {"builtin": "digits"}})
    print(" ", score_digits(np.load(bench.folder / "digits/samples.npy")))
    real = split_adult(bench)
    columns = {name: _described(values) for name, values in pd.concat(real).items()}
    data = {"path": bench.folder / "train.csv", "columns": columns}
    job = bench.run("adult", {**private, "data": data})
    rows = bench.client.sample(job, 26_000, bench.folder / "rows.csv", seed=0)
    print(" ", score_adult(rows, *real))


def text(bench: Bench) -> None:
    whole = (bench.data / "tinyshakespeare.txt").read_text()
    cut = len(whole) * 9 // 10
    for name, part in (("train", whole[:cut]), ("test", whole[cut:])):
        (bench.folder / f"{name}.txt").write_text(part)
    public = {"data": {"path": str(bench.folder / "test.txt")}}
    bench.run("text", example("private/text.yaml", bench.folder / "train.txt", eval=public))


def _described(values: pd.Series) -> dict[str, Any]:
    """Taken from the data, to stand in for what a real user would know beforehand."""
    if values.dtype.kind == "i":
        return {"type": "integer", "min": int(values.min()), "max": int(values.max())}
    return {"categories": sorted(set(values))}


def _spread(values: Any) -> str:
    return f"{mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"


if __name__ == "__main__":
    main(opacus, wgan, text)
