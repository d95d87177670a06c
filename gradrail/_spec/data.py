"""What a job trains on, and how that is read."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from gradrail._formats import Kind, kind_by_name

from .base import (
    NO_CONTROL_CHARACTERS,
    NUMERIC,
    Label,
    Name,
    Positive,
    Section,
    as_text,
    choice,
    conflict,
    variant_of,
)
from .columns import MAX_CLASSES, Column, Names
from .rules import MAX_RULES, Rule

SOURCES = ("builtin", "path", "dataset", "uri")
KINDS = {"images": "images", "table": "a table", "points": "points", "text": "text"}
BUILTIN_EXAMPLES = {
    "digits": 1797,
    **dict.fromkeys(("eight_gaussians", "twenty_five_gaussians", "swiss_roll"), 100_000),
}
MAX_VOCABULARY = 20_000
MAX_COLUMNS = 1000
MAX_SIDE = 1024
MAX_EXCLUDED = 5000
# These apply only to a job that makes synthetic rows.
SYNTHESIS_FIELDS = ("rules", "find_rules", "min_category_rows", "locale", "keep_format")
# The fields that apply only to some kinds of data, and those kinds.
_KINDS_OF_FIELDS = {
    **dict.fromkeys(("size", "crop", "flip", "channels"), ("images",)),
    **dict.fromkeys(("columns", "separator", "decimal", "sheet", "header_row"), ("table",)),
    **dict.fromkeys(SYNTHESIS_FIELDS, ("table",)),
    **dict.fromkeys(("tokens", "vocabulary", "prompt", "completion"), ("text",)),
    **dict.fromkeys(("conditional", "label", "classes"), ("images", "table", "points")),
    "encoding": ("table", "text"),
    "range": ("images", "points"),
}


def _numbered(classes: Any) -> Any:
    return [*range(min(classes, MAX_CLASSES + 1))] if type(classes) is int else classes


def _in_a_list(value: Any) -> Any:
    return [value] if type(value) is int else value


def _one_or_several(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        names = validate(value)
    except ValidationError:
        raise conflict("", f"{value!r:.60} is not a name, or a list of different ones.") from None
    return names if not isinstance(names, list) or names[1:] else next(iter(names), None)


Address = Annotated[str, Field(min_length=1, max_length=4096, pattern=NO_CONTROL_CHARACTERS)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE), NUMERIC]


class Data(Section):
    """What to train on. Give one of `builtin`, `path`, `dataset` and `uri`, or none if your module
    has a `dataset()`."""

    builtin: Literal["digits", "eight_gaussians", "twenty_five_gaussians", "swiss_roll"] | None = (
        None
    )
    """A data set that comes with Gradrail."""
    path: Annotated[Address, BeforeValidator(as_text)] | None = None
    """A file or folder, relative to the spec file. The client uploads it, and posts `dataset`."""
    dataset: Name | None = None
    """The id of an uploaded dataset."""
    uri: Address | None = None
    """A file, folder or pattern that the worker reads, under a prefix that it allows."""
    kind: Kind | None = None
    """What the data holds, which picks the other defaults. Left out: detected from the data."""
    conditional: bool = False
    """Whether the networks get each example's class, so that you can sample a chosen class."""
    label: Annotated[Name | Names | None, WrapValidator(_one_or_several)] = None
    """The column, `.npz` array or TFRecord feature that holds the class or the target. For
    `regression` and `custom`, it may be a list."""
    feature: Name | None = None
    """The `.npz` array or TFRecord feature that holds the examples."""
    classes: Annotated[Names, BeforeValidator(_numbered)] = Field(default=[])
    """With `privacy`: all of the classes. A number N stands for 0 to N - 1."""
    class_shares: Annotated[list[Positive], Field(max_length=MAX_CLASSES)] = Field(default=[])
    """With `privacy`: how often each class is generated, in any unit. Left out: equally."""
    range: (
        Annotated[
            list[Annotated[float, Field(ge=-1e30, le=1e30), NUMERIC]],
            Field(min_length=2, max_length=2),
        ]
        | None
    ) = None
    """With `privacy`: an array's lowest and highest value. Left out: 0 and 255 for 8 bits."""
    holdout: Annotated[float, Field(ge=0, le=0.5), NUMERIC] = 0.05
    """The share of examples held out for evaluation. For a text, its end is held out."""
    exclude: Annotated[
        list[Annotated[int, Field(ge=0, le=2**53), NUMERIC]],
        Field(max_length=MAX_EXCLUDED),
        BeforeValidator(_in_a_list),
        AfterValidator(lambda indices: sorted(set(indices))),
    ] = Field(default=[])
    """Examples to leave out, by their index from 0 in the data as you gave it. Tunable."""
    size: (
        Annotated[
            list[Side],
            Field(min_length=2, max_length=2),
            BeforeValidator(lambda size: size if isinstance(size, list) else [size, size]),
        ]
        | None
    ) = None
    """Images: `[height, width]`, or one number for both. Left out: chosen from the images."""
    crop: Literal["center", "random", "none"] = "center"
    """Images: how each is cropped to `size`. With `none` the whole image is stretched."""
    flip: bool = False
    """Images: whether to flip each left to right at random, half of the times it is used."""
    channels: Literal[1, 3] | None = None
    """Images: grey or colour. Left out: grey only if all of them are."""
    columns: Annotated[
        dict[Name, Annotated[Column, variant_of("type", "auto")]], Field(max_length=MAX_COLUMNS)
    ] = Field(default={})
    """Tables: overrides, by the column's name."""
    rules: Annotated[list[Rule], Field(max_length=MAX_RULES)] = Field(default=[])
    """Synthetic tables: what must hold in every row, such as `start <= end`,
    `total == price * quantity`, `together: [zip, city]` or `unique: [number]`."""
    find_rules: bool = True
    """Synthetic tables: whether rules that hold in all of the data are found, and kept too."""
    min_category_rows: Annotated[int, Field(ge=1, le=1000), NUMERIC] | None = None
    """Synthetic tables: a category, or an extreme number, that fewer rows have is not copied out.
    Left out: 5, or down to 2 for a table of under 500 rows."""
    locale: Annotated[str, Field(pattern=r"^[a-z]{2,3}(_[A-Z]{2})?$")] | None = None
    """Synthetic tables: Faker's locale for made-up values, such as `de_DE`. Left out: English."""
    keep_format: bool = False
    """Synthetic tables: whether a CSV of samples has the input's separator, encoding and formats.
    If not, it has commas, plain numbers and ISO 8601 dates."""
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Tables: the character between cells. Left out: detected from the first rows."""
    decimal: Literal[".", ","] | None = None
    """Tables: the decimal mark. Left out: detected from the numbers."""
    encoding: Label = "utf-8"
    """Tables and text: the encoding, such as `cp1252` or `utf-16`."""
    sheet: Name | None = None
    """Tables: the worksheet, if several hold data."""
    header_row: Annotated[int, Field(ge=0, le=1_000_000), NUMERIC] | None = None
    """Tables: the row of column names, from 1; 0 if there is none. Left out: the first full row."""
    tokens: Literal["characters", "bytes"] = "characters"
    """Text: whether the model predicts characters or UTF-8 bytes."""
    vocabulary: Annotated[str, Field(min_length=2, max_length=MAX_VOCABULARY)] | None = None
    """Text: the characters to know. Any other is read as U+FFFD. Left out: those of the text."""
    prompt: Name | None = None
    """Fine-tuning: the column or key of the prompts. Left out: `prompt`, or another usual name."""
    completion: Name | None = None
    """Fine-tuning: that of the completions. Left out: `completion`, or another usual name."""

    @model_validator(mode="before")
    @classmethod
    def _infer_kind(cls, values: Any) -> Any:
        return {**values, "kind": kind_of(values)} if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = [source for source in SOURCES if getattr(self, source)]
        if given[1:]:
            raise conflict(given[1], f"cannot go with `{given[0]}`. Keep one of the two.")
        if self.uri and not is_address(self.uri):
            remedy = "Write it in full, as gs://BUCKET/FOLDER or file:///FOLDER, with no `..`."
            raise conflict("uri", f"{self.uri!r:.80} is not allowed. {remedy}")
        return self

    @model_validator(mode="after")
    def _options_suit_the_kind(self) -> Self:
        for field, kinds in _KINDS_OF_FIELDS.items():
            is_set = getattr(self, field) != Data.model_fields[field].default
            if is_set and self.kind not in (None, *kinds):
                suited = " or ".join(KINDS[kind] for kind in kinds)
                raise conflict(field, f"is for {suited}, but {self.what}. Remove it.")
        if self.range and self.range[0] >= self.range[1]:
            raise conflict("range", f"{self.range} does not rise. Write [lowest, highest].")
        if len(self.class_shares) not in (0, len(self.classes)):
            raise conflict("class_shares", "needs one number for each of `data.classes`.")
        if self.vocabulary and self.tokens == "bytes":
            raise conflict("vocabulary", "cannot go with `tokens: bytes`. Keep one of the two.")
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
    def has_source(self) -> bool:
        return any(getattr(self, source) for source in SOURCES)

    @property
    def label_names(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def label_name(self) -> str | None:
        """Returns the label's name, or the first of several."""
        return next(iter(self.label_names), None)

    @property
    def what(self) -> str:
        return f"{f'`{self.builtin}`' if self.builtin else 'the data'} is {KINDS[str(self.kind)]}"


def is_address(uri: str) -> bool:
    """True if the address is absolute, and has no `..` or `::` with which to escape a prefix."""
    detour = re.search(r"::|(^|/|\\|%2f|%5c)(\.|%2e){2}(/|\\|%2f|%5c|$)", uri, re.I)
    return bool(re.match(r"(?!file:)\w+://|(file://)?/", uri)) and not detour


def kind_of(data: dict[str, Any]) -> Any:
    """Returns the kind of data, if the spec alone shows it. For an upload, the server sets it."""
    if data.get("builtin"):
        return "images" if choice(data["builtin"]) == "digits" else "points"
    if not data.get("kind") and isinstance(uri := data.get("uri"), str):
        return kind_by_name(uri)
    return choice(data.get("kind"))


def is_allowed(uri: str, prefixes: Iterable[str]) -> bool:
    """True if the address is under one of the prefixes.

    A prefix is a whole folder: `/data` allows `/data/faces`, and not `/database`.
    """
    return is_address(uri) and as_folder(uri).startswith(tuple(map(as_folder, prefixes)))


def as_folder(address: str) -> str:
    return f"{address.removeprefix('file://').rstrip('/')}/"
