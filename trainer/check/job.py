"""The job under check: its data, its task and its inputs, with no loop around them."""

from gradrail._checks import CheckOrder
from gradrail._protocol import Assignment, Ledger

from ..data.sources import Precedent, load_for_job
from ..engines import load_backend
from ..engines.interface import Backend, StepInputs
from ..loop.feed import InputFeed
from ..loop.schedule import HyperparameterSchedule
from ..tasks import make_task
from ..user_code.loading import load_module


class JobUnderCheck:
    def __init__(self, order: CheckOrder, backend: Backend | None = None) -> None:
        self._schedule = HyperparameterSchedule(Assignment(spec=order.spec, drill=False))
        self.spec = spec = self._schedule.initial
        given = spec, order.worker_config, order.folder, order.filenames
        module = load_module(*given)
        self.ledger: Ledger | None = None
        if spec.privacy:
            from gradrail._accounting import open_ledger  # SciPy takes a second to import

            self.ledger = open_ledger(spec)[1]
        data = load_for_job(*given, module, Precedent(ledger=self.ledger))
        if backend:
            backend.configure(spec, data.shape)
        self.task = make_task(spec, data, module, load_backend().compile)
        self.batch_rows = InputFeed(self.task, self._schedule, self.ledger).batch_rows

    def inputs(self, count: int, rows: int | None = None) -> StepInputs:
        """Returns the inputs of the first `count` steps. `rows` overrides the batch size."""
        steps, feed = range(1, count + 1), InputFeed(self.task, self._schedule, self.ledger, rows)
        return feed.inputs(steps, self._schedule.hyperparams(steps, self.task))
