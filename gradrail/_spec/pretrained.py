"""How a spec names a pretrained model: by its name on the Hugging Face hub, or as a folder."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from .base import as_text, conflict
from .uploads import PLACES, Upload

HUB_NAME = re.compile(r"(?!.*\.\.)[A-Za-z0-9][\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
# Stands for an uploaded folder among the names of models. No name on the hub has a colon.
UPLOADED = ":uploaded"
_HUB_PAGE = "https://huggingface.co/"


class ModelFolder(Upload):
    """A model's folder, as `save_pretrained` writes it. Its weights must be in safetensors."""


def _name_or_folder(value: Any, _: ValidatorFunctionWrapHandler) -> "str | ModelFolder":
    if isinstance(value, dict | ModelFolder):
        return ModelFolder.model_validate(value)
    name = value.strip().removeprefix(_HUB_PAGE).rstrip("/") if isinstance(value, str) else ""
    if not HUB_NAME.fullmatch(name):
        raise conflict(
            "",
            f"{value!r:.80} is not a name on the Hugging Face hub, such as "
            "HuggingFaceTB/SmolLM2-135M. For a folder, write {path: FOLDER}.",
        )
    return name


ModelSource = Annotated[str | ModelFolder, WrapValidator(_name_or_folder)]
Revision = Annotated[
    str,
    Field(max_length=100, pattern=r"^[A-Za-z0-9_-]+([./][A-Za-z0-9_-]+)*$"),
    BeforeValidator(as_text),
]


class PretrainedUse(NamedTuple):
    """The one pretrained model that a job reads."""

    file: str
    """The key in `PLACES` of the field that names it."""
    source: str | ModelFolder
    revision: str | None

    @property
    def field(self) -> str:
        return ".".join(PLACES[self.file])

    @property
    def name(self) -> str:
        """Returns what an operator's `--allow-model` is compared with."""
        return self.source.lower() if isinstance(self.source, str) else UPLOADED

    def pinned(self, revision: str) -> dict[str, Any]:
        """Returns a merge patch that sets the spec's revision."""
        return {PLACES[self.file][0]: {"revision": revision}}


def is_model_allowed(name: str, allowed: list[str]) -> bool:
    """`allowed` has names and owners in lower case. If it is empty, every model is allowed."""
    return not allowed or name in allowed or name.partition("/")[0] in allowed
