"""Turns the measures of each update into the metrics of each step."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CLIP_RATE_STEPS = 100
# What an update's `fault` measure counts from 1.
FAULTS = ("loss", "gradient", "new weights or optimizer state")

Columns = dict[str, list[float]]


class Fault(NamedTuple):
    """The first quantity of a step that was not finite."""

    network: str
    quantity: str


class Observed(NamedTuple):
    """The metrics of one step."""

    step: int
    values: dict[str, float]
    fault: Fault | None = None


class Summariser:
    def __init__(self, recent: Mapping[str, Sequence[float]] | None = None) -> None:
        self._clipped = {k: deque(v, CLIP_RATE_STEPS) for k, v in (recent or {}).items()}

    def state(self) -> Columns:
        return {network: list(shares) for network, shares in self._clipped.items()}

    def observe(
        self,
        steps: range,
        measures: Mapping[str, Mapping[str, NDArray[Any]]],
        controls: Mapping[str, list[float]],
    ) -> list[Observed]:
        columns: Columns = {}
        faults: list[Fault | None] = [None] * len(steps)
        for network, updates in measures.items():
            columns |= _network_columns(network, updates)
            columns[f"{network}/clip_rate"] = self._rates(network, columns[f"{network}/clipped"])
            columns[f"{network}/learning_rate"] = controls[f"{network}/learning_rate"]
            for row, update in np.argwhere(updates["fault"]):
                quantity = FAULTS[int(updates["fault"][row, update]) - 1]
                faults[row] = faults[row] or Fault(network, quantity)
        skipped = np.hstack([updates["fault"] > 0 for updates in measures.values()])
        columns["skipped"] = skipped.mean(axis=1).tolist()
        rows = zip(steps, zip(*columns.values(), strict=True), faults, strict=True)
        return [Observed(n, dict(zip(columns, row, strict=True)), fault) for n, row, fault in rows]

    def _rates(self, network: str, shares: list[float]) -> list[float]:
        recent = self._clipped.setdefault(network, deque(maxlen=CLIP_RATE_STEPS))
        rates = []
        for share in shares:
            recent.append(share)
            rates.append(sum(recent) / len(recent))
        return rates


def _network_columns(network: str, updates: Mapping[str, NDArray[Any]]) -> Columns:
    with np.errstate(invalid="ignore"):  # infinities of both signs average to NaN, rightly
        means = {name: values.mean(axis=1, dtype=np.float64) for name, values in updates.items()}
    del means["fault"], means["grad_norm"], means["clip_threshold"]
    # Through its shortest decimal, so that a threshold of 0.1 does not read 0.10000000149.
    threshold = updates["clip_threshold"][:, -1].astype(str).astype(np.float64)
    columns = {
        **({f"{network}/loss": means.pop("loss")} if "loss" in means else {}),
        f"{network}/grad_norm": updates["grad_norm"].max(axis=1),
        f"{network}/clipped": means.pop("clipped"),
        f"{network}/clip_threshold": threshold,
        **means,
    }
    return {name: column.tolist() for name, column in columns.items()}
