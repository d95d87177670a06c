"""Watches each step's metrics, raises alerts, and says when a run has diverged.

It sees one step at a time and keeps all its memory in `GuardState`, so neither the length of a
block nor a restart from a checkpoint changes what it says.
"""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from gradrail.resources import Alert

from .metrics import Observed

# A level is an average over about this many steps.
_MEMORY_STEPS = 50
# Early on, norms and losses move a long way for good reasons, so no spike is called.
_SETTLING_STEPS = 50
_SPIKE_DEVIATIONS = 20
# A nearly constant metric has no deviation to speak of; this share of its level stands in.
_MIN_DEVIATION = 0.1
# After this many spikes in a row the level itself has moved, and is learnt anew.
_SHIFT_STEPS = 20
_SPIKE_ALERT_GAP_STEPS = 50
_EXPLOSION_FACTOR = 100
# A network that starts with almost no gradient can gain a hundredfold in a few steps, in health.
_MIN_NORM_LEVEL = 1.0
# A blow-up slow or early enough to drag the level along is still far from where the job began.
_DRIFT_FACTOR = 10_000
# Saturated units keep gradients small however wrong a prediction is, so the loss is watched too.
_LOSS_FACTOR, _MIN_LOSS_LEVEL = 5, 2.0
_WEIGHT_FACTOR = 1000
# Healthy runs have a diversity near 1, and cover nearly everything.
_MIN_DIVERSITY, _MIN_COVERAGE, _GOOD_COVERAGE = 0.25, 0.7, 0.9
# A new generator's samples are much alike. By this step it has had time to spread them out.
_SPREADING_STEPS = 500
_NO_DIVERSITY = 1e-3
_CLIP_RATE_HIGH, _CLIP_RATE_CLEAR, _CLIP_RATE_STEPS = 0.9, 0.5, 200


class Level(BaseModel):
    """Where a metric has been lately. By absolute deviation, as a WGAN's losses cross zero."""

    count: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    spikes_in_a_row: int = 0

    def is_spike(self, value: float, floor: float) -> bool:
        usual = max(self.deviation, _MIN_DEVIATION * max(abs(self.mean), floor))
        return self.count >= _SETTLING_STEPS and abs(value - self.mean) > _SPIKE_DEVIATIONS * usual

    def learn(self, value: float) -> None:
        self.count += 1
        self.spikes_in_a_row = 0
        weight = 1 / min(self.count, _MEMORY_STEPS)
        if self.count > 1:
            self.deviation += (abs(value - self.mean) - self.deviation) * weight
        self.mean += (value - self.mean) * weight


class GuardState(BaseModel):
    levels: dict[str, Level] = {}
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
    was_varied: bool = False
    collapsed: bool = False


class Guard:
    def __init__(
        self,
        networks: Sequence[str],
        patience: int,
        state: GuardState,
        *,
        cross_entropy: bool = False,
    ) -> None:
        self._cross_entropy = cross_entropy
        self._networks, self._patience, self.state = networks, patience, state
        self._cause = ""

    @property
    def divergence(self) -> str | None:
        """What was seen, once `patience` steps in a row have gone wrong."""
        if self.state.streak < self._patience:
            return None
        steps = f"{self.state.streak} steps in a row" if self.state.streak > 1 else "A step"
        return f"{steps} went wrong; {self._cause}."

    def trouble(self, seen: Observed) -> str | None:
        """Why this step would count towards divergence, if it would."""
        if seen.fault:
            return f"the {seen.fault.network}'s {seen.fault.quantity} was not finite"
        for network in self._networks:
            name = f"{network}/grad_norm"
            norm, first = seen.values[name], self.state.first_norms.get(network)
            usual = level.mean if (level := self.state.levels.get(name)) and level.count else first
            if usual is not None and norm > _EXPLOSION_FACTOR * max(usual, _MIN_NORM_LEVEL):
                return f"`{name}` was {norm:.3g}, against a usual {usual:.3g}"
            if first is not None and norm > _DRIFT_FACTOR * max(first, _MIN_NORM_LEVEL):
                return f"`{name}` was {norm:.3g}, against {first:.3g} at the start"
            if usual and norm == 0 and seen.values.get("accuracy", 0) < 0.999:
                return f"`{name}` was exactly 0, so the {network} can no longer learn"
        for name, ceiling in self.state.ceilings.items():
            if seen.values[name] > ceiling:
                return f"`{name}` was {seen.values[name]:.3g}, many times what it was at the start"
        return None

    def calibrate(self, unmoved: Observed) -> None:
        """Takes in a step tried at a learning rate of 0.

        Without it, a job that blows up in its very first step would take that for normal.
        """
        norms = {network: unmoved.values[f"{network}/grad_norm"] for network in self._networks}
        self.state.first_norms = {name: norm for name, norm in norms.items() if math.isfinite(norm)}
        for name, first in unmoved.values.items():
            if name.endswith("/weight_norm") and math.isfinite(first):
                self.state.ceilings[name] = _WEIGHT_FACTOR * max(first, _MIN_NORM_LEVEL)
            elif name.endswith("/loss") and math.isfinite(first) and self._cross_entropy:
                self.state.ceilings[name] = _LOSS_FACTOR * max(first, _MIN_LOSS_LEVEL)

    def judge(self, seen: Observed) -> list[Alert]:
        trouble = self.trouble(seen)
        self.state.streak = self.state.streak + 1 if trouble else 0
        self._cause = f"at step {seen.step}, {trouble}"
        alerts = [self._skipped(seen), self._spike(seen, troubled=trouble is not None)]
        alerts += [self._clip_rate(seen, network) for network in self._networks]
        return [alert for alert in (*alerts, self._collapse(seen)) if alert]

    def _skipped(self, seen: Observed) -> Alert | None:
        already, self.state.skipping = self.state.skipping, seen.fault is not None
        if already or not seen.fault:
            return None
        message = (
            f"At step {seen.step} the {seen.fault.network}'s {seen.fault.quantity} was not finite. "
            "That update was skipped on every replica, so it changed no weight. "
            "If this recurs, lower the learning rate or the clip threshold."
        )
        return Alert(kind="nan", severity="critical", step=seen.step, message=message)

    def _spike(self, seen: Observed, *, troubled: bool) -> Alert | None:
        if seen.fault:
            return None
        spikes = []
        for name in (f"{n}/{metric}" for n in self._networks for metric in ("grad_norm", "loss")):
            if name not in seen.values:  # a private network's loss
                continue
            level, value = self.state.levels.setdefault(name, Level()), seen.values[name]
            if level.is_spike(value, floor=1.0 if name.endswith("loss") else 0.0):
                spikes.append(f"`{name}` was {value:.3g}, against a usual {level.mean:.3g}")
                level.spikes_in_a_row += 1
                if level.spikes_in_a_row >= _SHIFT_STEPS and not troubled:
                    self.state.levels[name] = Level(count=1, mean=value)
            elif not troubled and math.isfinite(value):
                level.learn(value)
        if not spikes:
            return None
        previous, self.state.last_spike = self.state.last_spike, seen.step
        if previous is not None and seen.step - previous < _SPIKE_ALERT_GAP_STEPS:
            return None
        clipped = any(seen.values[f"{network}/clipped"] for network in self._networks)
        message = (
            f"At step {seen.step} {spikes[0]}. "
            f"The update was applied {'after' if clipped else 'without'} clipping. "
            "If spikes recur, lower `clipping.threshold` or the learning rate."
        )
        return Alert(kind="spike", severity="warning", step=seen.step, message=message)

    def _collapse(self, seen: Observed) -> Alert | None:
        diversity, coverage = (
            seen.values.get(f"eval/{n}", math.nan) for n in ("diversity", "mode_coverage")
        )
        if diversity >= 2 * _MIN_DIVERSITY and coverage >= _GOOD_COVERAGE:
            self.state.was_varied, self.state.collapsed = True, False
        is_due = self.state.was_varied or seen.step >= _SPREADING_STEPS
        if diversity < (_MIN_DIVERSITY if is_due else _NO_DIVERSITY):
            sign = f"the samples are {diversity:.2g} times as far apart as real examples are"
        elif coverage < _MIN_COVERAGE and is_due:
            sign = f"the samples reach the clusters of only {coverage:.0%} of the data"
        else:
            return None
        if self.state.collapsed:
            return None
        self.state.collapsed = True
        message = (
            f"At step {seen.step} {sign}. Training goes on, and the best checkpoint is kept. Look "
            "at progress.png. If it does not recover, fork the job with a lower generator learning "
            "rate or more `critic_steps`, or start again with a larger `model.latent` or width."
        )
        return Alert(kind="mode_collapse", severity="warning", step=seen.step, message=message)

    def _clip_rate(self, seen: Observed, network: str) -> Alert | None:
        rate = seen.values[f"{network}/clip_rate"]
        if rate < _CLIP_RATE_CLEAR:
            self.state.clipping_for.pop(network, None)
        if rate < _CLIP_RATE_HIGH:
            return None
        self.state.clipping_for[network] = self.state.clipping_for.get(network, 0) + 1
        if self.state.clipping_for[network] != _CLIP_RATE_STEPS:
            return None
        message = (
            f"Clipping has changed {rate:.0%} of the {network}'s updates for {_CLIP_RATE_STEPS} "
            f"steps (threshold {seen.values[f'{network}/clip_threshold']:.3g}, gradient norm "
            f"{seen.values[f'{network}/grad_norm']:.3g}), so the threshold is acting as a learning "
            "rate. Training goes on. Raise `clipping.threshold`, unless this is what you want."
        )
        return Alert(kind="clip_rate", severity="warning", step=seen.step, message=message)
