"""Replays the steps at which something went wrong, and has them diagnosed."""

import math
import traceback
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import psutil

from gradrail.resources import Diagnosis

from ..core.state import named_arrays
from ..data.batches import encode_batches
from ..diagnosis import wording
from ..diagnosis.causes import Case, Diagnostician, Incident
from ..diagnosis.probe import Step
from ..failures import summary
from .runner import StepRunner

# Uncompiled, an update holds about six float32 copies of the state at once.
_BYTES_FOR_A_VALUE = 24
_WEIGHED_STRAYS = 16


class Investigator:
    def __init__(self, runner: StepRunner) -> None:
        self._runner, self._spec = runner, runner.schedule.initial

    def investigate(self, incident: Incident) -> Diagnosis:
        """Pauses training while it replays the step, and then leaves the state as it found it."""
        step, runner = incident.step, self._runner
        found = Diagnosis(step=step, network=incident.network, cause="unknown", message="")
        if runner.schedule.is_drilled(step):
            found.message = wording.drill(step)
        elif self._spec.privacy:
            found.cause, found.message = "optimization", wording.private_step(step)
        elif not self._fits_this_host():
            found.message = f"Step {step} is not taken apart, as one host cannot hold the state."
        else:
            with runner.rewound_to(step - 1):
                return _attempted(partial(self.diagnose_next_step, incident), found)
        return found

    def diagnose_next_step(self, incident: Incident) -> Diagnosis:
        """The engine must hold the state from just before the incident's step."""
        return self._diagnostician.diagnose(self._case(incident))

    def weigh_strays(self, message: str) -> Diagnosis:
        """Shows what the far-out examples would do to step 1, if they were not capped."""
        task = self._runner.task
        found = Diagnosis(step=0, network=self._spec.networks[0], cause="data", message=message)
        if not self._fits_this_host():
            return found
        case = self._case(Incident(1, self._spec.networks[0], {}, "none"))
        strays = task.data.strays[: min(_WEIGHED_STRAYS, self._spec.batch_size)]
        case.indices[0, : len(strays)] = strays
        batches = encode_batches(task.data.uncapped(), case.indices, np.random.default_rng(0))
        case = case._replace(step=case.step._replace(batches=batches))
        found = _attempted(partial(self._diagnostician.weigh_strays, case, len(strays)), found)
        return found.model_copy(update={"message": message})

    def _fits_this_host(self) -> bool:
        """A diagnosis is not sharded, and must not get a sharded job killed for lack of memory."""
        if not (engine := self._runner.engine).is_sharded:
            return True
        values = sum(math.prod(array.shape) for _, array in named_arrays(engine.get_state()))
        return bool(_BYTES_FOR_A_VALUE * values < psutil.virtual_memory().available)

    @cached_property
    def _diagnostician(self) -> Diagnostician:
        runner = self._runner
        return Diagnostician(
            runner.task, self._spec, runner.replicas, runner.backend.compile, runner.backend.tap
        )

    def _case(self, incident: Incident) -> Case:
        runner, steps = self._runner, range(incident.step, incident.step + 1)
        batches, indices = runner.feed.by_example(incident.step)
        hyperparams = runner.schedule.hyperparams(steps, runner.task)
        step = Step(
            runner.engine.get_state(),
            batches,
            runner.engine.step_rng(runner.schedule.rng_keys(steps)[0], indices.shape[1]),
            {name: np.array(column[0], np.float32) for name, column in hyperparams.items()},
        )
        return Case(incident, step, indices)


def _attempted(diagnose: Callable[[], Diagnosis], blank: Diagnosis) -> Diagnosis:
    """A diagnosis may fail, as for lack of memory, but that must not end the job."""
    try:
        return diagnose()
    except Exception as error:
        traceback.print_exc()
        blank.message = f"Step {blank.step} could not be taken apart ({summary(error)})."
        return blank
