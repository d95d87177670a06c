"""The training loop, the same for every task and engine.

It has two stages, so that the devices need not wait for the host. `_run_steps` trains blocks of
steps on a thread. `_lead` follows it, to check, evaluate and save what it has trained.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

from gradrail._protocol import (
    Applied,
    Assignment,
    Commands,
    Diagnosed,
    Ended,
    Message,
    Pinned,
    WorkerConfig,
)
from gradrail._spec.job import hang_seconds

from .explain import explain
from .gang import follow
from .monitor import Monitor
from .prefetch import Overdue, prefetch
from .runner import Snapshot, StepRunner, TrainedBlock
from .schedule import HyperparameterSchedule

# Long enough that a call's overhead is small, short enough that alerts and commands are prompt.
BLOCK_SECONDS = 0.2


def train(
    assignment: Assignment,
    folder: Path,
    commands: Callable[[], Commands] = Commands,
    block_seconds: float = BLOCK_SECONDS,
    worker_config: WorkerConfig | None = None,
) -> Iterator[Message]:
    """Trains one attempt of a job, and yields what happens. The last message is an `Ended`.

    An attempt only runs forward. To roll back, the server ends it and starts another.

    `folder` holds the state to start from and the uploads, under the names in `assignment`. Each
    checkpoint is written to `folder/STEP/`. Data or networks that cannot be used raise
    `InputError`, and `failures.py` sorts the other exceptions.
    """
    worker_config = worker_config or WorkerConfig()
    if assignment.rank:  # one of a gang's other hosts, which only computes what the chief sends
        yield follow(assignment, folder, worker_config)
        return
    if assignment.replay:
        yield Diagnosed(diagnosis=explain(assignment, folder, worker_config))
        yield Ended(outcome="finished")
        return
    schedule = HyperparameterSchedule(assignment)
    first_step = (assignment.start.step if assignment.start else 0) + 1
    yield from schedule.tune(assignment.tunings, first_step)
    runner = StepRunner(assignment, schedule, folder, worker_config)
    if (files := runner.task.data.pretrained) and files.commit:
        yield Pinned(revision=files.commit)
    if schedule.initial.only_evaluates:
        yield from Monitor(runner, folder).evaluate_once(runner.state())
        return
    try:
        ended = yield from _lead(runner, Monitor(runner, folder), commands, block_seconds)
    except Overdue as error:
        message = f"The trainer hung: its steps have stood still for {error.seconds:.0f} seconds."
        ended = Ended(outcome="hung", message=message)
    else:
        runner.dismiss_gang()
    yield ended


def _lead(
    runner: StepRunner, monitor: Monitor, commands: Callable[[], Commands], block_seconds: float
) -> Generator[Message, None, Ended]:
    # A step that learns nothing compiles the program, and shows the guard what is normal.
    began = time.monotonic()
    untrained = runner.try_step(learning=False)
    compile_seconds = time.monotonic() - began
    if not runner.is_resumed:
        monitor.guard.calibrate(untrained)
        yield from monitor.triage.report_data(monitor.findings)
        yield monitor.save(0, runner.state(), healthy=True)
    monitor.triage.exclude_strays(runner.step + 1)
    if monitor.triage.ending:
        return monitor.triage.ending

    # No later step compiles, so one that takes this long has hung.
    timeout = max(hang_seconds(runner.schedule.initial.guard.stall_seconds), 10 * compile_seconds)
    steps = _run_steps(runner, commands, block_seconds)
    with closing(prefetch(steps, runner.max_ahead, timeout)) as results:
        for result in results:
            match result:
                case Applied():  # a tuning has taken effect
                    yield result
                    yield from monitor.triage.check_tuning(result)
                case TrainedBlock():
                    yield from monitor.check_block(result)
                    if monitor.triage.ending:
                        return monitor.triage.ending
                case Snapshot(ending=None):
                    yield from monitor.save_if_wanted(result)
                    if monitor.has_stopped_improving:
                        return Ended(outcome="stopped_early")
                case Snapshot():
                    return monitor.finish(result)
    raise AssertionError("the last snapshot has an ending")


def _run_steps(
    runner: StepRunner, commands: Callable[[], Commands], block_seconds: float
) -> Iterator[Applied | TrainedBlock | Snapshot]:
    """Does not wait for the guard. Whatever it trains past a divergence is thrown away."""
    runner.backend.keep_thread_on_host()
    schedule, first_step, block_length = runner.schedule, runner.step, 1
    while True:
        wanted = commands()
        yield from schedule.tune(wanted.tunings, runner.step + 1)
        last_step = schedule.spec_at(runner.step + 1).steps
        if runner.step >= min(last_step, runner.last_allowed_step):
            yield runner.snapshot("finished" if runner.step >= last_step else "spent")
            return
        if wanted.stop:
            yield runner.snapshot("stopped")
            return
        is_due = runner.step % schedule.initial.checkpoints.every == 0
        if (is_due or schedule.initial.is_evaluated(runner.step)) and runner.step > first_step:
            yield runner.snapshot(is_due=is_due)
        block = runner.train_block(block_length)
        yield block
        block_length = max(int(block_seconds * 1000 / block.step_ms), 1)
