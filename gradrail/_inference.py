"""Has a job's model sample, predict or export itself, on a worker or on this machine."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, Literal, TypeVar

from pydantic import ValidationError

from ._connection import Connection, Waiting, job_path
from ._environment import has_trainer, installed_engine, require_trainer
from ._files import make_folder
from ._frames import read_frame, read_predictions, stored
from ._model_process import ModelProcess
from ._orders import MODEL_FILES, ORDER
from ._protocol import WorkerConfig
from ._requests import (
    EXPORT_ENDINGS,
    ExportRequest,
    PredictRequest,
    SampleRequest,
    makes_images,
    model_uploads,
    preferred_engine,
    sample_formats,
)
from ._spec.explain import explain
from ._spec.uploads import CODE_FILE, DATASET_FILE, PRETRAINED_FILE
from ._uploads import packed
from .errors import ApiError, GradrailError, SpecError
from .resources import Job

Place = Literal["auto", "worker", "local"]
Request = SampleRequest | PredictRequest | ExportRequest
_Request = TypeVar("_Request", SampleRequest, PredictRequest, ExportRequest)
_ROUTES = {SampleRequest: "samples", PredictRequest: "predictions", ExportRequest: "exports"}
_PURPOSES = {SampleRequest: "Sampling", PredictRequest: "Predicting", ExportRequest: "Exporting"}


@dataclass(frozen=True)
class Model:
    """A job's model on the server, and where the user wants it to run."""

    server: Connection
    job: Job
    fetch: Callable[[Iterable[str], Path], None]
    """Saves those of the named files that the checkpoint has, in a folder."""
    fetch_code: Callable[[Path], Path]
    allowed: WorkerConfig
    place: Place
    prefers_worker: bool
    waiting: Waiting | None

    def sample(self, fields: Mapping[str, Any], given: str | os.PathLike[str] | None) -> Any:
        if given is not None:
            out = Path(given)
            is_folder = not out.suffix or out.is_dir() or str(given).endswith(("/", os.sep))
            if is_folder and makes_images(self.job.spec):
                return self._unpacked(
                    self._checked(SampleRequest, {**fields, "format": "zip"}), out
                )
            return self._run(self._checked(SampleRequest, fields, out), out)
        usual = sample_formats(self.job.spec)[0]
        with TemporaryDirectory() as folder:
            path = self.sample(fields, Path(folder, f"samples.{usual.replace('csv', 'parquet')}"))
            return path.read_bytes().decode() if usual == "txt" else read_frame(path)

    def predict(self, fields: Mapping[str, Any], data: Any, out: Path | None) -> Any:
        with TemporaryDirectory() as folder:
            path = stored(data, Path(folder), as_array=self.job.spec["data"]["kind"] == "points")
            if out and out.resolve() == path.resolve():
                raise SpecError.at("", "Predictions go in a file of their own.")
            is_classified = self.job.spec["task"] == "classifier"
            is_array = path.suffix == ".npy" and path.parent == Path(folder)
            wants_values = self.job.spec["task"] == "custom" or (is_array and not is_classified)
            made = out or Path(folder, f"predictions.{'npy' if wants_values else 'parquet'}")
            request = self._checked(PredictRequest, fields, made)
            with packed(path, lambda *_: None) as upload:
                self._run(request, made, upload)
            return out or read_predictions(made, data)

    def export(self, fields: Mapping[str, Any], out: Path) -> Path:
        """A SavedModel replaces an earlier one, and any other folder with files is left alone."""
        request = self._checked(ExportRequest, fields)
        if request.format == "onnx":
            return self._run(request, out)
        is_replaced = request.format == "savedmodel" and (out / "saved_model.pb").exists()
        return self._unpacked(request, out, is_replaced=is_replaced)

    def _unpacked(self, request: Request, out: Path, *, is_replaced: bool = False) -> Path:
        """Makes the folder `out` from a result that comes as a zip."""
        if out.exists() and not is_replaced and (out.is_file() or any(out.iterdir())):
            raise GradrailError(f"{out} holds other files, and is left alone. Name another.")
        make_folder(out.parent)
        with TemporaryDirectory(prefix=".gradrail-", dir=out.parent) as folder:
            archive = self._run(request, Path(folder, "made.zip"))
            shutil.unpack_archive(archive, unpacked := Path(folder, "made"))
            if is_replaced:
                shutil.rmtree(out)
            if not out.exists():
                return unpacked.replace(out)
            for path in unpacked.iterdir():  # `out` may be the working directory, or a mount point
                shutil.move(path, out)
            return out

    def _checked(
        self, kind: type[_Request], fields: Mapping[str, Any], out: Path | None = None
    ) -> _Request:
        if out and not out.suffix:
            raise SpecError.at("", f"{out} has no extension, such as `.csv`, to give its format.")
        try:
            request = kind.model_validate({**fields, **({"format": out.suffix[1:]} if out else {})})
        except ValidationError as error:
            raise SpecError(explain(error, kind)) from None
        request.check(self.job.id, self.job.spec)
        return request

    def _run(self, request: Request, out: Path, data: tuple[str, BinaryIO] | None = None) -> Path:
        if self.place not in ("auto", "worker", "local"):
            raise SpecError.at("on", f"{self.place!r} is not `auto`, `worker` or `local`.")
        make_folder(out.parent)
        has_uploaded_base = PRETRAINED_FILE in model_uploads(self.job.spec)
        if has_uploaded_base and self.place == "local":
            raise SpecError.at("on", "this job's base model is on the server. Use `worker`.")
        may_be_local = self.place == "auto" and has_trainer() and not has_uploaded_base
        is_local = may_be_local and bool(self.allowed.plugins or not self.prefers_worker)
        if not (is_local or self.place == "local"):
            try:
                return self._on_worker(request, out, data)
            except ApiError as error:
                may_be_local &= self.allowed.allow_code or not self.job.spec.get("code")
                if not (may_be_local and error.status == 409):
                    raise
        return self._locally(request, out, data)

    def _on_worker(self, request: Request, out: Path, data: tuple[str, BinaryIO] | None) -> Path:
        route = f"{job_path(self.job)}/{_ROUTES[type(request)]}"
        fields = request.model_dump(exclude_none=True)
        return self.server.fetch(route, fields, out, self.waiting, data)

    def _locally(self, request: Request, out: Path, data: tuple[str, BinaryIO] | None) -> Path:
        """The output is made beside `out` and then renamed, so that `out` is never partial."""
        job, purpose = self.job, _PURPOSES[type(request)]
        if job.spec.get("code") and not self.allowed.allow_code:
            raise GradrailError(
                f"{purpose} with job {job.id} runs its submitter's code on this machine. If you "
                f"trust it, add --allow-code. `gradrail download {job.id} --code` lets you read it "
                "first, and `--on worker` runs it there instead."
            )
        require_trainer(purpose)
        with ExitStack() as stack:
            name = stack.enter_context(TemporaryDirectory(".part", ".gradrail-", out.parent))
            folder, filenames = Path(name).resolve(), {}
            self.fetch(MODEL_FILES, folder)
            if job.spec.get("code"):
                filenames[CODE_FILE] = (code := self.fetch_code(folder)).name
                code.replace(folder / CODE_FILE)
            if data:
                filenames[DATASET_FILE], file = data
                file.seek(0)
                with (folder / DATASET_FILE).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
            ending = EXPORT_ENDINGS.get(str(request.format), request.format)
            made = folder / f"made.{ending}"
            order = {"folder": folder, "out": made, "spec": job.spec, "filenames": filenames}
            order |= {"worker_config": self.allowed, **request.order()}
            engine = installed_engine(preferred_engine(order, job.spec, job.engine))
            process = stack.enter_context(closing(ModelProcess(engine=engine)))
            outcome = process.run(ORDER.validate_python(order))
            if cause := outcome.refusal or outcome.failure:
                raise GradrailError(cause)
            return made.replace(out)
