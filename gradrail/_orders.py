"""What the client or a worker asks of a model process, and what that answers."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from ._protocol import (
    ADAPTER_FILE,
    ENCODING_FILE,
    HUB_FILES,
    HUB_WEIGHTS_FILE,
    MODEL_FILE,
    WEIGHTS_FILE,
    WorkerConfig,
)
from .resources import Resource

# The files of a checkpoint from which its model is loaded. It has only some of them.
MODEL_FILES = (ENCODING_FILE, MODEL_FILE, WEIGHTS_FILE, ADAPTER_FILE, HUB_WEIGHTS_FILE, *HUB_FILES)
MAX_LOADED_MODELS = 4


class ModelOrder(Resource):
    folder: Path
    """Holds a checkpoint's `MODEL_FILES`, and the job's `model_uploads`. It never changes."""
    out: Path
    """The file to write, whose extension gives the format."""
    spec: dict[str, Any]
    filenames: dict[str, str] = Field(default={})
    """The user's name for each upload."""
    worker_config: WorkerConfig = WorkerConfig()
    data: Path | None = None
    """The upload `DATASET_FILE`, if it is not in `folder`."""
    max_bytes: int | None = None


class SampleOrder(ModelOrder):
    kind: Literal["samples"] = "samples"
    count: int
    seed: int
    label: str | None = None
    prompt: str | None = None
    system: str | None = None
    temperature: float | None = None
    where: list[str] = Field(default=[])
    truncation: float = 1.0
    interpolate: bool = False


class PredictOrder(ModelOrder):
    kind: Literal["predictions"] = "predictions"
    is_json: bool = False
    """True if the data is the `rows` of a request, and no file of the user's."""


class ExportOrder(ModelOrder):
    kind: Literal["export"] = "export"


class PreviewOrder(ModelOrder):
    """Asks how a job would read its data. It needs no model."""

    kind: Literal["preview"] = "preview"


Order = SampleOrder | PredictOrder | ExportOrder | PreviewOrder
ORDER: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="kind")])


class Outcome(Resource):
    refusal: str | None = None
    """What is wrong with the order, or with the user's code."""
    failure: str | None = None
    """Any other reason why no file was written."""
