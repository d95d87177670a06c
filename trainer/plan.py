"""The values that steer each step: the spec as tuned by then, its schedules, backoff and drill.

They are worked out here and fed to the compiled step as inputs, so a change never retraces.
"""

import math
import secrets
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gradrail._protocol import Applied, Assignment, Tuning
from gradrail._spec import Spec, parse_spec
from gradrail._spec.optimization import Schedule
from gradrail._spec.tuning import tuned

SPIKE_FACTOR = 10_000.0


def schedule_factor(schedule: Schedule, step: int, last_step: int) -> float:
    """The share of the full learning rate at `step`, counted from 1."""
    if step <= schedule.warmup_steps:
        return step / schedule.warmup_steps
    done = min((step - 1 - schedule.warmup_steps) / max(last_step - schedule.warmup_steps, 1), 1)
    left = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return 1 - (1 - schedule.final_fraction) * (1 - left[schedule.name])


class Plan:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.initial = parse_spec(assignment.spec)
        # Entry N is the first step of tuning N, and the spec with tunings 1 to N applied.
        self._specs: list[tuple[int, Spec]] = [(0, self.initial)]
        self.seed = int(
            np.random.SeedSequence([self.initial.seed, assignment.data_salt]).generate_state(1)[0]
        )

    def tune(self, tunings: Iterable[Tuning], next_step: int) -> list[Applied]:
        """Takes up the tunings not seen before. Those with no step yet begin at `next_step`."""
        applied = []
        for tuning in tunings:
            if tuning.number == len(self._specs):
                first, spec = tuning.step or next_step, tuned(self._specs[-1][1], tuning.patch)
                if spec.steps < min(first, self._specs[-1][1].steps):
                    # Training has passed the new end. One more step is evaluated as the last.
                    spec = spec.model_copy(update={"steps": first})
                self._specs.append((first, spec))
                if tuning.step is None:
                    applied.append(Applied(number=tuning.number, step=next_step))
        return applied

    def spec_at(self, step: int) -> Spec:
        return next(spec for first, spec in reversed(self._specs) if first <= step)

    def next_boundary(self, step: int) -> int:
        """The furthest step that a block which follows `step` may reach."""
        spec = self.spec_at(step + 1)
        periodic = [(step // n + 1) * n for n in (spec.checkpoints.every, spec.eval.every)]
        before_tunings = [first - 1 for first, _ in self._specs if first - 1 > step]
        return min(spec.steps, *periodic, *before_tunings)

    def keys(self, steps: range) -> NDArray[np.int32]:
        """The seed of each step's random numbers. With privacy: secret, and the noise's too."""
        if self.initial.privacy:
            return np.frombuffer(secrets.token_bytes(32 * len(steps)), np.int32).reshape(-1, 8)
        return np.array([(self.seed >> 1, step) for step in steps], np.int32)

    def controls(self, steps: range) -> dict[str, list[float]]:
        """A value for each step. The steps must not cross a boundary."""
        spec, backoff = self.spec_at(steps.start), self._assignment.backoff
        incidents = dict.fromkeys(spec.drill.spike_steps, SPIKE_FACTOR)
        incidents |= dict.fromkeys(spec.drill.nan_steps, math.nan)
        controls = {
            "drill": [
                incidents.get(step, 1.0) if self._assignment.drill else 1.0 for step in steps
            ],
        }
        if spec.privacy:
            controls["example_clip"] = [spec.privacy.clip] * len(steps)
        for network in spec.networks:
            optimizer, clipping = spec.settings(network)
            threshold = getattr(clipping, "threshold", None) or math.inf
            controls[f"{network}/clip_threshold"] = [threshold * backoff] * len(steps)
            controls[f"{network}/learning_rate"] = [
                optimizer.learning_rate
                * schedule_factor(optimizer.schedule, step, spec.steps)
                * backoff
                for step in steps
            ]
        return controls
