"""Prints text from users and servers as text: never as markup or terminal codes."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TextIO

from pydantic_core import to_json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gradrail import Alert, Diagnosis, Job
from gradrail.resources import DataPreview

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SEVERITY_STYLES = {"critical": "bold red", "warning": "yellow"}
_VERDICT_STYLES = {"good": "green", "doubtful": "yellow", "ruined": "bold red"}
# A queued job with one of these reason codes waits until someone acts.
STUCK = ("no_worker", "no_matching_worker", "workers_unwell")
STATE_STYLES = {"succeeded": "green", "failed": "red", "running": "cyan", "paused": "yellow"}


def _console(stream: TextIO) -> Console:
    """Returns a console that wraps lines only on a terminal, so piped output can be searched."""
    return Console(stderr=stream is sys.stderr, soft_wrap=not stream.isatty())


out, err = _console(sys.stdout), _console(sys.stderr)


def escape_controls(text: str) -> str:
    """Returns the text with control characters escaped, so that a terminal cannot act on them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str, style: str = "") -> None:
    out.print(Text(escape_controls(text), style))


def tell(text: str, style: str = "") -> None:
    """Prints to standard error, for messages that are not the command's result."""
    err.print(Text(escape_controls(text), style))


def say_json(value: Any) -> None:
    """Prints JSON on one line, and in ASCII so that every control character is escaped."""
    sys.stdout.write(to_json(value, inf_nan_mode="strings", ensure_ascii=True).decode() + "\n")
    sys.stdout.flush()


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for place, heading in enumerate(headings):
        table.add_column(Text(escape_controls(heading)), no_wrap=place == 0, overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_controls("" if cell is None else str(cell))) for cell in row))
    # Rows are not wrapped in a pipe, so that they can be searched for.
    Console(width=None if out.is_terminal else 10_000).print(table)


def say_alert(alert: Alert) -> None:
    style = _SEVERITY_STYLES.get(alert.severity, "")
    say(f"ALERT {alert.kind} ({alert.severity}), step {alert.step}: {alert.message}", style)


def say_diagnosis(found: Diagnosis) -> None:
    say(f"DIAGNOSIS ({found.cause}), step {found.step}: {found.message}", "cyan")


def say_preview(data: DataPreview) -> None:
    if typed := [[it.name, it.type, it.why] for it in data.columns if it.type]:
        say_table(["COLUMN", "TYPE", "WHY"], typed)
    for rule in data.rules:
        say(f"Rule found: {rule}")
    for warning in data.warnings:
        tell(warning, "yellow")
    if data.problems:
        tell(data.problems, "red")


def verdict_of(job: Job) -> str:
    """Names the step that was judged, unless that is the step in question."""
    verdict, step = job.verdict, job.result.step if job.result else job.step
    when = "" if verdict.step in (None, step) else f" at step {verdict.step}"
    return f"{verdict.status}{when}. {verdict.message}"


def say_verdict(job: Job) -> None:
    say(f"Verdict: {verdict_of(job)}", _VERDICT_STYLES.get(job.verdict.status, ""))


def say_job(job: Job, as_json: bool, note: str = "") -> None:
    if as_json:
        say_json(job)
    else:
        words = (f"Job {job.id}: {job.state} at step {job.step}.", note or job.reason)
        is_ruined = job.finished and job.verdict.status == "ruined"
        say(" ".join(filter(None, words)), "red" if is_ruined else STATE_STYLES.get(job.state, ""))


def local_time(moment: datetime | None) -> str | None:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else None
