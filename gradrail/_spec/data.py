"""What a job trains on, and how that is read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gradrail._formats import Kind, kind_by_name

from .base import NO_CONTROL_CHARACTERS, NUMERIC, Label, Section, choice, conflict, variant_of

SOURCES = ("builtin", "path", "dataset", "uri")
KINDS = {"images": "images", "table": "a table", "points": "points"}
MAX_COLUMNS = 1000
MAX_SIDE = 1024
_IMAGE_FIELDS = ("size", "crop", "flip", "channels")
_TABLE_FIELDS = ("columns", "separator", "decimal", "encoding", "sheet", "header_row")


def _as_text(value: Any) -> Any:
    """YAML reads a column named 2024, or a marker such as -999, as a number."""
    return str(value) if type(value) in (int, float) or isinstance(value, Path) else value


Name = Annotated[Label, BeforeValidator(_as_text)]
Address = Annotated[str, Field(min_length=1, max_length=4096, pattern=NO_CONTROL_CHARACTERS)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE), NUMERIC]


class Column(Section):
    """How one column of a table is read. `NAME: TYPE` is short for `NAME: {type: TYPE}`."""

    type: Literal["auto", "numeric", "integer", "date", "categorical", "id", "ignore"] = "auto"
    """An `id` is not learnt, and samples number it from 1. `ignore` leaves the column out."""
    format: Label | None = None
    """For dates, a `strptime` format such as `%d/%m/%Y`."""
    missing: Annotated[list[Name], Field(max_length=100)] = Field(default=[])
    """More values that stand for a missing one, such as -999."""
    min: Annotated[float, NUMERIC] | None = None
    """Smaller numbers are read as this."""
    max: Annotated[float, NUMERIC] | None = None
    """Larger numbers are read as this."""

    @model_validator(mode="after")
    def _suits_the_type(self) -> Self:
        if self.format and self.type not in ("auto", "date"):
            raise conflict("format", f"is for dates, not for `type: {self.type}`. Remove it.")
        for field in ("min", "max"):
            if getattr(self, field) is not None and self.type not in ("auto", "numeric", "integer"):
                raise conflict(field, f"is for numbers, not for `type: {self.type}`. Remove it.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise conflict("min", f"{self.min} is above `max` ({self.max}). Swap them.")
        return self


class Data(Section):
    """What to train on. Give exactly one of `builtin`, `path`, `dataset` and `uri`."""

    builtin: Literal["digits", "eight_gaussians", "twenty_five_gaussians", "swiss_roll"] | None = (
        None
    )
    """A data set that comes with Gradrail."""
    path: Annotated[Address, BeforeValidator(_as_text)] | None = None
    """A file or folder, relative to the spec file. The client uploads it, and posts `dataset`."""
    dataset: Name | None = None
    """The id of an uploaded dataset."""
    uri: Address | None = None
    """A file, folder or pattern that the worker reads, under a prefix that it allows."""
    kind: Kind | None = None
    """What the data holds, which picks the other defaults. Left out: told from the data."""
    conditional: bool = False
    """Whether the networks are told each example's class, so that samples can be asked by class."""
    label: Name | None = None
    """The column, `.npz` array or TFRecord feature that holds the class."""
    feature: Name | None = None
    """The `.npz` array or TFRecord feature that holds the examples."""
    holdout: Annotated[float, Field(ge=0, le=0.5), NUMERIC] = 0.05
    """The share of examples kept from training, on which the critic's gap is measured."""
    size: (
        Annotated[
            list[Side],
            Field(min_length=2, max_length=2),
            BeforeValidator(lambda size: size if isinstance(size, list) else [size, size]),
        ]
        | None
    ) = None
    """Images: `[height, width]`, or one number for both. Left out: told from the images."""
    crop: Literal["center", "random", "none"] = "center"
    """Images: which part of one fills `size`. With `none` the whole is stretched."""
    flip: bool = False
    """Images: whether to mirror half of them left to right, anew at each use."""
    channels: Literal[1, 3] | None = None
    """Images: grey or colour. Left out: grey only if all of them are."""
    columns: Annotated[
        dict[Name, Annotated[Column, variant_of("type", "auto")]], Field(max_length=MAX_COLUMNS)
    ] = Field(default={})
    """Tables: overrides, by the column's name."""
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Tables: the character between cells. Left out: told from the first rows."""
    decimal: Literal[".", ","] | None = None
    """Tables: the decimal mark. Left out: told from the numbers."""
    encoding: Label = "utf-8"
    """Tables: the text's encoding, such as `cp1252` or `utf-16`."""
    sheet: Name | None = None
    """Tables: the worksheet, if several hold data."""
    header_row: Annotated[int, Field(ge=0, le=1_000_000), NUMERIC] | None = None
    """Tables: the row of column names, from 1; 0 if there is none. Left out: the first full row."""

    @model_validator(mode="before")
    @classmethod
    def _tell_the_kind(cls, values: Any) -> Any:
        return {**values, "kind": kind_of(values)} if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = [source for source in SOURCES if getattr(self, source)]
        if not given:
            raise conflict("", "names no data. Write {path: FILE} or {builtin: digits}.")
        if given[1:]:
            raise conflict(given[1], f"cannot go with `{given[0]}`. Keep one of the two.")
        if self.uri and not is_address(self.uri):
            remedy = "Write it in full, as gs://BUCKET/FOLDER or file:///FOLDER, with no `..`."
            raise conflict("uri", f"{self.uri!r:.80} is not allowed. {remedy}")
        return self

    @model_validator(mode="after")
    def _options_suit_the_kind(self) -> Self:
        for kind, fields in (("images", _IMAGE_FIELDS), ("table", _TABLE_FIELDS)):
            for field in fields:
                is_set = getattr(self, field) != Data.model_fields[field].default
                if is_set and self.kind not in (None, kind):
                    raise conflict(field, f"is for {KINDS[kind]}, but {self.what}. Remove it.")
        if self.conditional and self.kind == "table" and not self.label:
            raise conflict("label", "is required with `conditional`. Name the column of classes.")
        if self.conditional and self.builtin == "swiss_roll":
            raise conflict("conditional", "`swiss_roll` has no classes. Remove it.")
        if self.separator and self.separator in '"\r\n':
            raise conflict("separator", f"{self.separator!r} cannot part cells. Use another.")
        try:
            "a".encode(self.encoding)  # this also refuses codecs that are not for text
        except (LookupError, UnicodeError):
            remedy = "Use one such as utf-8, utf-16 or cp1252."
            raise conflict("encoding", f"{self.encoding!r:.60} is not known. {remedy}") from None
        return self

    @property
    def what(self) -> str:
        return f"{f'`{self.builtin}`' if self.builtin else 'the data'} is {KINDS[str(self.kind)]}"


def is_address(uri: str) -> bool:
    """Whether it is complete, and cannot lead out from under the prefix that it begins with."""
    detour = re.search(r"::|(^|/|\\|%2f|%5c)(\.|%2e){2}(/|\\|%2f|%5c|$)", uri, re.I)
    return bool(re.match(r"(?!file:)\w+://|(file://)?/", uri)) and not detour


def kind_of(data: dict[str, Any]) -> Any:
    """The kind, as far as the spec alone tells. For an upload, the server fills it in."""
    if data.get("builtin"):
        return "images" if choice(data["builtin"]) == "digits" else "points"
    if not data.get("kind") and isinstance(uri := data.get("uri"), str):
        return kind_by_name(uri)
    return choice(data.get("kind"))


def is_allowed(uri: str, prefixes: Iterable[str]) -> bool:
    """A prefix is a whole folder: `/data` allows `/data/faces`, and not `/database`."""
    return is_address(uri) and as_folder(uri).startswith(tuple(map(as_folder, prefixes)))


def as_folder(address: str) -> str:
    return f"{address.removeprefix('file://').rstrip('/')}/"


def anchored(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The spec, with a relative `data.path` taken from `folder`."""
    data = document.get("data")
    if not (
        isinstance(data, dict) and isinstance(path := _as_text(data.get("path")), str) and path
    ):
        return document
    return {**document, "data": {**data, "path": str(folder / os.path.expanduser(path))}}  # noqa: PTH111
