"""Requests for samples, predictions and exports, and which of them a job's model can fulfil.

The server and the client both check with this, so a request fares alike on a worker and locally.
"""

import re
import secrets
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ._spec.base import NUMERIC, Section, StepNumber, as_text, conflict
from ._spec.job import EngineName
from ._spec.pretrained import ModelSource
from ._spec.uploads import CODE_FILE, PRETRAINED_FILE, uploads_of
from .errors import SpecError

MAX_SAMPLES, MAX_TOKENS, MAX_ROWS = 10_000_000, 100_000, 10_000
# The file extension of each format of an export.
EXPORT_ENDINGS = {"savedmodel": "zip", "onnx": "onnx", "merged": "zip"}
USUAL_FEATURES = "facebook/dinov2-small"
_PREDICTING = ("classifier", "regression")
_SAMPLE_FORMATS = {
    "table": ("csv", "json", "parquet", "png"),
    "images": ("npy", "png", "zip", "gif"),
    "points": ("npy", "csv", "json", "parquet", "png"),
    "text": ("txt",),
}


def _as_step(value: Any) -> Any:
    text = str(value).lower()
    if not (value is None or re.fullmatch(r"best|[0-9]{1,9}|1000000000", text)):
        raise conflict("", f"{value!r:.60} is neither a step's number nor `best`.")
    return value if value is None else text if text == "best" else int(text)


def _as_conditions(where: Any) -> Any:
    if isinstance(where, Mapping):
        lists = {n: it if isinstance(it, list | tuple | set) else [it] for n, it in where.items()}
        return [f"{n}=={'' if it is None else it}" for n, own in lists.items() for it in own]
    return [where] if isinstance(where, str) else [] if where is None else where


def _encodable(text: Any) -> Any:
    """A command's arguments can hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode() if isinstance(text, str) else text


def _as_label(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else as_text(_encodable(value))


Text = Annotated[str, BeforeValidator(_encodable)]


class _OfACheckpoint(Section):
    step: Annotated[StepNumber | Literal["best"] | None, BeforeValidator(_as_step)] = None
    """A checkpoint's step, or `best`. Left out: the result, or the newest healthy checkpoint."""


class SampleRequest(_OfACheckpoint):
    """The samples to draw."""

    n: Annotated[int, Field(ge=1), NUMERIC] = 100
    """How many rows, images or points, or how many tokens of text."""
    seed: Annotated[int, Field(ge=0), NUMERIC] | None = None
    """Left out: new samples each time."""
    label: Annotated[str, BeforeValidator(_as_label)] | None = None
    """One class of a conditional job."""
    where: Annotated[
        list[Text],
        Field(max_length=1000),
        BeforeValidator(_as_conditions, json_schema_input_type=list[str] | str | dict[str, Any]),
    ] = Field(default=[])
    """A segment of a table, as `["region=north", "age>=65"]` or `{"region": "north"}`."""
    prompt: Text | None = None
    """Text for a language model to go on from, or to answer if it was fine-tuned on chats."""
    system: Text | None = None
    """For such a model, a system message to put before the prompt."""
    temperature: Annotated[float, Field(ge=0, le=100), NUMERIC] | None = None
    """Below 1, a model takes fewer risks; at 0, none. Left out: 1, or 0.7 if it is fine-tuned."""
    truncation: Annotated[float, Field(ge=0, le=2), NUMERIC] = 1.0
    """Multiplies a GAN's latents. Below 1, its images are more typical and less varied."""
    interpolate: bool = False
    """Makes a GAN's images the frames of a walk from one latent to the next."""
    format: Literal["csv", "json", "parquet", "npy", "png", "zip", "gif", "txt"] | None = None
    """Left out: `csv` for a table, `txt` for text, and else `npy`. `zip` has a PNG file for each
    image, and `gif` shows them in turn."""

    def check(self, job_id: str, spec: Mapping[str, Any]) -> None:
        """Raises if the job's spec alone shows that the request cannot be fulfilled."""
        if (task := spec["task"]) in _PREDICTING:
            raise SpecError.at(
                "", f"Job {job_id} is a {task}, which has no samples. Use `predict`."
            )
        if task != "language_model" and (self.prompt, self.temperature) != (None, None):
            raise SpecError.at("", "A prompt and a temperature are for language models.")
        if self.system and not is_fine_tuned(spec):
            raise SpecError.at("system", "is for a fine-tuned model. Put it in the prompt.")
        if self.where and (task == "custom" or spec["data"]["kind"] not in ("table", None)):
            message = f"chooses among synthetic rows, and job {job_id} makes none."
            raise SpecError.at("where", message)
        if (self.interpolate or self.truncation != 1) and not makes_images(spec):
            field = "interpolate" if self.interpolate else "truncation"
            raise SpecError.at(field, f"is for a GAN's images, and job {job_id} makes none.")
        if self.interpolate and self.n < 2:
            raise SpecError.at("n", "must be at least 2 for a walk, since it counts the frames.")
        if self.format and self.format not in (formats := sample_formats(spec)):
            raise SpecError.at(
                "format",
                f"this job's samples can be saved as .{', .'.join(formats)}, and not as "
                f"`.{self.format}`.",
            )

    def order(self) -> dict[str, Any]:
        """Returns the fields of a `SampleOrder`, with a seed drawn if none is given."""
        # A drawn seed is reported, and JavaScript must be able to send it back.
        seed = secrets.randbits(53) if self.seed is None else self.seed
        given = self.model_dump(exclude={"n", "seed", "step", "format"})
        return {"kind": "samples", "count": self.n, "seed": seed, **given}


class PredictRequest(_OfACheckpoint):
    """The examples to predict, as either `rows` or `dataset`."""

    rows: Annotated[list[Any], Field(min_length=1, max_length=MAX_ROWS)] | None = None
    """For a table, an object for each row. For other data, each example as nested lists."""
    dataset: str | None = None
    """The id of an upload."""
    format: Literal["csv", "json", "parquet", "npy"] = "csv"
    """`npy` holds the model's values, or a classifier's probabilities."""

    def check(self, job_id: str, spec: Mapping[str, Any]) -> None:
        if spec["task"] not in (*_PREDICTING, "custom"):
            raise SpecError.at("", f"Job {job_id} makes no predictions. Use `sample`.")

    def order(self) -> dict[str, Any]:
        return {"kind": "predictions", "is_json": bool(self.rows)}

    @model_validator(mode="after")
    def _has_one_source_at_most(self) -> Self:
        if self.rows and self.dataset:
            raise conflict("", "Give either `rows` or `dataset`, and not both.")
        return self


class ExportRequest(_OfACheckpoint):
    """The format for a standard model server."""

    format: Literal["savedmodel", "onnx", "merged"]
    """`merged` is a fine-tuned model as `transformers` loads it. A folder comes as a zip."""

    def check(self, job_id: str, spec: Mapping[str, Any]) -> None:
        if is_fine_tuned(spec) and self.format != "merged":
            remedy = "Use `--merged`, whose folder `transformers` and the servers built on it load."
            raise SpecError.at("format", f"job {job_id} is a fine-tuned model. {remedy}")
        if self.format == "merged" and not is_fine_tuned(spec):
            message = f"`merged` is for a job with `model.pretrained`, and job {job_id} has none."
            raise SpecError.at("format", message)
        if spec["task"] in ("tabular", "wgan") and spec["data"]["kind"] == "table":
            raise SpecError.at(
                "",
                f"Job {job_id} makes rows, whose rules and made-up columns are no part of its "
                "network, so an export could not give them. Use `sample`.",
            )

    def order(self) -> dict[str, Any]:
        return {"kind": "export"}


class EvaluateRequest(_OfACheckpoint):
    """The final scores of a GAN's images, for which a job of its own is queued."""

    n: Annotated[int, Field(ge=10, le=1_000_000), NUMERIC] = 50_000
    """How many samples to score, against at most as many real images."""
    features: ModelSource | None = None
    """The DINOv2 model. Left out: the job's `eval.features`, or else facebook/dinov2-small."""

    def check(self, job_id: str, spec: Mapping[str, Any]) -> None:
        if not makes_images(spec):
            raise SpecError.at("", f"Job {job_id} is no GAN of images. `show` has its scores.")
        if spec["privacy"]:
            raise SpecError.at(
                "",
                f"Job {job_id} is private, and is scored only as it trains, by `eval.features` on "
                "a public `eval.data`. To score it elsewhere, use `sample --out FOLDER/`.",
            )

    def changes(self, job_id: str, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what turns a fork of the job into its evaluation."""
        evaluation = {"only": True, "feature_samples": self.n, "feature_size": None}
        if self.features or not spec["eval"].get("features"):
            source = self.model_dump(exclude_none=True).get("features", USUAL_FEATURES)
            evaluation |= {"features": source, "revision": None}
        return {
            **dict.fromkeys(("targets", "publish_as", "early_stopping")),
            "name": f"Scores of {spec['name'] or job_id}"[:200],
            "steps": 1,
            "eval": evaluation,
            "resources": {"hosts": 1, "replicas": None, "sharding": "none"},
            "guard": {"stall_seconds": 1e6},  # its one step may take hours
        }


def makes_images(spec: Mapping[str, Any]) -> bool:
    """True for a GAN of images, or one whose module brings data of a kind not yet known."""
    return spec["task"] == "wgan" and spec["data"]["kind"] in ("images", None)


def is_fine_tuned(spec: Mapping[str, Any]) -> bool:
    return bool(spec["model"]["architecture"] == "pretrained")


def model_uploads(spec: Mapping[str, Any]) -> dict[str, str]:
    """Returns the ids of the uploads that a checkpoint's model needs: its code, or its base."""
    needed = (CODE_FILE, PRETRAINED_FILE) if spec["model"].get("lora") else (CODE_FILE,)
    return {file: digest for file, digest in uploads_of(spec).items() if file in needed}


def sample_formats(spec: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the formats that the job's samples may have, the default first."""
    if spec["task"] == "custom":  # its module's samples may have any shape
        return _SAMPLE_FORMATS["points"]
    kind = "text" if spec["task"] == "language_model" else spec["data"]["kind"]
    if makes_images(spec) and not kind:
        return (*dict.fromkeys(_SAMPLE_FORMATS["points"] + _SAMPLE_FORMATS["images"]),)
    return _SAMPLE_FORMATS.get(kind, _SAMPLE_FORMATS["points"])


def no_checkpoint(job_id: str, state: str, step: int | str | None, steps: list[int]) -> str:
    """Returns the message for a job that lacks the checkpoint that was asked for."""
    lacks = "evaluated checkpoint" if step == "best" else f"checkpoint at step {step}"
    lacks = "result" if step is None else lacks
    others = f"Ask for a checkpoint with `--step`: {', '.join(map(str, steps))}."
    return f"Job {job_id} is {state} and has no {lacks}. {others if steps else ''}".strip()


def preferred_engine(
    order: Mapping[str, Any], spec: Mapping[str, Any], trained_on: EngineName | None
) -> EngineName | None:
    """Only TensorFlow writes exports, and a user's code may suit only the engine that it ran on."""
    if order["kind"] == "export" and not is_fine_tuned(spec):
        return "tensorflow"
    return trained_on if spec["model"]["architecture"] == "custom" else None
