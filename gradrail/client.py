"""The Python client."""

import builtins
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from . import _local
from ._connection import PAGE_SIZE, POLL_SECONDS, Connection
from ._files import describe_stream, make_folder
from ._http import DEFAULT_URL, is_transient
from ._protocol import WorkerConfig, result_files
from ._spec import forked, parse_spec
from ._spec.documents import read_document
from ._spec.sweeps import Grid
from ._spec.uploads import CODE_FILE, PLACES, anchored, uploads_of, with_sources
from ._uploads import Progress, packed, watched
from .errors import ApiError, GradrailError, UnreachableError
from .events import Event
from .resources import (
    Alert,
    Bucket,
    Checkpoint,
    Comparison,
    Dataset,
    Diagnosis,
    FileInfo,
    Group,
    Job,
    JobState,
    LayerSample,
    LogLine,
    MetricsPage,
    NewToken,
    Page,
    Role,
    Step,
    Token,
    Worker,
)

SpecSource = Mapping[str, Any] | str | os.PathLike[str]
JobRef = Job | str
StepRef = int | Literal["best"] | None


class Client:
    """Talks to one server. A job is named by its id or by a `Job`.

    `url` and `token` default to `GRADRAIL_URL` and `GRADRAIL_TOKEN`. Every method raises
    `ApiError` if the server refuses and `UnreachableError` if it does not answer.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 60.0
    ) -> None:
        self.url = url or os.environ.get("GRADRAIL_URL") or DEFAULT_URL
        self._server = Connection(self.url, token or os.environ.get("GRADRAIL_TOKEN"), timeout)

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        spec: SpecSource,
        *,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Job:
        """Queues a spec, given as a mapping or as the path of a JSON or YAML file.

        Its data and code, whose paths are relative to that file, are uploaded first.
        """
        body = self._with_data_uploaded(spec, progress)
        return Job.model_validate_json(self._server.create("/jobs", body, idempotency_key).content)

    def sweep(
        self,
        spec: SpecSource,
        grid: Grid,
        *,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Group:
        """Queues a job for each combination in a grid such as `{"seed": [0, 1]}`.

        If any of them is refused, none is queued.
        """
        answer = self._server.create("/groups", self._sweep(spec, grid, progress), idempotency_key)
        return Group.model_validate_json(answer.content)

    def validate_sweep(
        self, spec: SpecSource, grid: Grid, *, progress: Progress | None = None
    ) -> builtins.list[dict[str, Any]]:
        body = self._sweep(spec, grid, progress)
        return [*self._server.send("POST", "/groups", body, dry_run=True).json()]

    def compare(
        self,
        *jobs: JobRef | Group,
        metric: str | None = None,
        order: Literal["lowest", "highest"] | None = None,
    ) -> Comparison:
        """Ranks jobs, and the jobs of groups, by a metric. The default is the task's own score."""
        ids = [job if isinstance(job, str) else job.id for job in jobs]
        answer = self._server.send("GET", "/comparison", job=ids, metric=metric, order=order)
        return Comparison.model_validate_json(answer.content)

    def validate(self, spec: SpecSource, *, progress: Progress | None = None) -> dict[str, Any]:
        """Returns the spec with its defaults filled in. It uploads the data, but queues no job."""
        body = self._with_data_uploaded(spec, progress)
        resolved: dict[str, Any] = self._server.send("POST", "/jobs", body, dry_run=True).json()
        return resolved

    def upload(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> Dataset:
        """Stores a file or a folder, unless the server has it already.

        `progress` is called with `"packing"` or `"uploading"`, the bytes done and the total.
        """
        return self._upload(Path(path), progress, "data.path")

    def _upload(self, path: Path, progress: Progress | None, field: str) -> Dataset:
        progress = progress or (lambda *_: None)
        with packed(path, progress, field) as (name, file):
            info = describe_stream(file)
            # under a new name it is uploaded again, so that messages use that name
            with suppress(ApiError):
                if (known := self.dataset(info.sha256)).filename == name:
                    return known
            answer = self._server.upload("/datasets", name, watched(file, info.size, progress))
        dataset = Dataset.model_validate_json(answer.content)
        if dataset.id != info.sha256:
            raise GradrailError(f"{path} changed while it was uploaded. Try again.")
        return dataset

    def dataset(self, dataset_id: str) -> Dataset:
        answer = self._server.send("GET", f"/datasets/{_segment(dataset_id)}")
        return Dataset.model_validate_json(answer.content)

    def datasets(self) -> builtins.list[Dataset]:
        """Returns the uploaded datasets, newest first."""
        return [*self._server.items(Page[Dataset], "/datasets", limit=1000)]

    def delete_dataset(self, dataset: Dataset | str) -> None:
        """Removes an upload, unless a job that has not finished uses it."""
        identity = dataset if isinstance(dataset, str) else dataset.id
        self._server.send("DELETE", f"/datasets/{_segment(identity)}")

    def create_token(self, name: str | None = None, role: Role = "write") -> NewToken:
        """Creates a token, which needs the role `admin`.

        Once a server has a token, it requires one from every client.
        """
        answer = self._server.send("POST", "/tokens", {"name": name, "role": role})
        return NewToken.model_validate_json(answer.content)

    def tokens(self) -> builtins.list[Token]:
        return [*self._server.items(Page[Token], "/tokens")]

    def revoke_token(self, name: str) -> Token:
        """Revokes the token with this name or id."""
        answer = self._server.send("DELETE", f"/tokens/{_segment(name)}")
        return Token.model_validate_json(answer.content)

    def list(
        self,
        *,
        state: JobState | None = None,
        name: str | None = None,
        group: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Job]:
        """Returns jobs, newest first."""
        pages = self._server.items(
            Page[Job], "/jobs", state=state, name=name, group=group, limit=min(limit or 100, 1000)
        )
        return [*islice(pages, limit)]

    def show(self, job: JobRef) -> Job:
        return self._job("GET", _path(job))

    def delete(self, job: JobRef) -> None:
        """Removes a finished job with its metrics, log and files."""
        self._server.send("DELETE", _path(job))

    def cancel(self, job: JobRef, *, to_step: int | None = None) -> Job:
        """Stops the job. Its result is its newest healthy checkpoint, or that of `to_step`."""
        return self._job("POST", f"{_path(job)}/cancel", body={"to_step": to_step})

    def pause(self, job: JobRef) -> Job:
        """Asks the job to save its current step and free its worker."""
        return self._job("POST", f"{_path(job)}/pause")

    def resume(self, job: JobRef) -> Job:
        return self._job("POST", f"{_path(job)}/resume")

    def rollback(self, job: JobRef, *, to_step: int | None = None) -> Job:
        """Rolls the job back to its newest healthy checkpoint, or to `to_step`, and continues."""
        return self._job("POST", f"{_path(job)}/rollback", body={"to_step": to_step})

    def tune(self, job: JobRef, patch: Mapping[str, Any]) -> Job:
        """Changes an unfinished job, as in `tune(job, {"clipping": {"threshold": 5}})`."""
        return self._job("PATCH", f"{_path(job)}/spec", body=patch)

    def fork(
        self,
        job: JobRef,
        changes: Mapping[str, Any] | None = None,
        *,
        step: int | None = None,
        progress: Progress | None = None,
    ) -> Job:
        """Submits a new job that starts from this one's checkpoint, with `changes` and no drill."""
        parent = self.show(job)
        spec = forked(parent.id, parent.spec, parent.submitted_spec, changes or {}, step)
        return self.submit(spec, progress=progress)

    def withdraw(self, job: JobRef) -> Job:
        """Unpublishes a succeeded job, so that `model` falls back to the one before."""
        return self._job("POST", f"{_path(job)}/withdraw")

    def model(self, name: str) -> Job:
        """Returns the job that is published under this name."""
        return self._job("GET", f"/models/{_segment(name)}")

    def workers(self) -> builtins.list[Worker]:
        return [*self._server.items(Page[Worker], "/workers")]

    def alerts(self, job: JobRef) -> builtins.list[Alert]:
        return [*self._server.items(Page[Alert], f"{_path(job)}/alerts", limit=PAGE_SIZE)]

    def diagnoses(self, job: JobRef) -> builtins.list[Diagnosis]:
        """Returns the diagnoses of the job's incidents, oldest first."""
        return [*self._server.items(Page[Diagnosis], f"{_path(job)}/diagnoses", limit=PAGE_SIZE)]

    def explain(
        self, job: JobRef, step: int, *, waiting: Callable[[str], object] | None = None
    ) -> Diagnosis:
        """Diagnoses any step since the oldest checkpoint, and waits while a worker replays it.

        `waiting` is called with a sentence whenever the reason for the wait changes.
        """
        asked = self._server.send("POST", f"{_path(job)}/diagnoses", {"step": step})
        return Diagnosis.model_validate_json(self._server.outcome_of(asked, waiting).content)

    def layers(self, job: JobRef, *, after_step: int = 0) -> builtins.list[LayerSample]:
        """Returns each layer's gradient norm, update ratio and share, at the sampled steps."""
        path = f"{_path(job)}/layers"
        return [*self._server.items(Page[LayerSample], path, limit=1000, after=after_step)]

    def checkpoints(self, job: JobRef) -> builtins.list[Checkpoint]:
        return [*self._server.items(Page[Checkpoint], f"{_path(job)}/checkpoints")]

    def logs(self, job: JobRef, *, follow: bool = False) -> Iterator[LogLine]:
        """Yields the lines that the job's trainers printed; with `follow`, until it finishes."""
        path, after = f"{_path(job)}/logs", None
        while True:
            last_look = not follow or self.show(job).finished
            page = Page[LogLine].model_validate_json(
                self._server.send("GET", path, after=after).content
            )
            yield from page.items
            after = page.next
            if not page.items:
                if last_look:
                    return
                time.sleep(POLL_SECONDS)

    def metrics(
        self, job: JobRef, *, superseded: bool = False, metrics: Iterable[str] = ()
    ) -> builtins.list[Step]:
        """Returns every step so far, with all its metrics or only those named.

        With `superseded`, it includes the steps that the job later went back past.
        """
        steps: builtins.list[Step] = []
        query = {"limit": PAGE_SIZE, "superseded": superseded, "metric": [*metrics]}
        for page in self._server.pages(MetricsPage, f"{_path(job)}/metrics", **query):
            if page.rewind_to is not None:
                del steps[page.rewind_to :]
            steps += page.items
        return steps

    def poll(self, job: JobRef, *, after: str | None = None) -> MetricsPage:
        """Returns the next page of steps.

        Apply the page's `rewind_to` before adding its items, and pass its `next` as `after`.
        """
        answer = self._server.send("GET", f"{_path(job)}/metrics", after=after, limit=PAGE_SIZE)
        return MetricsPage.model_validate_json(answer.content)

    def chart(
        self,
        job: JobRef,
        points: int = 500,
        *,
        from_step: int | None = None,
        to_step: int | None = None,
        metrics: Iterable[str] = (),
        superseded: bool = False,
    ) -> builtins.list[Bucket]:
        """Returns at most `points` buckets, which keep every extreme and non-finite value."""
        query = {"from_step": from_step, "to_step": to_step, "superseded": superseded}
        path = f"{_path(job)}/metrics"
        return [*self._server.items(Page[Bucket], path, points=points, metric=[*metrics], **query)]

    def export(self, job: JobRef, out: str | os.PathLike[str], *, superseded: bool = False) -> Path:
        """Saves every step's metrics as CSV."""
        make_folder(Path(out).parent)
        address = f"{_path(job)}/metrics?format=csv&superseded={superseded}"
        return self._server.save(address, Path(out))

    def watch(
        self, job: JobRef, *, after: str | None = None, reconnect_seconds: float = 300.0
    ) -> Iterator[Event]:
        """Yields each of the job's events once, until it has finished.

        A broken stream is resumed, unless the server stays away for `reconnect_seconds`.
        """
        return self._server.events(f"{_path(job)}/events", after, reconnect_seconds)

    def wait(self, job: JobRef, *, timeout: float | None = None) -> Job:
        """Waits for the job to end in any state, and returns it.

        Raises `TimeoutError` after `timeout` seconds.
        """
        began, current = time.monotonic(), self.show(job)
        while not current.finished:
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(
                    f"Job {current.id} is still {current.state} after {timeout:g} s."
                )
            time.sleep(POLL_SECONDS)
            try:
                current = self.show(job)
            except (ApiError, UnreachableError) as error:
                if not is_transient(error):  # the job survives a server restart, so keep waiting
                    raise
        return current

    def download(
        self,
        job: JobRef,
        out: str | os.PathLike[str],
        *,
        step: StepRef = None,
        names: Iterable[str] | None = None,
    ) -> builtins.list[Path]:
        """Saves the files of the result, or of the checkpoint at `step`, in the folder `out`.

        Without `names`, that is every file but the training state.
        """
        checkpoint, saved = self._checkpoint(self.show(job), step), []
        make_folder(folder := Path(out))
        for name in result_files(checkpoint.files) if names is None else names:
            if name not in checkpoint.files:
                known = ", ".join(checkpoint.files)
                raise GradrailError(f"The checkpoint has no file {name!r}. It has: {known}.")
            address = f"{_path(job)}/files/{_segment(name)}?step={checkpoint.step}"
            saved.append(
                self._server.save(address, folder / Path(name).name, checkpoint.files[name])
            )
        return saved

    def download_code(self, job: JobRef, out: str | os.PathLike[str]) -> Path:
        """Saves the job's own code in the folder `out`: a `.py` file, or a folder as a zip."""
        current = self.show(job)
        if not (digest := uploads_of(current.spec).get(CODE_FILE)):
            raise GradrailError(f"Job {current.id} has no code of its own.")
        upload = self.dataset(digest)
        make_folder(Path(out))
        expected = FileInfo(size=upload.size, sha256=digest)
        return self._server.save(
            f"{_path(job)}/code", Path(out, Path(upload.filename).name), expected
        )

    def sample(
        self,
        job: JobRef,
        n: int,
        out: str | os.PathLike[str],
        *,
        seed: int | None = None,
        label: str | int | None = None,
        step: StepRef = None,
        plugins: Iterable[str | os.PathLike[str]] = (),
        prompt: str | None = None,
        temperature: float | None = None,
        where: _local.Where = (),
        allow_code: bool = False,
    ) -> Path:
        """Draws `n` samples into a `.npy`, `.png`, `.csv` or `.parquet` file, on this machine.

        A language model writes `prompt` and `n` more tokens into a `.txt` file. `plugins` are
        for a custom model with layers of its own. A job that brought code needs `allow_code`.

        `where` chooses a table's segment, as in `["region=north", "age>=65"]` or
        `{"region": "north"}`.
        """
        options = _local.SampleOptions(n, seed, label, prompt, temperature, where)
        return _local.sample(self._model(job, step, plugins, allow_code), Path(out), options)

    def predict(
        self,
        job: JobRef,
        data: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        step: StepRef = None,
        plugins: Iterable[str | os.PathLike[str]] = (),
        allow_code: bool = False,
    ) -> Path:
        """Writes the model's predictions for a file or folder as CSV, on this machine.

        `plugins` and `allow_code` are as for `sample`.
        """
        return _local.predict(self._model(job, step, plugins, allow_code), Path(out), Path(data))

    def _model(
        self,
        job: JobRef,
        step: StepRef,
        plugins: Iterable[str | os.PathLike[str]],
        allow_code: bool,
    ) -> _local.RemoteModel:
        current = self.show(job)

        def fetch(names: Iterable[str], folder: Path) -> None:
            stored = self._checkpoint(current, step).files
            self.download(current, folder, step=step, names=stored.keys() & names)

        allowed = WorkerConfig(plugins=[*map(Path, plugins)], allow_code=allow_code)
        return _local.RemoteModel(current, fetch, partial(self.download_code, current), allowed)

    def _with_data_uploaded(self, spec: SpecSource, progress: Progress | None) -> Mapping[str, Any]:
        if isinstance(spec, Mapping):
            document = anchored(dict(spec), Path())
        else:
            document = anchored(read_document(Path(spec)), Path(spec).parent)

        def uploaded(field: str, path: str) -> dict[str, str]:
            parse_spec(document)  # so that a mistake is found before a long upload
            return {"dataset": self._upload(Path(path), progress, field).id}

        return with_sources(document, uploaded)

    def _sweep(self, spec: SpecSource, grid: Grid, progress: Progress | None) -> dict[str, Any]:
        sweep = {field: [*values] for field, values in grid.items()}
        for field in sweep.keys() & {".".join([*place, "path"]) for place in PLACES.values()}:
            ids = [self._upload(Path(path), progress, field).id for path in sweep.pop(field)]
            sweep[field.replace("path", "dataset")] = ids
        return {"spec": self._with_data_uploaded(spec, progress), "sweep": sweep}

    def _checkpoint(self, job: Job, step: StepRef) -> Checkpoint:
        saved = self.checkpoints(job)
        wanted = job.result.step if step is None and job.result else step
        for checkpoint in saved:
            if checkpoint.step == wanted or (checkpoint.best and wanted == "best"):
                return checkpoint
        lacks = "evaluated checkpoint" if step == "best" else f"checkpoint at step {step}"
        lacks = "result" if step is None else lacks
        steps = ", ".join(str(checkpoint.step) for checkpoint in saved)
        others = f"Ask for a checkpoint with `--step`: {steps}." if saved else ""
        raise GradrailError(f"Job {job.id} is {job.state} and has no {lacks}. {others}")

    def _job(self, method: str, path: str, **request: Any) -> Job:
        return Job.model_validate_json(self._server.send(method, path, **request).content)


def _segment(text: str) -> str:
    """Escapes any text so that it forms exactly one segment of a URL's path."""
    return quote(text or " ", safe="", errors="replace").replace(".", "%2E")


def _path(job: JobRef) -> str:
    return f"/jobs/{_segment(job.id if isinstance(job, Job) else job)}"
