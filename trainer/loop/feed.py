"""Gives any step's inputs from its number: its batches, its random key and its hyperparameters."""

import numpy as np

from gradrail._protocol import Ledger

from ..data.batches import Batches, Epochs, Poisson, make_batches
from ..data.dataset import MIN_EXAMPLES
from ..data.encoding import Array, Batch
from ..engines.interface import StepInputs
from ..errors import InputError
from ..tasks.base import Task
from .schedule import HyperparameterSchedule, HyperparamTable


class InputFeed:
    def __init__(
        self,
        task: Task,
        schedule: HyperparameterSchedule,
        ledger: Ledger | None,
        rows: int | None = None,
    ) -> None:
        """`rows` takes the place of the job's batch size."""
        self._task, self.schedule, self._is_private = task, schedule, bool(ledger)
        self._order = (
            Poisson(ledger.own, rows or ledger.own.max_batch_size)
            if ledger
            else Epochs(rows or schedule.initial.batch_size, schedule.seed)
        )
        self.batch_rows = self._order.rows
        self._made: dict[tuple[int, ...], Batches] = {}

    def inputs(self, steps: range, hyperparams: HyperparamTable) -> StepInputs:
        """The steps may not cross one of the schedule's boundaries."""
        return self._with_batches(self._batches(steps.start), steps, hyperparams)

    def trial_inputs(self, step: int, hyperparams: HyperparamTable) -> StepInputs:
        """Returns inputs that test the weights alone, with no example that is known to be far out.

        A trial is not charged to the privacy budget, so in a private job it sees no example at all.
        """
        batches = self._batches(step, also_without=self._task.data.strays)
        inputs = self._with_batches(batches, range(step, step + 1), hyperparams)
        if not self._is_private:
            return inputs
        return inputs._replace(batches={n: np.zeros_like(x) for n, x in inputs.batches.items()})

    def by_example(self, step: int) -> tuple[Batch, Array]:
        """Returns a step's batches with one example in each row, and those examples' indices."""
        return self._batches(step).by_example(step)

    def bytes_per_step(self, step: int) -> int:
        return self._batches(step).bytes_per_step

    def _batches(self, step: int, also_without: list[int] | None = None) -> Batches:
        excluded = (*self.schedule.spec_at(step).data.exclude, *(also_without or ()))
        if excluded not in self._made:
            data = self._task.data.excluding(excluded)
            if len(data.training) < min(MIN_EXAMPLES // 2, len(self._task.data.training)):
                raise InputError(
                    f"data.exclude: it leaves {len(data.training)} examples to train on."
                )
            newest = dict([*self._made.items()][-1:])
            made = make_batches(data, self._order, self._task.batches_per_step)
            self._made = newest | {excluded: made}
        return self._made[excluded]

    def _with_batches(self, batches: Batches, steps: range, table: HyperparamTable) -> StepInputs:
        columns = {name: np.array(column, np.float32) for name, column in table.items()}
        return StepInputs(batches.for_steps(steps), self.schedule.rng_keys(steps), columns)
