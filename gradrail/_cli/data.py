"""Commands that upload data, draw samples and make predictions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich import progress as bars
from rich.filesize import decimal

from gradrail import Client, SpecError
from gradrail._requests import sample_formats
from gradrail._uploads import Progress

from .options import (
    ANYWHERE,
    LOCAL_SERVER,
    Assignments,
    JobId,
    Json,
    Running,
    Server,
    SpecFile,
    Step,
    load_spec,
    step_number,
)
from .terminal import err, local_time, say, say_json, say_preview, say_table, tell


@contextmanager
def upload_progress() -> Iterator[Progress]:
    """Yields a callback that shows an upload's progress on standard error.

    A terminal gets a progress bar. Anything else gets only one line at the end.
    """
    columns = (bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn())
    label = bars.TextColumn("{task.description}")
    tasks: dict[str, Any] = {}
    bar = bars.Progress(label, *columns, console=err, transient=True, redirect_stdout=False)

    def show(stage: str, done: int, total: int) -> None:
        if err.is_terminal:
            bar.start()
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done)
        if stage == "uploading" and done == total:
            tell(f"Uploaded {decimal(total)}.")

    try:
        yield show
    finally:
        if tasks:
            bar.stop()


def upload(
    path: Annotated[Path, Parameter(help="A file, or a folder of images.")],
    /,
    *,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Upload data, and print the id to give as `data.dataset`. `data.path` does this for you."""
    with upload_progress() as progress:
        dataset = server.client().upload(path, progress=progress)
    if json:
        say_json(dataset)
    else:
        say(dataset.id)


def datasets(*, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """List the uploaded datasets, newest first."""
    found = server.client().datasets()
    if json:
        say_json(found)
    else:
        rows = [
            [d.id, d.filename, d.kind, decimal(d.size), local_time(d.created_at)] for d in found
        ]
        say_table(["ID", "FILE", "KIND", "SIZE", "CREATED"], rows)


def preview(
    spec: SpecFile,
    /,
    *,
    assignments: Assignments = None,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> int:
    """Have a worker say how a job would read its data. Exits 1 if the job would fail."""
    with upload_progress() as progress:
        found = server.client().preview(load_spec(spec, assignments), progress=progress)
    if json:
        say_json(found)
    else:
        if found.examples is not None:
            shape = f" of the shape {tuple(found.shape)}" if found.shape else ""
            classes = f" Classes: {', '.join(found.classes)}." if found.classes else ""
            say(f"{found.examples:,} examples{shape}.{classes}")
        if found.text:
            say(found.text)
        say_preview(found)
    return int(bool(found.problems))


def sample(
    job: JobId,
    /,
    *,
    count: Annotated[int, Parameter(alias="-n", help="How many samples, or tokens of text.")] = 100,
    out: Annotated[
        str | None,
        Parameter(
            help="The file: .csv, .json, .parquet, .npy, .png, .gif or .txt. FOLDER/ gets a PNG "
            "file for each image. Left out: text is printed."
        ),
    ] = None,
    seed: Annotated[int | None, Parameter(help="Left out: new samples each time.")] = None,
    label: Annotated[
        str | None, Parameter(help="One class of a conditional job.", allow_leading_hyphen=True)
    ] = None,
    where: Annotated[
        list[str] | None,
        Parameter(
            help="Only rows in which this holds, such as region=north or 'age>=65'. Repeat it for "
            "more; several values for one column are alternatives.",
            negative="",
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        Parameter(
            help="Text for a language model to go on from, or to answer.", allow_leading_hyphen=True
        ),
    ] = None,
    system: Annotated[
        str | None,
        Parameter(help="A system message for a fine-tuned model.", allow_leading_hyphen=True),
    ] = None,
    temperature: Annotated[
        float | None, Parameter(help="Below 1, a language model takes fewer risks; at 0, none.")
    ] = None,
    truncation: Annotated[
        float, Parameter(help="Below 1, a GAN's images are more typical and less varied.")
    ] = 1.0,
    interpolate: Annotated[
        bool, Parameter(help="Make the images a walk between latents: strips in a .png, or a .gif.")
    ] = False,
    step: Step = None,
    running: Running = ANYWHERE,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Draw new samples from a job's model."""
    options: dict[str, Any] = {"seed": seed, "label": label, "step": step_number(step)}
    options |= {
        "prompt": prompt,
        "system": system,
        "temperature": temperature,
        "where": where or (),
        "truncation": truncation,
        "interpolate": interpolate,
    }
    client = server.client()
    if not out and (formats := sample_formats(client.show(job).spec)) != ("txt",):
        raise SpecError.at("--out", f"is required. Name a file, such as samples.{formats[0]}.")
    _say_made(client, job, client.sample(job, count, out, **options, **running.options()), json)


def predict(
    job: JobId,
    data: Annotated[Path, Parameter(help="A table, an array, a picture or a folder of them.")],
    /,
    *,
    out: Annotated[Path, Parameter(help="The file: .csv, .json, .parquet or .npy.")],
    step: Step = None,
    running: Running = ANYWHERE,
    json: Json = False,
    server: Server = LOCAL_SERVER,
) -> None:
    """Run a job's model on new examples."""
    client = server.client()
    path = client.predict(job, data, out, step=step_number(step), **running.options())
    _say_made(client, job, path, json)


def _say_made(client: Client, job: str, made: Path | str, json: bool) -> None:
    if (verdict := client.show(job).verdict).status == "ruined":
        tell(f"The job's verdict is `ruined`. {verdict.message}", "red")
    if json:
        say_json(made)
    else:
        say(str(made))


COMMANDS: dict[str, Callable[..., object]] = {
    command.__name__: command for command in (upload, datasets, preview, sample, predict)
}
