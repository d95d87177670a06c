"""Commands that look at jobs and fetch what they made."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from cyclopts import Parameter, validators
from pydantic_core import from_json

from gradrail import Client, GradrailError, Job, SpecError
from gradrail._protocol import CONFUSION_FILE
from gradrail._spec.sweeps import is_group
from gradrail.resources import JobState, Step, Worker

from . import options, searching
from .options import LOCAL_SERVER, JobId, JobOrGroupId, Json, Server, Strict
from .progress import exit_code, follow, summary
from .terminal import local_time, say, say_alert, say_json, say_table, verdict_of

_ALERTS_SHOWN, _CLASSES_SHOWN = 20, 12
_EXPORTS = {"savedmodel": "saved_model", "onnx": "model.onnx"}


def watch(
    job: JobOrGroupId,
    /,
    *,
    strict: Strict = False,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Follow a job until it ends. Exits 0 only if it succeeded, or a group found a best job."""
    client = server.client()
    if is_group(job):
        group = searching.follow_group(client, job, json)
        best = (it for it in group.jobs if it.id == group.best)
        return searching.exit_code(group) or exit_code(next(best), strict=strict)
    return exit_code(follow(client, client.show(job), json), strict=strict)


def list_jobs(
    *,
    state: Annotated[JobState | None, Parameter(help="Only jobs in this state.")] = None,
    name: Annotated[str | None, Parameter(help="Only jobs of this name.")] = None,
    group: Annotated[str | None, Parameter(help="Only the jobs of this search or sweep.")] = None,
    search: Annotated[
        str | None, Parameter(help="Only jobs with this in their name, id or group's id.")
    ] = None,
    limit: Annotated[
        int, Parameter(help="The most jobs to show.", validator=validators.Number(gte=1))
    ] = 50,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """List jobs, newest first."""
    jobs = server.client().list(state=state, name=name, group=group, search=search, limit=limit)
    if json:
        say_json(jobs)
        return
    say_table(
        ["ID", "NAME", "STATE", "STEP", "CREATED", "REASON", "VERDICT"],
        [
            [
                j.id,
                j.name,
                j.state,
                f"{j.step}/{j.spec['steps']}",
                local_time(j.created_at),
                j.reason_code,
                j.verdict.status,
            ]
            for j in jobs
        ],
    )


def show(job: JobOrGroupId, /, *, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """Show a job's state, verdict, latest metrics, checkpoints and alerts, or a group's jobs."""
    client = server.client()
    if is_group(job):
        searching.say_group(client, client.group(job), json)
        return
    found = client.show(job)
    if json:
        say_json(found)
        return
    steps = [
        f"{c.step}{' (best)' if c.best else '' if c.healthy else ' (unhealthy)'}"
        for c in client.checkpoints(job)
    ]
    origin, privacy = found.spec["init_from"], found.spec.get("privacy")
    facts = {
        "id": found.id,
        "name": found.name,
        "group": found.group,
        "state": found.state,
        "reason": found.reason,
        "verdict": verdict_of(found),
        "step": f"{found.step}/{found.spec['steps']}",
        "attempt": found.attempt,
        "worker": ", ".join(found.workers) or None,
        "latest": summary(found.latest) if found.latest else None,
        **{
            name: f"{value:.3g}" for name, value in found.latest.items() if name.startswith("eval/")
        },
        **{
            it.name: f"{it.value:.3g}" + f" (good: {it.good})" * bool(it.good)
            for it in found.scores
        },
        "learning rate": _each_network(found.latest, "learning_rate"),
        "clip threshold": _each_network(found.latest, "clip_threshold"),
        "privacy": privacy
        and "ε {0:.4g} of {epsilon:g} spent at δ {delta:g}; noise {noise_multiplier:g}".format(
            found.epsilon_spent or 0, **privacy
        ),
        "code digest": (found.spec.get("code") or {}).get("dataset"),
        "extends" if found.extends else "forked from": "{job}, step {step}".format(**origin)
        if origin
        else None,
        "overrides": ", ".join(f"{k}={v}" for k, v in found.overrides.items()) or None,
        "checkpoints": ", ".join(steps) or None,
        "result": found.result and f"step {found.result.step}: {', '.join(found.result.files)}",
        **{f"target {t.metric}": "met" if t.met else "missed" for t in found.targets},
        "published as": found.spec["publish_as"] if found.published else None,
        "device hours": f"{found.device_hours:.3g}",
        "submitted by": found.submitted_by,
        "steered": ", ".join(f"{a.action} by {a.by}" for a in found.actions[-5:] if a.by) or None,
        "created": local_time(found.created_at),
        "finished": local_time(found.finished_at),
    }
    say_table(["", ""], [fact for fact in facts.items() if fact[1] is not None])
    if found.result and CONFUSION_FILE in found.result.files:
        _say_confusion(client, found)
    alerts = client.alerts(job)
    if len(alerts) > _ALERTS_SHOWN:
        say(f"The last {_ALERTS_SHOWN} of {len(alerts)} alerts; `watch` shows them all.")
    for alert in alerts[-_ALERTS_SHOWN:]:
        say_alert(alert)
    if any(alert.diagnosis is not None for alert in alerts):
        say(f"`gradrail explain {found.id}` gives their causes.")


def _say_confusion(client: Client, job: Job) -> None:
    with TemporaryDirectory() as folder, suppress(GradrailError):  # the rest is still worth showing
        [path] = client.download(job, folder, names=[CONFUSION_FILE])
        table = from_json(path.read_bytes())
        if len(names := table["classes"]) <= _CLASSES_SHOWN:
            rows = [[name, *row] for name, row in zip(names, table["counts"], strict=True)]
            say_table(["TRUE \\ PREDICTED", *names], rows)


def _each_network(step: Step, metric: str) -> str | None:
    names = [name for name in step if name.endswith(f"/{metric}")]
    return "  ".join(f"{name.partition('/')[0]} {step[name]:.3g}" for name in names) or None


def logs(
    job: JobId,
    /,
    *,
    follow: Annotated[
        bool, Parameter(alias="-f", help="Keep printing until the job ends.")
    ] = False,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Print what a job's trainer printed, TensorFlow's own messages included."""
    for line in server.client().logs(job, follow=follow):
        if json:
            say_json(line)
        else:
            say(line.text)


def download(
    job: JobId,
    /,
    *,
    out: Annotated[Path | None, Parameter(help="The folder. Left out: out/JOB.")] = None,
    step: options.Step = None,
    code: Annotated[bool, Parameter(help="Save the job's own code instead.", negative="")] = False,
    format: Annotated[
        Literal["savedmodel", "onnx"] | None,
        Parameter(help="Save only the model, converted for a standard server."),
    ] = None,
    merged: Annotated[
        bool,
        Parameter(
            help="Save a fine-tuned model whole, as `transformers` loads it, in a new folder: "
            "out/JOB-merged unless you name one.",
            negative="",
        ),
    ] = False,
    running: options.Running = options.ANYWHERE,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Save a job's model and samples."""
    client, folder = server.client(), out or Path("out", job)
    if code + merged + bool(format) > 1:
        raise SpecError.at("", "Give only one of --code, --format and --merged.")
    if code:
        paths = [client.download_code(job, folder)]
    elif merged:
        path, wanted = out or Path("out", f"{job}-merged"), options.step_number(step)
        paths = [client.export_model(job, path, "merged", step=wanted, **running.options())]
    elif format:
        path, wanted = folder / _EXPORTS[format], options.step_number(step)
        paths = [client.export_model(job, path, format, step=wanted, **running.options())]
    else:
        paths = client.download(job, folder, step=options.step_number(step))
    if json:
        say_json(paths)
    else:
        say("\n".join(map(str, paths)))


def workers(*, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """List the connected workers, and say why any is unwell."""
    found = server.client().workers()
    if json:
        say_json(found)
    else:
        rows = [[w.id, w.name, _devices(w), _doing(w), w.pool, w.build] for w in found]
        say_table(["ID", "NAME", "DEVICES", "JOB", "POOL", "BUILD"], rows)
        for worker in found:
            if worker.trouble:
                say(f"{worker.name} ({worker.id}) is unwell. {worker.trouble}", "yellow")


def _devices(worker: Worker) -> str:
    offer = f"{worker.replicas} x {worker.accelerator}, {worker.engine}"
    return offer + ", runs code" * worker.allow_code


def _doing(worker: Worker) -> str:
    return worker.job or ("unwell" if worker.trouble else "idle")


COMMANDS: dict[str, Callable[..., object]] = {
    "list": list_jobs,
    **{command.__name__: command for command in (watch, show, logs, download, workers)},
}
