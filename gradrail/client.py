"""The Python client."""

import builtins
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self, overload

from ._connection import PAGE_SIZE, POLL_SECONDS, Connection, Waiting, job_path, segment
from ._files import make_folder
from ._frames import pandas
from ._group_client import GroupClient
from ._http import DEFAULT_URL, is_transient
from ._inference import Model, Place
from ._notebook import card, showing_progress
from ._protocol import IMAGE_SCORES_FILE, WorkerConfig, result_files
from ._requests import no_checkpoint
from ._spec import forked
from ._spec.uploads import CODE_FILE, uploads_of
from ._submitting import SpecSource as SpecSource
from ._submitting import Uploader
from ._uploads import Progress
from .errors import ApiError, GradrailError, UnreachableError
from .events import Event
from .resources import (
    Alert,
    Bucket,
    Checkpoint,
    DataPreview,
    Dataset,
    Diagnosis,
    FileInfo,
    Identity,
    ImageScores,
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

JobRef = Job | str
PathLike = str | os.PathLike[str]
StepRef = int | Literal["best"] | None


class Client(GroupClient):
    """Talks to one server. A job is named by its id or by a `Job`.

    `url` and `token` default to `GRADRAIL_URL` and `GRADRAIL_TOKEN`. Every method raises
    `ApiError` if the server refuses and `UnreachableError` if it does not answer.
    """

    _has_own_worker = False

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
        data: Any = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> Job:
        """Queues a spec, given as a mapping or as the path of a JSON or YAML file.

        Its data and code, whose paths are relative to that file, are uploaded first. `data` takes
        the place of the spec's source: a DataFrame, an array, a text, a path, or a tuple of
        examples and their labels.
        """
        body = Uploader(self._server, progress).spec(spec, data)
        answer = self._server.create("/jobs", body, idempotency_key)
        return self._shown(Job.model_validate_json(answer.content))

    def validate(
        self, spec: SpecSource, *, data: Any = None, progress: Progress | None = None
    ) -> dict[str, Any]:
        """Returns the spec with its defaults filled in. It uploads the data, but queues no job."""
        body = Uploader(self._server, progress).spec(spec, data)
        resolved: dict[str, Any] = self._server.send("POST", "/jobs", body, dry_run=True).json()
        return resolved

    def preview(
        self, spec: SpecSource, *, data: Any = None, progress: Progress | None = None
    ) -> DataPreview:
        """Uploads the spec's data, and has a worker say how a job would read it."""
        body = Uploader(self._server, progress).spec(spec, data)
        with TemporaryDirectory() as folder:
            path = self._server.fetch("/previews", body, Path(folder, "preview.json"))
            return DataPreview.model_validate_json(path.read_bytes())

    def upload(self, path: PathLike, *, progress: Progress | None = None) -> Dataset:
        """Stores a file or a folder, unless the server has it already.

        `progress` is called with `"packing"` or `"uploading"`, the bytes done and the total.
        """
        return Uploader(self._server, progress).upload(Path(path))

    def dataset(self, dataset_id: str) -> Dataset:
        answer = self._server.send("GET", f"/datasets/{segment(dataset_id)}")
        return Dataset.model_validate_json(answer.content)

    def datasets(self) -> builtins.list[Dataset]:
        """Returns the uploaded datasets, newest first."""
        return [*self._server.items(Page[Dataset], "/datasets", limit=1000)]

    def delete_dataset(self, dataset: Dataset | str) -> None:
        """Removes an upload, unless a job that has not finished uses it."""
        identity = dataset if isinstance(dataset, str) else dataset.id
        self._server.send("DELETE", f"/datasets/{segment(identity)}")

    def create_token(self, name: str | None = None, role: Role = "write") -> NewToken:
        """Creates a token, which needs the role `admin`.

        Once a server has a token, it requires one from every client.
        """
        answer = self._server.send("POST", "/tokens", {"name": name, "role": role})
        return NewToken.model_validate_json(answer.content)

    def whoami(self) -> Identity:
        return Identity.model_validate_json(self._server.send("GET", "/whoami").content)

    def tokens(self) -> builtins.list[Token]:
        return [*self._server.items(Page[Token], "/tokens")]

    def revoke_token(self, name: str) -> Token:
        """Revokes the token with this name or id."""
        answer = self._server.send("DELETE", f"/tokens/{segment(name)}")
        return Token.model_validate_json(answer.content)

    def list(
        self,
        *,
        state: JobState | None = None,
        name: str | None = None,
        group: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Job]:
        """Returns jobs, newest first. `search` is part of a name, an id or a group's id."""
        filters = {"state": state, "name": name, "group": group, "search": search}
        pages = self._server.items(Page[Job], "/jobs", **filters, limit=min(limit or 100, 1000))
        return [*map(self._shown, islice(pages, limit))]

    def show(self, job: JobRef) -> Job:
        return self._job("GET", job_path(job))

    def delete(self, job: JobRef) -> None:
        """Removes a finished job with its metrics, log and files."""
        self._server.send("DELETE", job_path(job))

    def cancel(self, job: JobRef, *, to_step: int | None = None) -> Job:
        """Stops the job. Its result is its newest healthy checkpoint, or that of `to_step`."""
        return self._job("POST", f"{job_path(job)}/cancel", body={"to_step": to_step})

    def pause(self, job: JobRef) -> Job:
        """Asks the job to save its current step and free its worker."""
        return self._job("POST", f"{job_path(job)}/pause")

    def resume(self, job: JobRef) -> Job:
        return self._job("POST", f"{job_path(job)}/resume")

    def rollback(self, job: JobRef, *, to_step: int | None = None) -> Job:
        """Rolls the job back to its newest healthy checkpoint, or to `to_step`, and continues."""
        return self._job("POST", f"{job_path(job)}/rollback", body={"to_step": to_step})

    def tune(self, job: JobRef, patch: Mapping[str, Any]) -> Job:
        """Changes an unfinished job, as in `tune(job, {"clipping": {"threshold": 5}})`."""
        return self._job("PATCH", f"{job_path(job)}/spec", body=patch)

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

    def extend(
        self,
        job: JobRef,
        steps: int,
        changes: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> Job:
        """Trains a finished job for `steps` more, as a new job that goes on where it ended.

        `changes` are tunable fields, `name`, `publish_as`, `targets`, `early_stopping` or, to give
        a private job the budget for it, `privacy.epsilon`.
        """
        body = {"steps": steps, "changes": changes or {}}
        answer = self._server.create(f"{job_path(job)}/extensions", body, idempotency_key)
        return self._shown(Job.model_validate_json(answer.content))

    def evaluate(
        self,
        job: JobRef,
        n: int = 50_000,
        *,
        step: StepRef = None,
        features: str | Path | None = None,
        queued: Callable[[Job], None] | None = None,
    ) -> ImageScores:
        """Scores `n` of a GAN's images in DINOv2's features, by a job of its own, and waits for it.

        `features` is a model's name on the hub, or the `Path` of its folder. `queued` is called
        with that job.
        """
        source: Any = features
        if isinstance(features, Path):
            source = {
                "dataset": Uploader(self._server, None).upload(features, "eval.features.path").id
            }
        fields = {"n": n, "step": step, "features": source}
        scoring = self._job("POST", f"{job_path(job)}/evaluations", body=fields)
        if queued:
            queued(scoring)
        if (scoring := self.wait(scoring, progress=False)).state != "succeeded":
            outcome = f"is {scoring.state}. {scoring.reason or ''}".strip()
            raise GradrailError(f"Job {scoring.id}, which was to score it, {outcome}")
        if IMAGE_SCORES_FILE not in self._checkpoint(scoring, None).files:
            raise GradrailError(f"It could not be scored. {scoring.verdict.message}")
        answer = self._server.send("GET", f"{job_path(scoring)}/files/{IMAGE_SCORES_FILE}")
        return ImageScores.model_validate_json(answer.content)

    def withdraw(self, job: JobRef) -> Job:
        """Unpublishes a succeeded job, so that `model` falls back to the one before."""
        return self._job("POST", f"{job_path(job)}/withdraw")

    def model(self, name: str) -> Job:
        """Returns the job that is published under this name."""
        return self._job("GET", f"/models/{segment(name)}")

    def workers(self) -> builtins.list[Worker]:
        return [*self._server.items(Page[Worker], "/workers")]

    def alerts(self, job: JobRef) -> builtins.list[Alert]:
        return [*self._server.items(Page[Alert], f"{job_path(job)}/alerts", limit=PAGE_SIZE)]

    def diagnoses(self, job: JobRef) -> builtins.list[Diagnosis]:
        """Returns the diagnoses of the job's incidents, oldest first."""
        return [*self._server.items(Page[Diagnosis], f"{job_path(job)}/diagnoses", limit=PAGE_SIZE)]

    def explain(self, job: JobRef, step: int, *, waiting: Waiting | None = None) -> Diagnosis:
        """Diagnoses any step since the oldest checkpoint, and waits while a worker replays it.

        `waiting` is called with a sentence whenever the reason for the wait changes.
        """
        asked = self._server.send("POST", f"{job_path(job)}/diagnoses", {"step": step})
        return Diagnosis.model_validate_json(self._server.outcome_of(asked, waiting).content)

    def layers(self, job: JobRef, *, after_step: int = 0) -> builtins.list[LayerSample]:
        """Returns each layer's gradient norm, update ratio and share, at the sampled steps."""
        path = f"{job_path(job)}/layers"
        return [*self._server.items(Page[LayerSample], path, limit=1000, after=after_step)]

    def checkpoints(self, job: JobRef) -> builtins.list[Checkpoint]:
        return [*self._server.items(Page[Checkpoint], f"{job_path(job)}/checkpoints")]

    def logs(self, job: JobRef, *, follow: bool = False) -> Iterator[LogLine]:
        """Yields the lines that the job's trainers printed; with `follow`, until it finishes."""
        path, after = f"{job_path(job)}/logs", None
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
        for page in self._server.pages(MetricsPage, f"{job_path(job)}/metrics", **query):
            if page.rewind_to is not None:
                del steps[page.rewind_to :]
            steps += page.items
        return steps

    def history(self, job: JobRef, *, metrics: Iterable[str] = ()) -> Any:
        """Returns `metrics` as a DataFrame, with a row for each step and the step as its index."""
        steps = self.metrics(job, metrics=metrics)
        return pandas().DataFrame(steps or {"step": []}).set_index("step")

    def poll(self, job: JobRef, *, after: str | None = None) -> MetricsPage:
        """Returns the next page of steps.

        Apply the page's `rewind_to` before adding its items, and pass its `next` as `after`.
        """
        answer = self._server.send("GET", f"{job_path(job)}/metrics", after=after, limit=PAGE_SIZE)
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
        path = f"{job_path(job)}/metrics"
        return [*self._server.items(Page[Bucket], path, points=points, metric=[*metrics], **query)]

    def export(self, job: JobRef, out: PathLike, *, superseded: bool = False) -> Path:
        """Saves every step's metrics as CSV."""
        make_folder(Path(out).parent)
        address = f"{job_path(job)}/metrics?format=csv&superseded={superseded}"
        return self._server.save(address, Path(out))

    def watch(
        self, job: JobRef, *, after: str | None = None, reconnect_seconds: float = 300.0
    ) -> Iterator[Event]:
        """Yields each of the job's events once, until it has finished.

        A broken stream is resumed, unless the server stays away for `reconnect_seconds`.
        """
        return self._server.events(f"{job_path(job)}/events", after, reconnect_seconds)

    def wait(
        self, job: JobRef, *, timeout: float | None = None, progress: bool | None = None
    ) -> Job:
        """Waits for the job to end in any state, and returns it.

        Raises `TimeoutError` after `timeout` seconds. `progress` shows a live bar, which is the
        default in a notebook.
        """
        began, current = time.monotonic(), self.show(job)
        with showing_progress(self, progress) as show:
            while True:
                show(current)
                if current.finished:
                    return current
                if timeout is not None and time.monotonic() - began > timeout:
                    raise TimeoutError(
                        f"Job {current.id} is still {current.state} after {timeout:g} s."
                    )
                time.sleep(POLL_SECONDS)
                try:
                    current = self.show(job)
                except (ApiError, UnreachableError) as error:
                    if not is_transient(error):  # a job survives a server's restart
                        raise

    def download(
        self,
        job: JobRef,
        out: PathLike,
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
            address = f"{job_path(job)}/files/{segment(name)}?step={checkpoint.step}"
            saved.append(
                self._server.save(address, folder / Path(name).name, checkpoint.files[name])
            )
        return saved

    def download_code(self, job: JobRef, out: PathLike) -> Path:
        """Saves the job's own code in the folder `out`: a `.py` file, or a folder as a zip."""
        current = self.show(job)
        if not (digest := uploads_of(current.spec).get(CODE_FILE)):
            raise GradrailError(f"Job {current.id} has no code of its own.")
        upload = self.dataset(digest)
        make_folder(Path(out))
        expected = FileInfo(size=upload.size, sha256=digest)
        return self._server.save(
            f"{job_path(job)}/code", Path(out, Path(upload.filename).name), expected
        )

    @overload
    def sample(self, job: JobRef, n: int, out: PathLike, **options: Any) -> Path: ...
    @overload
    def sample(self, job: JobRef, n: int, out: None = None, **options: Any) -> Any: ...
    def sample(  # type: ignore[misc]
        self,
        job: JobRef,
        n: int,
        out: PathLike | None = None,
        *,
        seed: int | None = None,
        label: str | int | None = None,
        step: StepRef = None,
        plugins: Iterable[PathLike] = (),
        prompt: str | None = None,
        temperature: float | None = None,
        where: str | Iterable[str] | Mapping[str, object] = (),
        allow_code: bool = False,
        on: Place = "auto",
        waiting: Waiting | None = None,
        system: str | None = None,
        truncation: float = 1.0,
        interpolate: bool = False,
    ) -> Any:
        """Draws `n` samples, and returns them as a DataFrame, an array or a text.

        With `out`, it writes that `.csv`, `.json`, `.parquet`, `.npy`, `.png` or `.txt` file, and
        returns its path. A language model gives `prompt` and `n` more tokens or, if it was
        fine-tuned on chats or pairs, its answer, which may follow a `system` message. `where`
        chooses a table's segment, as in `["region=north", "age>=65"]` or `{"region": "north"}`.

        For a GAN's images, `out` may also be a `.gif`, or a folder for a PNG file of each.
        `interpolate` makes them a walk between latents, and a `truncation` below 1 more typical.

        The model runs `on` a `worker`, or on this machine with `local`. By default a file is made
        here if the trainer is installed, and all else on a worker if one can. Here, a job that
        brought code needs `allow_code`, and a custom model's own layers need `plugins`.
        """
        fields: dict[str, Any] = {
            "n": n,
            "seed": seed,
            "label": label,
            "step": step,
            "where": where,
        }
        fields |= {"prompt": prompt, "system": system, "temperature": temperature}
        fields |= {"truncation": truncation, "interpolate": interpolate}
        return self._model(job, step, plugins, allow_code, on, waiting, out).sample(fields, out)

    @overload
    def predict(self, job: JobRef, data: Any, out: PathLike, **options: Any) -> Path: ...
    @overload
    def predict(self, job: JobRef, data: Any, out: None = None, **options: Any) -> Any: ...
    def predict(  # type: ignore[misc]
        self,
        job: JobRef,
        data: Any,
        out: PathLike | None = None,
        *,
        step: StepRef = None,
        plugins: Iterable[PathLike] = (),
        allow_code: bool = False,
        on: Place = "auto",
        waiting: Waiting | None = None,
    ) -> Any:
        """Runs the model on a DataFrame, an array, a file or a folder.

        An array gets an array of classes or values, as anything does from `task: custom`. All else
        gets a DataFrame of `predicted` and each class's probability. With `out`, it writes that
        `.csv`, `.json`, `.parquet` or `.npy` file instead. The other arguments are as for `sample`.
        """
        model = self._model(job, step, plugins, allow_code, on, waiting, out)
        return model.predict({"step": step}, data, None if out is None else Path(out))

    def export_model(
        self,
        job: JobRef,
        out: PathLike,
        format: Literal["savedmodel", "onnx", "merged"],
        *,
        step: StepRef = None,
        plugins: Iterable[PathLike] = (),
        allow_code: bool = False,
        on: Place = "auto",
        waiting: Waiting | None = None,
    ) -> Path:
        """Saves the model for a standard server, as the SavedModel folder or ONNX file `out`.

        `merged` saves a fine-tuned model as a folder that `transformers` loads. The other
        arguments are as for `sample`.
        """
        model = self._model(job, step, plugins, allow_code, on, waiting, out)
        return model.export({"format": format, "step": step}, Path(out))

    def _model(
        self,
        job: JobRef,
        step: StepRef,
        plugins: Iterable[PathLike],
        allow_code: bool,
        on: Place,
        waiting: Waiting | None,
        out: PathLike | None,
    ) -> Model:
        current = self.show(job)

        def fetch(names: Iterable[str], folder: Path) -> None:
            healthy = [it.step for it in self.checkpoints(current) if it.healthy]
            is_newest = step is None and healthy and not current.result
            found = self._checkpoint(current, healthy[-1] if is_newest else step)
            self.download(current, folder, step=found.step, names=found.files.keys() & names)

        allowed = WorkerConfig(
            plugins=[Path(it).resolve() for it in plugins], allow_code=allow_code
        )
        code, prefers_worker = (
            partial(self.download_code, current),
            out is None or self._has_own_worker,
        )
        return Model(self._server, current, fetch, code, allowed, on, prefers_worker, waiting)

    def _checkpoint(self, job: Job, step: StepRef) -> Checkpoint:
        saved = self.checkpoints(job)
        wanted = job.result.step if step is None and job.result else step
        for checkpoint in saved:
            if checkpoint.step == wanted or (checkpoint.best and wanted == "best"):
                return checkpoint
        raise GradrailError(no_checkpoint(job.id, job.state, step, [it.step for it in saved]))

    def _job(self, method: str, path: str, **request: Any) -> Job:
        return self._shown(
            Job.model_validate_json(self._server.send(method, path, **request).content)
        )

    def _shown(self, job: Job) -> Job:
        """Lets a notebook's cell fetch the job's curves and samples."""
        job._card.draw = partial(card, self)
        return job
