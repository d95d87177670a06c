"""Turns the metrics of each update into those of each step, which users see."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradrail.resources import LayerSample, LayerStats

from ..core.state import FAULTS, LAYER_STATS, SKIPPED_SPIKE
from ..engines.interface import UpdateMetrics

CLIP_RATE_STEPS = 100


class Fault(NamedTuple):
    """Why a step's first skipped update was skipped."""

    network: str
    quantity: str | None
    """The quantity that was not finite, or None if the update was a spike."""


class StepMetrics(NamedTuple):
    step: int
    values: dict[str, float]
    fault: Fault | None = None


class MetricAggregator:
    def __init__(self, recently_clipped: Mapping[str, Sequence[float]] | None = None) -> None:
        recent = recently_clipped or {}
        self._clipped = {
            network: deque(shares, CLIP_RATE_STEPS) for network, shares in recent.items()
        }

    def recently_clipped(self) -> dict[str, list[float]]:
        return {network: list(shares) for network, shares in self._clipped.items()}

    def aggregate(
        self, steps: range, metrics: UpdateMetrics, hyperparams: Mapping[str, list[float]]
    ) -> list[StepMetrics]:
        columns: dict[str, list[float]] = {}
        faults: list[Fault | None] = [None] * len(steps)
        for network, updates in metrics.items():
            columns |= _network_columns(network, updates)
            clipped = columns[f"{network}/clipped"]
            columns[f"{network}/clip_rate"] = self._update_clip_rate(network, clipped)
            columns[f"{network}/learning_rate"] = hyperparams[f"{network}/learning_rate"]
            for row, update in np.argwhere(updates["fault"]):
                code = int(updates["fault"][row, update])
                quantity = None if code == SKIPPED_SPIKE else FAULTS[code - 1]
                faults[row] = faults[row] or Fault(network, quantity)
        skipped = np.hstack([updates["fault"] > 0 for updates in metrics.values()])
        columns["skipped"] = skipped.mean(axis=1).tolist()
        rows = zip(steps, zip(*columns.values(), strict=True), faults, strict=True)
        return [
            StepMetrics(n, dict(zip(columns, row, strict=True)), fault) for n, row, fault in rows
        ]

    def _update_clip_rate(self, network: str, clipped: list[float]) -> list[float]:
        recent = self._clipped.setdefault(network, deque(maxlen=CLIP_RATE_STEPS))
        rates = []
        for share in clipped:
            recent.append(share)
            rates.append(sum(recent) / len(recent))
        return rates


def layer_sample(
    step: int, metrics: UpdateMetrics, row: int, layers: Mapping[str, Iterable[str]]
) -> LayerSample:
    """Takes, of each network's updates in the step, the one with the largest gradient norm."""
    found = {}
    for network, updates in metrics.items():
        table = updates["layers"][row, updates["grad_norm"][row].argmax()]
        for layer, values in zip(layers[network], table.tolist(), strict=True):
            rounded = (float(f"{value:.4g}") for value in values)
            found[f"{network}/{layer}"] = LayerStats(**dict(zip(LAYER_STATS, rounded, strict=True)))
    return LayerSample(step=step, layers=found)


def _network_columns(network: str, updates: Mapping[str, NDArray[Any]]) -> dict[str, list[float]]:
    """A step has its updates' largest norm, their last threshold, and the mean of the rest."""
    with np.errstate(invalid="ignore"):  # infinities of both signs average to NaN, rightly
        scalars = {name: values for name, values in updates.items() if name != "layers"}
        means = {name: values.mean(axis=1, dtype=np.float64) for name, values in scalars.items()}
    del means["fault"], means["grad_norm"], means["clip_threshold"]
    # Converted through text, so that a threshold of 0.1 does not read 0.10000000149.
    threshold = updates["clip_threshold"][:, -1].astype(str).astype(np.float64)
    columns = {
        **({f"{network}/loss": means.pop("loss")} if "loss" in means else {}),
        f"{network}/grad_norm": updates["grad_norm"].max(axis=1),
        f"{network}/clipped": means.pop("clipped"),
        f"{network}/clip_threshold": threshold,
        **means,
    }
    return {name: column.tolist() for name, column in columns.items()}
