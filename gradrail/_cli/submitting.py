"""Commands that start jobs."""

import sys
from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter
from ruamel.yaml import YAML

from gradrail import Client, Job
from gradrail._spec.documents import parse_assignments

from .data import upload_progress
from .options import LOCAL_SERVER, Assignments, JobId, Json, Server, SpecFile, load_spec
from .progress import follow
from .terminal import say, say_json, tell

Watch = Annotated[bool, Parameter(help="Then follow the job, as `watch` does.")]


def submit(
    spec: SpecFile,
    /,
    *,
    assignments: Assignments = None,
    watch: Watch = False,
    dry_run: Annotated[
        bool, Parameter(help="Print the spec with its defaults; queue nothing.")
    ] = False,
    idempotency_key: Annotated[
        str | None, Parameter(help="Submitting again with the same key gives the first job.")
    ] = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Queue a job, and print its id."""
    document, client = load_spec(spec, assignments), server.client()
    with upload_progress() as progress:
        outcome = (
            client.validate(document, progress=progress)
            if dry_run
            else client.submit(document, idempotency_key=idempotency_key, progress=progress)
        )
    if isinstance(outcome, Job):
        return _started(client, outcome, watch, json)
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
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Queue a new job that starts from another's checkpoint, with any settings changed."""
    client, changes = server.client(), parse_assignments(assignments or [])
    with upload_progress() as progress:
        forked = client.fork(job, changes, step=step, progress=progress)
    return _started(client, forked, watch, json)


def _started(client: Client, job: Job, watch: bool, as_json: bool) -> int:
    if as_json:
        say_json(job)
    else:
        say(job.id)
    if watch:
        return int(follow(client, job, as_json).state != "succeeded")
    if job.reason_code in ("no_worker", "no_matching_worker") and not as_json:
        tell(f"Waiting: {job.reason}")
    return 0


COMMANDS: dict[str, Callable[..., object]] = {"submit": submit, "fork": fork}
