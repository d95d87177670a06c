"""The sections of a spec that name a file for the client to upload."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from .base import Name, Section, as_text, conflict
from .data import Address

DATASET_FILE, EVAL_DATASET_FILE = "dataset", "eval-dataset"
CODE_FILE, START_WEIGHTS_FILE = "code", "weights"
PRETRAINED_FILE, TOKENIZER_FILE, FEATURES_FILE = "pretrained", "tokenizer", "features"
# Where each upload stands in a spec, by the trainer's filename for it.
PLACES = {
    DATASET_FILE: ("data",),
    EVAL_DATASET_FILE: ("eval", "data"),
    CODE_FILE: ("code",),
    START_WEIGHTS_FILE: ("model", "weights"),
    PRETRAINED_FILE: ("model", "pretrained"),
    TOKENIZER_FILE: ("model", "tokenizer"),
    FEATURES_FILE: ("eval", "features"),
}
MODEL_FOLDERS = (PRETRAINED_FILE, TOKENIZER_FILE, FEATURES_FILE)
# What a trainer needs to build the networks. A gang's other hosts get only these.
NETWORK_FILES = (CODE_FILE, START_WEIGHTS_FILE, PRETRAINED_FILE)
WEIGHTS_ENDINGS = (".keras", ".weights.h5")


class Upload(Section):
    path: Annotated[Address, BeforeValidator(as_text)] | None = None
    """A file or folder, relative to the spec file. The client uploads it, and posts `dataset`."""
    dataset: Name | None = None
    """The id of an upload, which is the SHA-256 digest of its content."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.dataset):
            raise conflict("", "needs either `path` or `dataset`. Write {path: FILE}.")
        return self


class EvalData(Upload):
    """A separate set to evaluate on, which is read as `data` is. Give `path` or `dataset`."""


class Code(Upload):
    """Your module: a `.py` file, or a folder that holds it. Only a worker that was started with
    `--allow-code` runs it."""


class StartWeights(Upload):
    """A `.keras` or `.weights.h5` file, whose weights are loaded into your model before step 1."""


def section_at(document: Mapping[str, Any], place: tuple[str, ...]) -> dict[str, Any]:
    """Returns the mapping at that place, or an empty one if there is none."""
    found: Any = document
    for key in place:
        found = found.get(key) if isinstance(found, Mapping) else None
    return dict(found) if isinstance(found, Mapping) else {}


def with_section(
    document: Mapping[str, Any], place: tuple[str, ...], section: Any
) -> dict[str, Any]:
    first, *rest = place
    inner = with_section(document[first], tuple(rest), section) if rest else section
    return {**document, first: inner}


def uploads_of(spec: Mapping[str, Any]) -> dict[str, str]:
    """Returns the id of each upload in a resolved spec, keyed by the trainer's filename for it."""
    ids = {file: section_at(spec, place).get("dataset") for file, place in PLACES.items()}
    return {file: dataset for file, dataset in ids.items() if dataset}


def with_sources(
    document: dict[str, Any], change: Callable[[str, str], dict[str, str]]
) -> dict[str, Any]:
    """Returns the spec with each `path` replaced by the fields of `change(field, path)`."""
    for place in PLACES.values():
        section = section_at(document, place)
        if isinstance(path := as_text(section.pop("path", None)), str) and path:
            fields = change(".".join([*place, "path"]), path)
            document = with_section(document, place, section | fields)
    return document


def anchored(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the spec with its relative paths resolved against `folder`."""
    return with_sources(
        document,
        lambda _, path: {"path": str(folder / os.path.expanduser(path))},  # noqa: PTH111
    )
