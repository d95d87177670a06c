"""A search against a full grid over its space: `python -m benchmarks.search DATA [TASK...]`."""

import time
from typing import Any

import numpy as np

from gradrail._spec.search import Range
from gradrail.resources import Group

from .real_files import Bench, main

SEEDS = range(3)
# A score this close to the grid's best counts as a match.
TOLERANCE = 0.02


def grid_over(space: dict[str, Any]) -> dict[str, list[float]]:
    """Returns 25 or 36 evenly spaced points, which include each range's ends."""
    counts = {2: (5, 5), 3: (4, 3, 3)}[len(space)]
    return {
        field: (np.geomspace if "log" in it else np.linspace)(*Range(**it).values, n).tolist()
        for (field, it), n in zip(space.items(), counts, strict=True)
    }


def steps_trained(bench: Bench, group: Group) -> list[int]:
    return [len(bench.client.metrics(job, superseded=True)) for job in group.jobs]


def compare(bench: Bench, name: str, spec: dict[str, Any]) -> None:
    with bench.worker_on_each_core():
        for seed in SEEDS:
            _race(bench, f"{name}, seed {seed}", spec | {"seed": seed})


def _race(bench: Bench, name: str, spec: dict[str, Any]) -> None:
    """Counts only those of the search's trials that fit in a third of the grid's steps."""
    client, began = bench.client, time.monotonic()
    search = client.wait_group(client.search(spec, parallel=2))
    middle, found = time.monotonic(), search.search
    assert found
    alike = spec | {"guard": {"on_divergence": "fail"}}  # as the search's trials are
    grid = client.wait_group(client.sweep(alike, grid_over(found.plan.space)))
    seconds = f"{middle - began:.0f} s against {time.monotonic() - middle:.0f} s"
    [target] = client.compare(grid.best, metric=found.plan.metric, at="best").items
    shares = np.cumsum(steps_trained(bench, search)) / sum(steps_trained(bench, grid))
    within = [it for it, share in zip(found.trials, shares, strict=True) if share <= 1 / 3]
    best = min(it.value for it in within if it.outcome == "scored")
    print(
        f"{name}: {found.plan.metric} {best:.4g} against the grid's {target.value:.4g} "
        f"({best / target.value:.3f}), from {found.trials[0].value:.4g}. {len(within)} trials, "
        f"{shares[len(within) - 1]:.0%} of the steps. In all: {shares[-1]:.0%}, {seconds}."
    )
    bench.expect(best <= (1 + TOLERANCE) * target.value, f"{name} matches the grid")


def _short(steps: int) -> dict[str, Any]:
    return {"steps": steps, "eval": {"every": steps // 10, "samples": 1000}}


def classifier(bench: Bench) -> None:
    images, digits = bench.mnist()
    np.savez(path := bench.folder / "mnist.npz", x=images[:, 1::2, 1::2], y=digits)
    spec = {"task": "classifier", "data": {"path": str(path), "label": "y"}, "model": "mlp"}
    compare(bench, "classifier", spec | _short(1000))


def language_model(bench: Bench) -> None:
    data = {"path": str(bench.data / "tinyshakespeare.txt")}
    model = {"architecture": "lstm", "width": 48, "depth": 1, "sequence_length": 16}
    compare(
        bench,
        "language model",
        {"task": "language_model", "data": data, "model": model} | _short(400),
    )


def wgan(bench: Bench) -> None:
    spec = {"task": "wgan", "data": {"builtin": "digits"}, "model": {"width": 64, "depth": 2}}
    compare(bench, "wgan", spec | {"critic_steps": 2} | _short(600))


if __name__ == "__main__":
    main(classifier, language_model, wgan)
