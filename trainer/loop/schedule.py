"""Each step's hyperparameters: the spec as tuned by then, with its schedules, backoff and drill.

They are inputs of the compiled step, so changing one never compiles again.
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

from ..tasks.base import Task

SPIKE_FACTOR = 10_000.0
# For each hyperparameter, its value at each step of a block.
HyperparamTable = dict[str, list[float]]


def schedule_factor(schedule: Schedule, step: int, last_step: int) -> float:
    """The share of the full learning rate at `step`, counted from 1."""
    if step <= schedule.warmup_steps:
        return step / schedule.warmup_steps
    done = min((step - 1 - schedule.warmup_steps) / max(last_step - schedule.warmup_steps, 1), 1)
    left = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return 1 - (1 - schedule.final_fraction) * (1 - left[schedule.name])


class HyperparameterSchedule:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.initial = parse_spec(assignment.spec)
        # Entry N is the first step of tuning N, and the spec with tunings 1 to N applied.
        self._specs: list[tuple[int, Spec]] = [(0, self.initial)]
        self.seed = int(
            np.random.SeedSequence([self.initial.seed, assignment.data_salt]).generate_state(1)[0]
        )

    def tune(self, tunings: Iterable[Tuning], next_step: int) -> list[Applied]:
        """Applies the tunings that are new. One that has no step yet begins at `next_step`."""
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
        """Returns the next step that is saved or evaluated, is the last, or precedes a tuning."""
        spec = self.spec_at(step + 1)
        saved = (step // spec.checkpoints.every + 1) * spec.checkpoints.every
        before_tunings = [first - 1 for first, _ in self._specs if first - 1 > step]
        return min(spec.steps, saved, spec.next_evaluation(step), *before_tunings)

    def is_drilled(self, step: int) -> bool:
        return self.hyperparams(range(step, step + 1))["drill"] != [1.0]

    def rng_keys(self, steps: range) -> NDArray[np.int32]:
        """Returns each step's key. With privacy it is secret, and long enough for the noise too."""
        if self.initial.privacy:
            return np.frombuffer(secrets.token_bytes(32 * len(steps)), np.int32).reshape(-1, 8)
        return np.array([(self.seed >> 1, step) for step in steps], np.int32)

    @property
    def backoff(self) -> float:
        return self._assignment.backoff

    def hyperparams(self, steps: range, task: Task | None = None) -> HyperparamTable:
        """Returns the hyperparameters of steps that do not cross a boundary.

        `drill` multiplies one replica's loss, `sample_layers` asks for each layer's statistics, and
        `example_clip` is DP-SGD's bound on an example's gradient. Each network has a
        `clip_threshold` and a `learning_rate`. A task adds its own.
        """
        spec, backoff = self.spec_at(steps.start), self.backoff
        incidents = dict.fromkeys(spec.drill.spike_steps, SPIKE_FACTOR)
        incidents |= dict.fromkeys(spec.drill.nan_steps, math.nan)
        table = {
            "drill": [
                incidents.get(step, 1.0) if self._assignment.drill else 1.0 for step in steps
            ],
        }
        if every := spec.guard.layer_stats_every:
            table["sample_layers"] = [float(step == 1 or step % every == 0) for step in steps]
        if spec.privacy:
            table["example_clip"] = [spec.privacy.clip] * len(steps)
        for network in spec.networks:
            optimizer, clipping = spec.settings(network)
            threshold = getattr(clipping, "threshold", None) or math.inf
            table[f"{network}/clip_threshold"] = [threshold * backoff] * len(steps)
            table[f"{network}/learning_rate"] = [
                optimizer.learning_rate
                * schedule_factor(optimizer.schedule, step, spec.steps)
                * backoff
                for step in steps
            ]
        own = task.hyperparams(spec) if task else {}
        return table | {name: [value] * len(steps) for name, value in own.items()}
