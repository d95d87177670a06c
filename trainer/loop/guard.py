"""Watches each step's metrics, raises alerts, and says when a run has diverged.

It sees one step at a time and keeps all its memory in `GuardState`, so neither the length of a
block nor a restart from a checkpoint changes what it says.
"""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from gradrail.resources import Alert

from ..diagnosis.causes import Limits
from ..tasks.base import GuardRules
from .metrics import StepMetrics

# A metric's usual value is its mean over about this many steps.
_MEMORY_STEPS = 50
# Early on, norms and losses move a long way for good reasons, so nothing counts as a spike.
_SETTLING_STEPS = 50
_SPIKE_DEVIATIONS = 20
# A spike must also beat the record by this factor. Small batches give norms with a heavy tail, for
# which deviations mean little, while new records grow rare whatever the distribution. The record
# fades, to half in 3,500 steps.
_RECORD_FACTOR, _RECORD_DECAY = 3, 0.9998
# The deviation of a nearly constant metric counts as at least this share of its mean.
_MIN_DEVIATION = 0.1
# After this many spikes in a row the metric has moved for good, and its statistics start again.
_SHIFT_STEPS = 20
_SPIKE_ALERT_GAP_STEPS = 50
_EXPLOSION_FACTOR = 100
# Norms count as at least this, because a tiny one can grow a hundredfold in a healthy run.
_MIN_NORM = 1.0
# A slow or early blow-up drags the mean along with it, but is still far from the first norm.
_DRIFT_FACTOR = 10_000
_WEIGHT_FACTOR = 1000
_CLIP_RATE_HIGH, _CLIP_RATE_CLEAR, _CLIP_RATE_STEPS = 0.9, 0.5, 200


class RunningStats(BaseModel):
    """A metric's recent mean and mean absolute deviation. A WGAN's losses cross zero, so a ratio to
    the mean would not do."""

    count: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    record: float = 0.0
    """The largest magnitude that was no spike."""
    spikes_in_a_row: int = 0

    def is_far(self, value: float, floor: float) -> bool:
        return self.count >= _SETTLING_STEPS and abs(value - self.mean) > self._reach(floor)

    def beats_record(self, value: float) -> bool:
        return abs(value) > _RECORD_FACTOR * self.record

    def highest(self, floor: float) -> float:
        """Returns the magnitude above which a value is certainly a spike."""
        highest = max(abs(self.mean) + self._reach(floor), _RECORD_FACTOR * self.record)
        return highest if self.count >= _SETTLING_STEPS else math.inf

    def _reach(self, floor: float) -> float:
        return _SPIKE_DEVIATIONS * max(self.deviation, _MIN_DEVIATION * max(abs(self.mean), floor))

    def update(self, value: float) -> None:
        self.count += 1
        self.spikes_in_a_row, self.record = 0, max(abs(value), self.record * _RECORD_DECAY)
        weight = 1 / min(self.count, _MEMORY_STEPS)
        if self.count > 1:
            self.deviation += (abs(value - self.mean) - self.deviation) * weight
        self.mean += (value - self.mean) * weight


_NO_STATS = RunningStats()


def _explosion_limit(usual_norm: float) -> float:
    return _EXPLOSION_FACTOR * max(usual_norm, _MIN_NORM)


class GuardState(BaseModel):
    """Checkpoints store this, so its fields keep their names."""

    levels: dict[str, RunningStats] = {}
    first_norms: dict[str, float] = {}
    """Each network's gradient norm before the job had changed any weight."""
    ceilings: dict[str, float] = {}
    """For other metrics, the values above which a step has exploded."""
    streak: int = 0
    """Steps in a row that were skipped, exploded or dead."""
    skipping: bool = False
    last_spike: int | None = None
    clipping_for: dict[str, int] = {}
    """Steps of near-constant clipping for each network, since its clip rate was last low."""
    incidents: int = 0
    """How many alerts have called for a diagnosis."""
    task_flags: dict[str, bool] = {}
    """The memory of the task's own `GuardRules`."""


class Guard:
    def __init__(
        self, networks: Sequence[str], patience: int, state: GuardState, rules: GuardRules
    ) -> None:
        self._rules = rules
        self._networks, self._patience, self.state = networks, patience, state
        self._cause = ""

    @property
    def divergence(self) -> str | None:
        """The reason, once `patience` steps in a row have gone wrong."""
        if self.state.streak < self._patience:
            return None
        steps = f"{self.state.streak} steps in a row" if self.state.streak > 1 else "A step"
        return f"{steps} went wrong; {self._cause}."

    @property
    def is_settled(self) -> bool:
        """True once enough sound steps have been seen to know what is usual."""
        return any(stats.count >= _SETTLING_STEPS for stats in self.state.levels.values())

    def limits(self) -> dict[str, Limits]:
        found = {}
        for network in self._networks:
            norm, loss = (
                self.state.levels.get(f"{network}/{name}") or _NO_STATS
                for name in ("grad_norm", "loss")
            )
            usual = norm.mean if norm.count else self.state.first_norms.get(network, _MIN_NORM)
            found[network] = Limits(
                usual_norm=usual,
                norm=min(norm.highest(0.0), _explosion_limit(usual)),
                loss=min(loss.highest(1.0), self.state.ceilings.get(f"{network}/loss", math.inf)),
            )
        return found

    def trouble(self, metrics: StepMetrics) -> str | None:
        """Why this step would count towards divergence, if it would."""
        if (fault := metrics.fault) and fault.quantity:
            return f"the {fault.network}'s {fault.quantity} was not finite"
        for network in self._networks:
            name = f"{network}/grad_norm"
            norm, first = metrics.values[name], self.state.first_norms.get(network)
            usual = stats.mean if (stats := self.state.levels.get(name)) and stats.count else first
            is_skipped = fault and fault.network == network
            if usual is not None and (is_skipped or norm > _explosion_limit(usual)):
                return f"`{name}` was {norm:.3g}, against a usual {usual:.3g}"
            if first is not None and norm > _DRIFT_FACTOR * max(first, _MIN_NORM):
                return f"`{name}` was {norm:.3g}, against {first:.3g} at the start"
            if usual and norm == 0 and not self._rules.is_fitted(metrics.values):
                return f"`{name}` was exactly 0, so the {network} can no longer update"
        for name, ceiling in self.state.ceilings.items():
            if metrics.values[name] > ceiling:
                return (
                    f"`{name}` was {metrics.values[name]:.3g}, many times what it was at the start"
                )
        return None

    def calibrate(self, untrained: StepMetrics) -> None:
        """Notes the first norms and losses, from a step that was tried at a learning rate of 0.

        Without it, a job that blows up in its very first step would take that for normal.
        """
        norms = {network: untrained.values[f"{network}/grad_norm"] for network in self._networks}
        self.state.first_norms = {name: norm for name, norm in norms.items() if math.isfinite(norm)}
        for name, first in untrained.values.items():
            ceiling = None
            if name.endswith("/weight_norm"):
                ceiling = _WEIGHT_FACTOR * max(first, _MIN_NORM)
            elif name.endswith("/loss"):
                ceiling = self._rules.loss_ceiling(first)
            if ceiling is not None and math.isfinite(first):
                self.state.ceilings[name] = ceiling

    def observe(self, metrics: StepMetrics) -> list[Alert]:
        """Takes in the next step, and returns the alerts that it raises."""
        trouble = self.trouble(metrics)
        self.state.streak = self.state.streak + 1 if trouble else 0
        self._cause = f"at step {metrics.step}, {trouble}"
        alerts = [self._nan_alert(metrics), self._spike_alert(metrics, trouble)]
        alerts += [self._clip_rate_alert(metrics, network) for network in self._networks]
        alerts += self._rules.alerts(metrics.step, metrics.values, self.state.task_flags)
        return [alert for alert in alerts if alert]

    def _nan_alert(self, metrics: StepMetrics) -> Alert | None:
        fault = metrics.fault if metrics.fault and metrics.fault.quantity else None
        already, self.state.skipping = self.state.skipping, fault is not None
        if already or not fault:
            return None
        message = (
            f"At step {metrics.step} the {fault.network}'s {fault.quantity} was not finite. That "
            "update was skipped on every replica, so it changed no weight."
        )
        return Alert(kind="nan", severity="critical", step=metrics.step, message=message)

    def _spike_alert(self, metrics: StepMetrics, trouble: str | None) -> Alert | None:
        if metrics.fault and metrics.fault.quantity:
            return None
        # An explosion is a spike even before the statistics have settled.
        has_exploded = trouble and any(
            metrics.values[f"{network}/grad_norm"] > limits.norm
            or metrics.values.get(f"{network}/loss", 0) > limits.loss
            for network, limits in self.limits().items()
        )
        spikes = [trouble] if has_exploded or metrics.fault else []
        for name in (f"{n}/{metric}" for n in self._networks for metric in ("grad_norm", "loss")):
            if name not in metrics.values:  # a private network's loss
                continue
            stats, value = self.state.levels.setdefault(name, RunningStats()), metrics.values[name]
            if stats.is_far(value, floor=1.0 if name.endswith("loss") else 0.0):
                if stats.beats_record(value):
                    spikes.append(f"`{name}` was {value:.3g}, against a usual {stats.mean:.3g}")
                elif not trouble:
                    stats.record = max(stats.record, abs(value))
                stats.spikes_in_a_row += 1
                if stats.spikes_in_a_row >= _SHIFT_STEPS and not trouble:
                    self.state.levels[name] = RunningStats(count=1, mean=value, record=abs(value))
            elif not trouble and math.isfinite(value):
                stats.update(value)
        if not spikes:
            return None
        previous, self.state.last_spike = self.state.last_spike, metrics.step
        if previous is not None and metrics.step - previous < _SPIKE_ALERT_GAP_STEPS:
            return None
        clipped = any(metrics.values[f"{network}/clipped"] for network in self._networks)
        done = (
            "skipped" if metrics.fault else f"applied {'after' if clipped else 'without'} clipping"
        )
        message = f"At step {metrics.step} {spikes[0]}. The update was {done}."
        return Alert(kind="spike", severity="warning", step=metrics.step, message=message)

    def _clip_rate_alert(self, metrics: StepMetrics, network: str) -> Alert | None:
        rate = metrics.values[f"{network}/clip_rate"]
        if rate < _CLIP_RATE_CLEAR:
            self.state.clipping_for.pop(network, None)
        if rate < _CLIP_RATE_HIGH:
            return None
        self.state.clipping_for[network] = self.state.clipping_for.get(network, 0) + 1
        if self.state.clipping_for[network] != _CLIP_RATE_STEPS:
            return None
        message = (
            f"Clipping has changed {rate:.0%} of the {network}'s updates for {_CLIP_RATE_STEPS} "
            f"steps (threshold {metrics.values[f'{network}/clip_threshold']:.3g}, gradient norm "
            f"{metrics.values[f'{network}/grad_norm']:.3g}), so the threshold is acting as a "
            "learning rate. Training goes on. Raise `clipping.threshold`, unless this is what you "
            "want."
        )
        return Alert(kind="clip_rate", severity="warning", step=metrics.step, message=message)
