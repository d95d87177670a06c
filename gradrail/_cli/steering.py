"""Commands that change the course of a job."""

from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter

from gradrail import GradrailError, SpecError
from gradrail._spec.documents import parse_assignments
from gradrail._spec.sweeps import is_group

from .options import LOCAL_SERVER, Assignments, JobId, JobOrGroupId, Json, Server
from .searching import say_group
from .terminal import say, say_job

ToStep = Annotated[
    int | None,
    Parameter(help="A healthy checkpoint's step. Later ones are deleted. Left out: the newest."),
]


def cancel(
    job: JobOrGroupId,
    /,
    *,
    to_step: ToStep = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Stop a job, and make a healthy checkpoint its result. Or stop a whole search or sweep."""
    client = server.client()
    if not is_group(job):
        say_job(client.cancel(job, to_step=to_step), json)
    elif to_step is None:
        say_group(client, client.cancel_group(job), json)
    else:
        raise SpecError.at("--to-step", "is for one job, and not for a search or sweep.")


def pause(job: JobId, /, *, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """Save a job's current step and free its worker."""
    paused = server.client().pause(job)
    say_job(paused, json, "It will pause once it has saved." if paused.state == "running" else "")


def resume(job: JobId, /, *, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """Return a paused job to the queue."""
    say_job(server.client().resume(job), json)


def rollback(
    job: JobId, /, *, to_step: ToStep = None, json: Json = False, server: Server = LOCAL_SERVER
) -> None:
    """Take a job back to a healthy checkpoint, and train on from there."""
    say_job(server.client().rollback(job, to_step=to_step), json)


def tune(
    job: JobId,
    /,
    *changes: Annotated[str, Parameter(help="Such as `clipping.threshold=5`.")],
    assignments: Assignments = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Change a job's learning rates, clipping, penalty, excluded examples, steps or priority."""
    if not (patch := parse_assignments([*changes, *(assignments or [])])):
        raise SpecError.at("", "Name a change, as in `gradrail tune JOB clipping.threshold=5`.")
    tuned, note = server.client().tune(job, patch), "`watch` shows when the change takes effect."
    if tuned.backoff != 1:
        note += f" After its rollbacks, learning rates and thresholds are {tuned.backoff:g} times"
        note += " the spec's."
    say_job(tuned, json, note)


def withdraw(job: JobId, /, *, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """Unpublish a succeeded job, so that its model name falls back to the job before."""
    say_job(server.client().withdraw(job), json, "It is not published.")


def delete(
    job: Annotated[str, Parameter(help="The id of a job, a group or a dataset.")],
    /,
    *,
    server: Server = LOCAL_SERVER,
) -> None:
    """Remove a finished job or group with its metrics and files, or a dataset that no job needs."""
    is_dataset, client = len(job) == 64, server.client()
    if is_group(job):
        if (group := client.group(job)).state == "running":
            raise GradrailError(f"Group {job} is running. Cancel it, or let it finish, first.")
        for each in client.wait_group(group).jobs:
            client.delete(each)
        say(f"Group {job} is deleted, with its {len(group.jobs)} jobs.")
        return
    (client.delete_dataset if is_dataset else client.delete)(job)
    say(f"{'Dataset' if is_dataset else 'Job'} {job} is deleted.")


COMMANDS: dict[str, Callable[..., object]] = {
    command.__name__: command
    for command in (cancel, pause, resume, rollback, tune, withdraw, delete)
}
