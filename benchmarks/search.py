"""A search against a full grid over its space: `python -m benchmarks.search DATA [TASK...]`."""

import time
from typing import Any

import numpy as np

from gradrail._spec.search import Range
from gradrail.resources import Group

from .real_files import Bench, main

SEEDS = range(3)
# A score this close to the grid's best counts as a match. Seeds alone differ by more.
TOLERANCE = 0.02


def grid_over(space: dict[str, Any]) -> dict[str, list[float]]:
    """Returns 36 evenly spaced points, which include each range's ends."""
    counts = {2: (6, 6), 3: (4, 3, 3)}[len(space)]
    return {
        field: (np.geomspace if "log" in it else np.linspace)(*Range(**it).values, n).tolist()
        for (field, it), n in zip(space.items(), counts, strict=True)
    }


def steps_trained(bench: Bench, group: Group) -> list[int]:
    return [len(bench.client.metrics(job, superseded=True)) for job in group.jobs]


def compare(bench: Bench, name: str, spec: dict[str, Any]) -> None:
    """The search has its defaults, apart from `parallel`. It is cut off at a third of the steps."""
    client, second = bench.client, bench.cluster.start_worker()
    for seed in SEEDS:
        own, began = spec | {"seed": seed, "guard": {"on_divergence": "fail"}}, time.monotonic()
        search = client.wait_group(client.search(own, parallel=2))
        middle, found = time.monotonic(), search.search
        assert found
        grid = client.wait_group(client.sweep(own, grid_over(found.plan.space)))
        seconds = f"{middle - began:.0f} s against {time.monotonic() - middle:.0f} s"
        [target] = client.compare(grid.best, metric=found.plan.metric, at="best").items
        shares = np.cumsum(steps_trained(bench, search)) / sum(steps_trained(bench, grid))
        within = [it for it, share in zip(found.trials, shares, strict=True) if share <= 1 / 3]
        best = min(it.value for it in within if it.outcome == "scored")
        print(
            f"{name}, seed {seed}: {found.plan.metric} {best:.4g} against the grid's "
            f"{target.value:.4g} ({best / target.value:.3f}), from {found.trials[0].value:.4g}. "
            f"{len(within)} trials, {shares[len(within) - 1]:.0%} of the steps. The whole search: "
            f"{shares[-1]:.0%}, {seconds}."
        )
        bench.expect(best <= (1 + TOLERANCE) * target.value, f"{name} with seed {seed} matches")
    second.terminate()


def _short(steps: int) -> dict[str, Any]:
    return {"steps": steps, "eval": {"every": steps // 10, "samples": 1000}}


def classifier(bench: Bench) -> None:
    images, digits = bench.mnist()
    np.savez(path := bench.folder / "mnist.npz", x=images[:, 1::2, 1::2], y=digits)
    spec = {"task": "classifier", "data": {"path": str(path), "label": "y"}, "model": "mlp"}
    compare(bench, "classifier", spec | _short(1500))


def language_model(bench: Bench) -> None:
    data = {"path": str(bench.data / "tinyshakespeare.txt")}
    model = {"architecture": "lstm", "width": 48, "depth": 1, "sequence_length": 16}
    compare(
        bench,
        "language model",
        {"task": "language_model", "data": data, "model": model} | _short(600),
    )


def wgan(bench: Bench) -> None:
    spec = {"task": "wgan", "data": {"builtin": "digits"}, "model": {"width": 64, "depth": 2}}
    compare(bench, "wgan", spec | {"critic_steps": 2} | _short(800))


if __name__ == "__main__":
    main(classifier, language_model, wgan)
