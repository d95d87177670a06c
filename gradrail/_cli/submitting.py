"""Commands that start jobs."""

import sys
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from cyclopts import Parameter
from ruamel.yaml import YAML

from gradrail import Client, Group, Job
from gradrail._spec import forecast, parse_spec
from gradrail._spec.documents import parse_assignments
from gradrail._spec.sweeps import parse_sweeps

from .analysing import say_comparison
from .data import upload_progress
from .options import LOCAL_SERVER, Assignments, JobId, Json, Server, SpecFile, load_spec
from .progress import exit_code, follow
from .searching import search
from .starting import init
from .terminal import STUCK, say, say_json, tell

Watch = Annotated[bool, Parameter(help="Then follow the job, as `watch` does.")]
StrictWatch = Annotated[bool, Parameter(help="Then follow the job, as `watch --strict` does.")]


def submit(
    spec: SpecFile,
    /,
    *,
    assignments: Assignments = None,
    sweep: Annotated[
        list[str] | None,
        Parameter(help="Queue a job for each value, as in `--sweep seed=0,1`. May be repeated."),
    ] = None,
    watch: Watch = False,
    strict: StrictWatch = False,
    dry_run: Annotated[
        bool, Parameter(help="Print the spec with its defaults; queue nothing.")
    ] = False,
    idempotency_key: Annotated[
        str | None, Parameter(help="Submitting again with the same key gives the first job.")
    ] = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Queue a job, or a grid of them, and print each one's id."""
    document, client = load_spec(spec, assignments), server.client()
    grid, key = parse_sweeps(sweep or []), idempotency_key
    outcome: Job | Group | dict[str, Any] | list[dict[str, Any]]
    with upload_progress() as progress:
        if dry_run and grid:
            outcome = client.validate_sweep(document, grid, progress=progress)
        elif dry_run:
            outcome = client.validate(document, progress=progress)
        elif grid:
            outcome = client.sweep(document, grid, idempotency_key=key, progress=progress)
        else:
            outcome = client.submit(document, idempotency_key=key, progress=progress)
    if isinstance(outcome, Job):
        return _report_job(client, outcome, watch or strict, json, strict)
    if isinstance(outcome, Group):
        return _report_sweep(client, outcome, watch or strict, json, strict)
    for resolved in outcome if isinstance(outcome, list) else [outcome]:
        _warn(forecast.warnings(parse_spec(resolved)))
    if json:
        say_json(outcome)
    else:
        YAML().dump(outcome, sys.stdout)
    return 0


def fork(
    job: JobId,
    /,
    *,
    step: Annotated[int | None, Parameter(help="Left out: the newest healthy checkpoint.")] = None,
    assignments: Assignments = None,
    watch: Watch = False,
    strict: StrictWatch = False,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Queue a new job that starts from another's checkpoint, with any settings changed."""
    client, changes = server.client(), parse_assignments(assignments or [])
    with upload_progress() as progress:
        forked = client.fork(job, changes, step=step, progress=progress)
    return _report_job(client, forked, watch or strict, json, strict)


def extend(
    job: JobId,
    /,
    *,
    steps: Annotated[int, Parameter(help="How many steps to add.")],
    assignments: Assignments = None,
    watch: Watch = False,
    strict: StrictWatch = False,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Train a finished job on, as a new job that goes on from its last healthy checkpoint."""
    client = server.client()
    extended = client.extend(job, steps, parse_assignments(assignments or []))
    return _report_job(client, extended, watch or strict, json, strict)


def _report_job(client: Client, job: Job, watch: bool, as_json: bool, strict: bool) -> int:
    if as_json:
        say_json(job)
    else:
        say(job.id)
    if watch:
        return exit_code(follow(client, job, as_json), strict=strict)
    _warn(_size_warnings(client, job))
    if job.reason_code in STUCK and not as_json:
        tell(f"Waiting: {job.reason}")
    return 0


def _report_sweep(client: Client, group: Group, watch: bool, as_json: bool, strict: bool) -> int:
    if as_json:
        say_json(group)
    else:
        say("\n".join(job.id for job in group.jobs))
        tell(f"`gradrail compare {group.id}` ranks these {len(group.jobs)} jobs.")
    if not watch:
        _warn(f"{job.id}: {text}" for job in group.jobs for text in _size_warnings(client, job))
        return 0
    ended = [follow(client, job, as_json) for job in group.jobs]
    say_comparison(client.compare(group), as_json)
    return max(exit_code(job, strict=strict) for job in ended)


def _size_warnings(client: Client, job: Job) -> list[str]:
    alerts = client.alerts(job) if job.alerts else []
    return [alert.message for alert in alerts if alert.kind == "too_large"]


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(f"Warning: {warning}", "yellow")


COMMANDS: dict[str, Callable[..., object]] = {
    command.__name__: command for command in (init, submit, search, fork, extend)
}
