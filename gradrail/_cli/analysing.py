"""Commands that score and rank jobs, or export them to CSV or TensorBoard."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from shlex import quote
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from gradrail import GradrailError, Job, SpecError
from gradrail._requests import USUAL_FEATURES
from gradrail._spec.sweeps import is_group
from gradrail.resources import Comparison

from .options import LOCAL_SERVER, JobId, Json, Metric, Order, Server, Step, step_number
from .terminal import say, say_json, say_table, tell

Ids = Annotated[str, Parameter(help="Ids of jobs, searches or sweeps.")]


def compare(
    *jobs: Ids,
    metric: Metric = None,
    order: Order = None,
    at: Annotated[
        Literal["best", "last"] | None,
        Parameter(help="Which evaluation counts. Left out: the last, or a search's own choice."),
    ] = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Rank jobs by a metric, beside the settings in which they differ."""
    _require_some(jobs)
    say_comparison(server.client().compare(*jobs, metric=metric, order=order, at=at), json)


def say_comparison(found: Comparison, as_json: bool) -> None:
    if as_json:
        say_json(found)
        return
    is_best = found.at == "best"
    rows = [
        [
            None if it.value is None else rank,
            it.job.id,
            it.job.name,
            "not measured" if it.value is None else f"{it.value:.4g}",
            *[it.step] * is_best,
            *it.settings.values(),
            "pruned" if it.job.reason_code == "pruned" else it.job.state,
            f"{it.job.step}/{it.job.spec['steps']}",
        ]
        for rank, it in enumerate(found.items, start=1)
    ]
    best = found.order if found.ideal is None else f"nearest to {found.ideal:g}"
    metric = [f"{found.metric} ({best} first)", *["BEST AT"] * is_best]
    say_table(["RANK", "ID", "NAME", *metric, *found.fields, "STATE", "STEP"], rows)


def evaluate(
    job: JobId,
    /,
    *,
    count: Annotated[int, Parameter(alias="-n", help="How many samples to score.")] = 50_000,
    features: Annotated[
        str | None,
        Parameter(
            help="A DINOv2 model's name on the hub, or its folder. Left out: the job's "
            f"`eval.features`, or else {USUAL_FEATURES}."
        ),
    ] = None,
    step: Step = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Give the final scores of a GAN's images in DINOv2's features, by a job of its own."""

    def announce(queued: Job) -> None:
        waits = f" Waiting: {queued.reason}" if queued.reason else ""
        tell(f"Job {queued.id} scores it. `gradrail logs {queued.id}` shows how far it is.{waits}")

    source = Path(features) if features and Path(features).is_dir() else features
    options: dict[str, Any] = {"step": step_number(step), "features": source, "queued": announce}
    scores = server.client().evaluate(job, count, **options)
    if json:
        say_json(scores)
    else:
        say(scores.summary)


def export(
    job: JobId,
    /,
    *,
    out: Annotated[Path | None, Parameter(help="The file. Left out: JOB.csv.")] = None,
    superseded: Annotated[bool, Parameter(help="Also the steps that it went back on.")] = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Save every step's metrics as CSV."""
    client = server.client()
    found = client.show(job)
    say(str(client.export(found, out or f"{found.id}.csv", superseded=superseded)))


def tensorboard(
    *jobs: Ids,
    out: Annotated[Path, Parameter(alias="--logdir", help="The folder.")] = Path("out/tensorboard"),
    once: Annotated[bool, Parameter(help="Write what there is, and do not follow.")] = False,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Write jobs' metrics and samples as TensorBoard event files, until the jobs have ended."""
    _require_some(jobs)
    if not find_spec("tensorboard"):
        raise GradrailError(
            'This needs an extra. In Gradrail\'s folder, run `pip install ".[tensorboard]"`.'
        )
    from gradrail._tensorboard import Mirror, follow

    client = server.client()
    found = {
        job.id: job
        for given in jobs
        for job in (is_group(given) and client.list(group=given)) or [client.show(given)]
    }
    mirrors = [Mirror(client, job, out) for job in found.values()]
    tell(f"View them with `tensorboard --logdir {quote(str(out))}`.")
    follow(mirrors, once)
    if json:
        say_json([mirror.folder for mirror in mirrors])
    else:
        say("\n".join(str(mirror.folder) for mirror in mirrors))


def _require_some(jobs: tuple[str, ...]) -> None:
    if not jobs:
        raise SpecError.at(
            "", "Name one or more jobs, or a search or sweep. `gradrail list` shows the ids."
        )


COMMANDS: dict[str, Callable[..., object]] = {
    command.__name__: command for command in (compare, evaluate, export, tensorboard)
}
