"""Samples and predicts with a job's model on the client's own machine."""

import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ._files import make_folder
from ._protocol import (
    ENCODING_FILE,
    MODEL_FILE,
    WEIGHTS_FILE,
    ModelOrder,
    PredictOrder,
    SampleOrder,
    WorkerConfig,
)
from ._sampling import require_trainer, run_order
from ._spec.uploads import CODE_FILE, DATASET_FILE
from ._uploads import packed
from .errors import GradrailError, SpecError
from .resources import Job

_PREDICTING = ("classifier", "regression")
Where = str | Iterable[str] | Mapping[str, object]


class RemoteModel(NamedTuple):
    """A checkpoint's model on the server, and what the user allows in order to run it."""

    job: Job
    fetch: Callable[[Iterable[str], Path], None]
    """Saves those of the named files that the checkpoint has, in a folder."""
    fetch_code: Callable[[Path], Path]
    allowed: WorkerConfig


class SampleOptions(NamedTuple):
    n: int
    seed: int | None
    label: str | int | None
    prompt: str | None
    temperature: float | None
    where: Where


def sample(model: RemoteModel, out: Path, options: SampleOptions) -> Path:
    (n, seed, label, prompt, temperature, where), job = options, model.job
    if n < 1 or (seed or 0) < 0:
        raise SpecError.at("", "The number of samples must be at least 1, and a seed at least 0.")
    if (task := job.spec["task"]) in _PREDICTING:
        raise SpecError.at("", f"Job {job.id} is a {task}, which has no samples. Use `predict`.")
    if task != "language_model" and (prompt, temperature) != (None, None):
        raise SpecError.at("", "A prompt and a temperature are for language models.")
    conditions = _conditions(where)
    if conditions and (task == "custom" or job.spec["data"]["kind"] not in ("table", None)):
        raise SpecError.at("where", f"chooses among synthetic rows, and job {job.id} makes none.")
    if not 0 <= (temperature or 0) <= 100:
        raise SpecError.at("temperature", f"{temperature} is not between 0 and 100. Try 0.8.")
    with _model_beside(out, model, "Sampling") as order:
        run_order(
            SampleOrder(
                **dict(order),
                count=n,
                seed=secrets.randbits(63) if seed is None else seed,
                label=None if label is None else str(label),
                prompt=prompt and prompt.encode(errors="replace").decode(),
                temperature=temperature,
                where=conditions,
            )
        )
    return out


def _conditions(where: Where) -> list[str]:
    if isinstance(where, Mapping):
        lists = {n: it if isinstance(it, list | tuple | set) else [it] for n, it in where.items()}
        where = [f"{n}=={'' if it is None else it}" for n, own in lists.items() for it in own]
    texts = [where] if isinstance(where, str) else where
    return [text.encode(errors="replace").decode() for text in texts]


def predict(model: RemoteModel, out: Path, data: Path) -> Path:
    if (task := model.job.spec["task"]) not in (*_PREDICTING, "custom"):
        raise SpecError.at("", f"Job {model.job.id} makes no predictions. Use `sample`.")
    endings = (".csv",) if task == "classifier" else (".csv", ".npy")
    if out.suffix.lower() not in endings or out.resolve() == data.resolve():
        raise SpecError.at("", f"Predictions go in a `{'` or `'.join(endings)}` file of their own.")
    with (
        packed(data, lambda *_: None) as (name, file),
        _model_beside(out, model, "Predicting") as order,
    ):
        with (order.folder / DATASET_FILE).open("wb") as copy:
            shutil.copyfileobj(file, copy)
        order.filenames[DATASET_FILE] = name
        run_order(PredictOrder(**dict(order)))
    return out


@contextmanager
def _model_beside(out: Path, model: RemoteModel, purpose: str) -> Iterator[ModelOrder]:
    """Yields an order for a temporary folder that holds the model, and that gets the output.

    The output is then renamed to `out`, so `out` never holds a partial file.
    """
    job, has_code = model.job, bool(model.job.spec.get("code"))
    if has_code and not model.allowed.allow_code:
        raise GradrailError(
            f"{purpose} with job {job.id} runs its submitter's code on this machine. If you trust "
            f"it, add --allow-code. `gradrail download {job.id} --code` lets you read it first."
        )
    require_trainer(purpose)
    make_folder(out.parent)
    with TemporaryDirectory(prefix=".gradrail-", dir=out.parent.resolve()) as name:
        folder = Path(name)
        made = folder / f"made{out.suffix}"
        order = ModelOrder(folder=folder, out=made, spec=job.spec, worker_config=model.allowed)
        model.fetch((MODEL_FILE, WEIGHTS_FILE, ENCODING_FILE), folder)
        if has_code:
            order.filenames[CODE_FILE] = (code := model.fetch_code(folder)).name
            code.replace(folder / CODE_FILE)
        yield order
        made.replace(out)
