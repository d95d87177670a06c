"""The training loop, the same for every task."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from gradrail._files import describe_file
from gradrail._protocol import (
    EPSILON,
    MAX_BLOCK_STEPS,
    STATE_FILE,
    Assignment,
    Block,
    Commands,
    Ended,
    Message,
    Raised,
    Saved,
    Site,
)
from gradrail._spec import Spec
from gradrail._spec.base import MAX_STEPS

from .checkpoints import Record, inherit_state, read_state, write_state
from .data.batches import Epochs, Poisson, make_batches
from .data.sources import load_for_job
from .devices import LOST_HOST, make_strategy
from .gang import Channel, ChiefEngine, follow
from .guard import Guard
from .metrics import Observed, Summariser
from .plan import Plan
from .results.timeline import Timeline
from .step.engine import Engine, Feed
from .tasks import make_task

if TYPE_CHECKING:
    from .budget import Budget

# Long enough that a call's overhead is small, short enough that alerts and commands are prompt.
BLOCK_SECONDS = 0.2
_MAX_BLOCK_BYTES = 64 * 2**20


def train(
    assignment: Assignment,
    folder: Path,
    commands: Callable[[], Commands] = Commands,
    block_seconds: float = BLOCK_SECONDS,
    site: Site | None = None,
) -> Iterator[Message]:
    """Trains one attempt forward, yielding what happens. The last message is an `Ended`.

    The state to start from, if any, is read from `folder/state.npz`, and uploads from the files in
    it that `assignment.datasets` names. Each checkpoint is written to `folder/STEP/`. Data or
    networks that cannot be used raise `InputError`.
    """
    site = site or Site()
    channel = Channel(assignment.gang) if assignment.gang else None
    try:
        if assignment.rank:
            yield follow(assignment, site)
            return
        for message in _lead(assignment, folder, commands, block_seconds, site, channel):
            if channel and isinstance(message, Ended):
                channel.send("dismiss")
            yield message
    except LOST_HOST as error:
        if not (channel or site.pod):
            raise
        print(error.message)
        yield Ended(outcome="crashed", message="The connection to another host was lost.")


def _lead(
    assignment: Assignment,
    folder: Path,
    commands: Callable[[], Commands],
    block_seconds: float,
    site: Site,
    channel: Channel | None,
) -> Iterator[Message]:
    plan = Plan(assignment)
    yield from plan.tune(assignment.tunings, (assignment.start.step if assignment.start else 0) + 1)
    run = _Run(assignment, plan, folder, site, channel)
    if run.saved_step is None:
        yield run.save(healthy=True)
    length = 1
    while True:
        wanted = commands()
        yield from plan.tune(wanted.tunings, run.step + 1)
        if run.step >= min(last := plan.spec_at(run.step + 1).steps, run.last_allowed):
            yield run.finish("finished" if run.step >= last else "spent")
            return
        if run.step % plan.initial.checkpoints.every == 0 or wanted.stop:
            saved = run.save(run.is_healthy()) if run.saved_step != run.step else None
            if wanted.stop:
                yield Ended(outcome="stopped", checkpoint=saved)
                return
            if saved:
                yield saved

        steps = range(
            run.step + 1, min(run.step + length, plan.next_boundary(run.step), run.last_allowed) + 1
        )
        observed = run.advance(steps)
        alerts = []
        for count, seen in enumerate(observed, start=1):
            alerts += run.guard.judge(seen)
            if run.guard.divergence:
                del observed[count:]  # so that the length of the block changes nothing
        yield from _blocks(observed)
        yield from (Raised(alert=alert) for alert in alerts)
        if run.guard.divergence:
            yield Ended(outcome="diverged", message=run.guard.divergence)
            return
        fitting = int(block_seconds * 1000 / observed[0].values["step_ms"])
        length = max(min(fitting, MAX_BLOCK_STEPS, run.most_steps_in_memory), 1)


class _Run:
    """The parts of an attempt, and the step that they have reached."""

    def __init__(
        self, assignment: Assignment, plan: Plan, folder: Path, site: Site, channel: Channel | None
    ) -> None:
        self._plan, self._folder, spec = plan, folder, plan.initial
        strategy = make_strategy(
            assignment.accelerator, assignment.replicas, assignment.gang, site.pod
        )
        filenames = {file: dataset.filename for file, dataset in assignment.datasets.items()}
        data = load_for_job(spec, site, folder, filenames)
        self._task, self._budget = make_task(spec, data, site), _budget(assignment, spec)
        self.last_allowed = self._budget.last_step if self._budget else MAX_STEPS
        ledger = assignment.ledger
        order = Poisson(ledger.own) if ledger else Epochs(spec.batch_size, plan.seed)
        parts = self._task, spec, strategy, order.rows
        self._engine = ChiefEngine(*parts, channel) if channel else Engine(*parts)
        self._batches = make_batches(data, order, self._task.batches_per_step)
        self.most_steps_in_memory = _MAX_BLOCK_BYTES // self._batches.bytes_per_step
        self._facts = Record(
            optimizers={name: spec.settings(name).optimizer.name for name in spec.networks},
            data_meaning=data.encoding.meaning(),
            data_version=data.version,
            xla=self._engine.uses_xla,
        )

        record, state = Record(), self._engine.read()
        self.saved_step: int | None = None
        self._timeline, self._scores = Timeline({}), dict[int, float]()
        if assignment.start and assignment.start.inherited:
            state = inherit_state(folder / STATE_FILE, state, self._facts)
        elif assignment.start:
            state, record, frames = read_state(folder / STATE_FILE, state, self._facts)
            self.saved_step, self._timeline = record.step, Timeline(frames)
            if record.xla != self._facts.xla:
                print("Only one of this attempt and the last has XLA, so random numbers differ.")
        self._engine.write(state)
        self.step = record.step
        self.guard = Guard(
            spec.networks, spec.guard.patience, record.guard, cross_entropy=spec.cross_entropy
        )
        self._summariser = Summariser(record.recently_clipped)
        unmoved = self._try_step(learning=False)  # this also compiles, so that step times are true
        if self.saved_step is None:
            self.guard.calibrate(unmoved)

    def advance(self, steps: range) -> list[Observed]:
        began = time.perf_counter()
        controls = self._controls(steps)
        measures = self._engine.run(self._feed(steps, controls))
        observed = self._summariser.observe(steps, measures, controls)
        step_ms = (time.perf_counter() - began) * 1000 / len(steps)
        for seen in observed:
            seen.values["step_ms"] = step_ms
            if self._budget:
                seen.values[EPSILON] = self._budget.epsilon_at(seen.step)
        self.step = steps[-1]
        spec = self._plan.spec_at(self.step)
        if self.step % spec.eval.every == 0 or self.step in (spec.steps, self.last_allowed):
            evaluation = self._task.evaluate(self._engine.exported_weights())
            observed[-1].values.update(evaluation.metrics)
            if evaluation.picture:
                self._timeline.add(self.step, evaluation.picture)
            self._scores = {self.step: evaluation.score} if math.isfinite(evaluation.score) else {}
        return observed

    def is_healthy(self) -> bool:
        return self.guard.state.streak == 0 and self._latent_trouble() is None

    def finish(self, outcome: Literal["finished", "spent"]) -> Ended:
        if trouble := self._latent_trouble():
            message = f"The last step left weights that cannot be trained: {trouble}."
            return Ended(outcome="diverged", message=message)
        return Ended(outcome=outcome, checkpoint=self.save(healthy=True))

    def save(self, healthy: bool) -> Saved:
        folder = self._folder / str(self.step)
        folder.mkdir(parents=True, exist_ok=True)
        record = self._facts.model_copy()
        record.step, record.guard = self.step, self.guard.state
        record.recently_clipped = self._summariser.state()
        write_state(folder / STATE_FILE, self._engine.read(), record, self._timeline.frames)
        self._task.export(self._engine.exported_weights(), folder)
        if self._timeline.frames:
            self._timeline.draw().save(folder / "progress.png")
        self.saved_step = self.step
        files = {path.name: describe_file(path) for path in sorted(folder.iterdir())}
        return Saved(
            step=self.step, healthy=healthy, files=files, score=self._scores.get(self.step)
        )

    def _latent_trouble(self) -> str | None:
        """Tries one more step and undoes it.

        A step's last update can wreck the weights and leave them finite. Nothing in that step's
        own metrics shows it, so without this its checkpoint would pass for healthy.
        """
        return self.guard.trouble(self._try_step(learning=True))

    def _try_step(self, *, learning: bool) -> Observed:
        """On the next step's data, but with the settings that led here and no drill."""
        here = max(self.step, 1)
        controls = self._controls(range(here, here + 1)) | {"drill": [1.0]}
        if not learning:
            controls |= {f"{network}/learning_rate": [0.0] for network in self._task.networks}
        steps = range(self.step + 1, self.step + 2)
        feed = self._feed(steps, controls)
        if self._budget:  # a trial is not accounted for, so it may see no example
            feed = feed._replace(batches={k: np.zeros_like(v) for k, v in feed.batches.items()})
        measures = self._engine.rehearse(feed)
        return Summariser().observe(steps, measures, controls)[0]

    def _controls(self, steps: range) -> dict[str, list[float]]:
        own = self._task.controls(self._plan.spec_at(steps.start))
        return self._plan.controls(steps) | {name: [v] * len(steps) for name, v in own.items()}

    def _feed(self, steps: range, controls: dict[str, list[float]]) -> Feed:
        columns = {name: np.array(column, np.float32) for name, column in controls.items()}
        return Feed(self._batches.for_steps(steps), self._plan.keys(steps), columns)


def _budget(assignment: Assignment, spec: Spec) -> "Budget | None":
    if not spec.privacy:
        return None
    from .budget import Budget  # dp-accounting takes a second to import

    assert assignment.ledger, "a private job needs its ledger"
    return Budget(assignment.ledger, assignment.start.step if assignment.start else 0, spec.steps)


def _blocks(observed: list[Observed]) -> Iterator[Block]:
    """An evaluated step has more metrics than the rest, so it is a block of its own."""
    for names, group in groupby(observed, key=lambda seen: list(seen.values)):
        rows = list(group)
        columns = {name: [seen.values[name] for seen in rows] for name in names}
        yield Block(first_step=rows[0].step, columns=columns)
