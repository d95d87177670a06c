"""Shows a job as it runs: a live bar on a terminal, plain lines anywhere else."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress

from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from gradrail import Alert, Client, Diagnosis, Event, GradrailError, Job
from gradrail._protocol import EPSILON
from gradrail._spec.documents import leaves
from gradrail.events import Metrics, Rewind, StateChange, Tuned
from gradrail.resources import Step

from .terminal import (
    escape_controls,
    out,
    say,
    say_alert,
    say_diagnosis,
    say_job,
    say_json,
    say_verdict,
)

# Reason codes that need no line of their own: there is no reason, or an alert has given it.
_ALERTED = (
    None,
    "rolled_back",
    "excluded",
    "worker_lost",
    "worker_unwell",
    "data_unavailable",
    "checkpoint_damaged",
)
_PLAIN_LINES = 20
_PLAIN_SECONDS = 30.0


def follow(client: Client, job: Job, as_json: bool = False) -> Job:
    """Shows the job's events until it has finished, and returns it."""
    if as_json:
        for event in client.watch(job):
            say_json(event._asdict())
        return client.show(job)
    view = _View(job)
    live = Live(get_renderable=view.render, console=out, transient=True)
    with live if out.is_terminal else nullcontext():
        for news in _events_or_timeouts(client, job):
            if news:
                view.show_event(news)
            elif view.state == "queued":  # no event says when its reason for waiting changes
                with suppress(GradrailError):
                    view.show_wait_reason(client.show(job))
    job = client.show(job)
    if out.is_terminal and job.latest:
        say(summary(job.latest))
    for target in job.targets:
        value = "not measured" if target.value is None else f"{target.value:.4g}"
        say(f"Target {target.metric}: {'met' if target.met else 'missed'} ({value}).")
    say_verdict(job)
    say_job(job, as_json=False)
    return job


def exit_code(job: Job, *, strict: bool) -> int:
    is_flawed = job.verdict.status in ("doubtful", "ruined") or not all(t.met for t in job.targets)
    return int(job.state != "succeeded" or (strict and is_flawed))


def summary(step: Step) -> str:
    """Returns one line with the losses, the clip rates and the step time."""
    losses = [name for name in step if name.endswith("/loss") and not name.startswith("eval/")]
    losses += [name for name in ("wasserstein", "accuracy", EPSILON) if name in step]
    rates = [name for name in step if name.endswith("/clip_rate")]
    parts = [f"{name} {step[name]:.4g}" for name in losses]
    if rates and EPSILON not in step:  # a private job's clip rate is unknown, and 0% would mislead
        parts.append("clip rate " + " ".join(f"{n.partition('/')[0]} {step[n]:.0%}" for n in rates))
    each = step.get("step_ms", 0)
    pace = f"{each:.3g} ms/step" if each < 999 else f"{each / 1000:.1f} s/step"
    return "  ".join([*parts, pace])


class _View:
    def __init__(self, job: Job) -> None:
        self.state, self._steps, self._numbers, self._waiting = "queued", job.spec["steps"], "", ""
        self._printed_part, self._printed_at = -1, time.monotonic()
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        self._bar = Progress(TextColumn("{task.description}"), *columns, console=out)
        self._task = self._bar.add_task("queued", total=self._steps)

    def render(self) -> Group:
        return Group(self._bar, Text(escape_controls(self._numbers)))

    def show_wait_reason(self, job: Job) -> None:
        if job.state == "queued" and job.reason and job.reason != self._waiting:
            self._waiting = job.reason
            say(f"Waiting: {job.reason}")

    def show_event(self, event: Event) -> None:
        match event.data:
            case Metrics(items=[*_, last]):
                self._advance(last)
            case Alert() as alert:
                say_alert(alert)
            case Diagnosis() as diagnosis if diagnosis.step:  # step 0's repeats its alert
                say_diagnosis(diagnosis)
            case Rewind(to_step=step, reason=reason):
                self._bar.update(self._task, completed=step)
                self._numbers = ""
                say(f"Back to step {step}. {reason}")
            case Tuned(step=step, patch=patch):
                self._steps = patch.get("steps", self._steps)
                self._bar.update(self._task, total=self._steps)
                say(f"Tuned from step {step}: {', '.join(f'{k}={v}' for k, v in leaves(patch))}")
            case StateChange() as change:
                self.state = change.state
                label = "preparing" if change.state == "running" else change.state
                self._bar.update(self._task, description=label)
                if change.state == "running":  # time spent waiting must not affect the estimate
                    self._bar.reset(self._task, completed=change.step)
                    say(f"Attempt {change.attempt} starts from step {change.step}.")
                elif change.state in ("queued", "paused") and change.reason_code not in _ALERTED:
                    say(change.reason or "")

    def _advance(self, last: Step) -> None:
        step, self._numbers = int(last["step"]), summary(last)
        self._bar.update(self._task, completed=step, description="training")
        part, now = step * _PLAIN_LINES // self._steps, time.monotonic()
        due = part != self._printed_part or now - self._printed_at > _PLAIN_SECONDS
        if due and not out.is_terminal:
            self._printed_part, self._printed_at = part, now
            say(f"step {step}/{self._steps}  {self._numbers}")
        names = [n for n in last if n.startswith("eval/") and n.count("/") == 1]
        if scores := [f"{name.removeprefix('eval/')} {last[name]:.3g}" for name in names]:
            say(f"step {step}/{self._steps}  eval: {'  '.join(scores)}")


def _events_or_timeouts(client: Client, job: Job) -> Iterator[Event | None]:
    """Yields the job's events, and None for each second in which there was none."""
    arrived: queue.Queue[Event | Exception] = queue.Queue(maxsize=100)

    def listen() -> None:
        try:
            for event in client.watch(job):
                arrived.put(event)
            arrived.put(StopIteration())
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            news = arrived.get(timeout=1)
        except queue.Empty:
            yield None
            continue
        if isinstance(news, StopIteration):
            return
        if isinstance(news, Exception):
            raise news
        yield news
