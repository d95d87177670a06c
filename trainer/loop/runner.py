"""Sets an attempt up, and feeds its engine. `monitor.py` looks at what comes of it."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from gradrail._protocol import MAX_BLOCK_STEPS, Assignment, Start, WorkerConfig
from gradrail._spec import Spec
from gradrail._spec.base import MAX_STEPS
from gradrail._spec.language_model import Pretrained

from ..checkpoints import restore
from ..checkpoints.manifest import describe
from ..checkpoints.metadata import CheckpointMetadata
from ..core.state import State, map_named_arrays, named_arrays
from ..data.sources import Precedent, load_for_job
from ..engines import load_backend
from ..engines.interface import Engine, UpdateMetrics
from ..tasks import make_task
from ..user_code.loading import load_module
from . import variants
from .anchors import Anchors
from .feed import InputFeed
from .gang import ChiefEngine
from .metrics import MetricAggregator, StepMetrics
from .schedule import HyperparameterSchedule, HyperparamTable

if TYPE_CHECKING:
    from .budget import PrivacyBudget

_MAX_BLOCK_BYTES = 64 * 2**20
# Blocks and snapshots that may wait for the monitor, if a copy of the state is small enough.
_MAX_AHEAD, _MAX_COPIED_VALUES = 4, 2**25
# Timing an engine's variants takes a copy of the state for each.
_MAX_TIMED_WEIGHTS = 2**23
_MAX_TRIALS, _ODD_NORM = 3, 50
# `spent` is for a privacy budget that has run out.
Ending = Literal["finished", "spent", "stopped"]


class TrainedBlock(NamedTuple):
    steps: range
    metrics: UpdateMetrics
    hyperparams: HyperparamTable
    step_ms: float
    state_to_evaluate: State | None
    is_last: bool


class Snapshot(NamedTuple):
    """The state for a checkpoint, which is saved if it is due or its evaluation is the best."""

    step: int
    state: State
    trial: StepMetrics
    """The metrics of one more step, which was undone.

    A step's last update can wreck the weights and leave them finite. Nothing in that step's own
    metrics shows it, so without a trial its checkpoint would pass for healthy.
    """
    ending: Ending | None
    is_due: bool


class StepRunner:
    def __init__(
        self,
        assignment: Assignment,
        schedule: HyperparameterSchedule,
        folder: Path,
        worker_config: WorkerConfig,
    ) -> None:
        spec, start, self.replicas = schedule.initial, assignment.start, assignment.replicas
        self.is_resumed = bool(start and not start.inherited)
        worker_config = worker_config.model_copy(update={"is_resuming": self.is_resumed})
        accelerator, gang = assignment.accelerator, assignment.gang
        self.backend = load_backend()(accelerator, assignment.replicas, gang, worker_config.pod)

        filenames = assignment.filenames
        module = load_module(spec, worker_config, folder, filenames)
        then = restore.read_metadata(folder / start.filename) if start else CheckpointMetadata()
        precedent = Precedent(then.table, then.reads_as_released, assignment.ledger)
        data = load_for_job(spec, worker_config, folder, filenames, module, precedent)
        self.backend.configure(spec, data.shape)
        self.task = make_task(spec, data, module, self.backend.compile)
        self.budget = _privacy_budget(assignment, spec)
        self.last_allowed_step = self.budget.last_step if self.budget else MAX_STEPS
        self.feed = InputFeed(self.task, schedule, assignment.ledger)
        self.engine: Engine
        if gang:
            self.engine, variant = (
                ChiefEngine(self.backend, self.task, spec, self.feed.batch_rows),
                None,
            )
        else:
            self.engine, variant = self._make_engine(then.variant, worker_config.cache)
        self.anchors = Anchors(self.engine, folder / "anchors")
        self._is_replayable = not (spec.privacy or assignment.replay)
        # The monitor's thread takes the engine over for a replay.
        self._engine_lock = threading.RLock()
        self._usual_norm = 0.0
        for network in self.task.networks.values():
            network.free_initial_params()
        frozen = self.engine.frozen_weights("model") if isinstance(spec.model, Pretrained) else {}
        if frozen:
            self.task.networks["model"].share_frozen(frozen)

        # What the attempt begins with. The monitor carries both on.
        self.metadata, self.frames = self._describe(spec), dict[int, bytes]()
        self.metadata.reads_as_released, self.metadata.variant = then.reads_as_released, variant
        if start:
            self._restore(start, folder)
        self.step = self.metadata.step

        # To run ahead of the monitor, it must copy the state to the host. On a GPU it never does,
        # because evaluation needs the memory that steps use. A TPU's is copied unless sharded.
        values = sum(math.prod(array.shape) for _, array in named_arrays(self.engine.get_state()))
        values += sum(math.prod(weight.shape) for weight in frozen.values())
        is_small = accelerator == "cpu" and values <= _MAX_COPIED_VALUES
        is_evaluated_apart = accelerator == "tpu" and not frozen
        is_copied = (is_small or is_evaluated_apart) and not self.engine.is_sharded
        self.max_ahead = _MAX_AHEAD if is_copied else 0

    @property
    def schedule(self) -> HyperparameterSchedule:
        return self.feed.schedule

    def train_block(self, most_steps: int) -> TrainedBlock:
        """Trains up to that many steps, and stops at a checkpoint, an evaluation or a tuning."""
        with self._engine_lock:
            if self._is_replayable:
                self.anchors.save_if_due(self.step)
            began = time.perf_counter()
            steps, metrics, hyperparams = self._run_after(self.step, most_steps)
            step_ms = (time.perf_counter() - began) * 1000 / len(steps)
            self._usual_norm = max(float(own["grad_norm"].min()) for own in metrics.values())

            self.step, spec = steps[-1], self.schedule.spec_at(steps[-1])
            is_last = self.step in (spec.steps, self.last_allowed_step)
            state = self.state() if is_last or spec.is_evaluated(self.step) else None
            return TrainedBlock(steps, metrics, hyperparams, step_ms, state, is_last)

    def _run_after(self, step: int, most: int) -> tuple[range, UpdateMetrics, HyperparamTable]:
        fitting = max(_MAX_BLOCK_BYTES // self.feed.bytes_per_step(step + 1), 1)
        end = step + min(most, fitting, MAX_BLOCK_STEPS)
        steps = range(
            step + 1, min(end, self.schedule.next_boundary(step), self.last_allowed_step) + 1
        )
        hyperparams = self.schedule.hyperparams(steps, self.task)
        return steps, self.engine.run(self.feed.inputs(steps, hyperparams)), hyperparams

    @contextmanager
    def rewound_to(self, step: int) -> Iterator[None]:
        """Within this block, training stands still and the engine holds the state of that step."""
        with self._engine_lock:
            self.anchors.save("present")
            reached = self.anchors.load_before(step + 1)
            while reached < step:
                reached = self._run_after(reached, step - reached)[0][-1]
            yield
            self.anchors.load("present")

    def try_step(self, *, learning: bool) -> StepMetrics:
        """Runs one step on the next batch, returns its metrics and restores the state.

        It uses the last step's hyperparameters, so that a later tuning or drill is not blamed on
        the present weights. Without `learning`, the learning rates are 0. A bad example must not
        be blamed on the weights either, so a trial that looks odd is repeated on other batches.
        """
        last = max(self.step, 1)
        hyperparams = self.schedule.hyperparams(range(last, last + 1), self.task) | {"drill": [1.0]}
        if not learning:
            hyperparams |= {f"{network}/learning_rate": [0.0] for network in self.task.networks}
        trials = []
        for step in range(self.step + 1, self.step + 1 + _MAX_TRIALS):
            with self._engine_lock:
                found = self.engine.dry_run(self.feed.trial_inputs(step, hyperparams))
            [trial] = MetricAggregator().aggregate(range(step, step + 1), found, hyperparams)
            norms = [trial.values[f"{network}/grad_norm"] for network in found]
            trials.append((math.inf if trial.fault else max(norms), step, trial))
            if trials[-1][0] < _ODD_NORM * max(1, self._usual_norm):
                break
        return min(trials)[2]

    def snapshot(self, ending: Ending | None = None, *, is_due: bool = True) -> Snapshot:
        with self._engine_lock:
            trial = self.try_step(learning=True)
            return Snapshot(self.step, self.state(), trial, ending, is_due)

    def state(self) -> State:
        """Returns a state that stays as it is until the monitor is done with it."""
        view = self.engine.get_state()
        return (
            map_named_arrays(lambda _, array: np.asarray(array), view) if self.max_ahead else view
        )

    def dismiss_gang(self) -> None:
        if isinstance(self.engine, ChiefEngine):
            self.engine.dismiss()

    def _make_engine(self, earlier: str | None, cache: Path | None) -> tuple[Engine, str | None]:
        """Returns it with its variant. `earlier` is that of the checkpoint to start from."""
        spec, networks = self.schedule.initial, self.task.networks.values()
        make = partial(self.backend.make_engine, self.task, spec, self.feed.batch_rows)
        offered = self.backend.variants(self.task, spec)
        if earlier in offered:
            return make(earlier), earlier
        weights = (model.initial.params | model.initial.frozen for model in networks)
        shapes = [weight.shape for own in weights for weight in own.values()]
        is_large = sum(map(math.prod, shapes)) > _MAX_TIMED_WEIGHTS
        is_not_timed = self.is_resumed or spec.deterministic or spec.only_evaluates or is_large
        if not offered or is_not_timed:
            return make(), None
        inputs = self.feed.trial_inputs(1, self.schedule.hyperparams(range(1, 2), self.task))
        likeness = offered, shapes, [it.shape for it in inputs.batches.values()], spec.precision
        return variants.fastest(
            make, offered, inputs, spec.steps, variants.file_for(cache, likeness)
        )

    def _describe(self, spec: Spec) -> CheckpointMetadata:
        is_custom, networks = bool(spec.custom), self.task.networks
        encoding = self.task.data.encoding
        is_synthetic_table = spec.makes_rows and encoding.kind == "table"
        return CheckpointMetadata(
            networks={
                name: describe(model, is_custom=is_custom) for name, model in networks.items()
            },
            optimizers={name: spec.settings(name).optimizer.name for name in networks},
            data_meaning=encoding.meaning(),
            table=encoding.model_dump_json() if is_synthetic_table else None,
            data_version=self.task.data.version,
            xla=self.engine.uses_xla,
        )

    def _restore(self, start: Start, folder: Path) -> None:
        given = folder / start.filename, self.engine.get_state(), self.metadata
        if start.inherited:
            self.engine.set_state(restore.fork(*given))
            return
        state, stored = restore.resume(*given)
        self.engine.set_state(state)
        if stored.metadata.xla != self.metadata.xla:
            print("Only one of this attempt and the last has XLA, so random numbers differ.")
        carried = stored.metadata.model_dump(include={"step", "guard", "judge", "recently_clipped"})
        self.metadata, self.frames = self.metadata.model_copy(update=carried), stored.frames


def _privacy_budget(assignment: Assignment, spec: Spec) -> "PrivacyBudget | None":
    if not spec.privacy:
        return None
    from .budget import PrivacyBudget  # dp-accounting takes a second to import

    assert assignment.ledger, "a private job needs its ledger"
    start = assignment.start.step if assignment.start else 0
    return PrivacyBudget(assignment.ledger, start, spec.steps)
