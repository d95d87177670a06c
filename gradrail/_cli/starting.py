"""`gradrail init`: a first spec for some data, with the usual settings explained."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from gradrail import GradrailError, SpecError
from gradrail._config import option
from gradrail._environment import can_read_tables
from gradrail._files import make_folder
from gradrail._formats import JSON_ENDINGS, Kind, can_be
from gradrail._http import DEFAULT_URL
from gradrail._spec import Spec, parse_spec
from gradrail._spec.base import Section
from gradrail._spec.data import KINDS, SYNTHESIS_FIELDS
from gradrail._spec.uploads import DATASET_FILE
from gradrail._uploads import kind_of_path, packed
from gradrail.resources import DataPreview

from .terminal import say, say_preview

_PREVIEW = "gradrail.trainer.results.preview:preview"
_USUAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SET = ("steps", "batch_size")
_OFFERED = ("model", "lipschitz", "optimizer", "clipping", "resources", "checkpoints", "guard")
_OFFERED_OF_DATA = {
    "images": ("size", "flip", "holdout"),
    "table": ("columns", "separator", "encoding", "holdout"),
    "points": ("holdout",),
    "text": ("tokens", "encoding", "holdout"),
    "records": ("prompt", "completion", "encoding", "holdout"),
}
_MODULE = '''"""An autoencoder to start from. Put your own model and loss in its place."""

import math

import keras
from keras import layers, ops


def model(shape, width=128, latent=8):
    """`shape` is one example's. `model.options` in the spec can set the other arguments."""
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Flatten(),
            layers.Dense(width, activation="relu", name="encoder"),
            layers.Dense(latent, name="code"),
            layers.Dense(width, activation="relu", name="decoder"),
            layers.Dense(math.prod(shape), name="output"),
            layers.Reshape(shape),
        ]
    )


def loss(model, inputs, labels):
    """Returns one value for each example. `labels` is None if the data has none.

    Every entry becomes a metric, and `loss` is minimised. Draw random numbers with `keras.random`.
    """
    errors = ops.reshape(model(inputs) - inputs, (ops.shape(inputs)[0], -1))
    return {
        "loss": ops.mean(ops.square(errors), axis=1),
        "largest_error": ops.max(ops.abs(errors), axis=1),
    }
'''


def init(
    data: Annotated[
        Path | None, Parameter(help="A file or folder. Left out: the built-in digits.")
    ] = None,
    /,
    *,
    task: Annotated[
        Literal["wgan", "gan", "tabular", "language_model", "classifier", "regression", "custom"]
        | None,
        Parameter(
            help="Left out: `language_model` for text, `tabular` for a table with no --label, and "
            "else `wgan`. `custom` also writes a module."
        ),
    ] = None,
    label: Annotated[
        str | None,
        Parameter(
            help="The column to predict, or to condition a WGAN on.", allow_leading_hyphen=True
        ),
    ] = None,
    pretrained: Annotated[
        str | None,
        Parameter(
            help="A language model on the Hugging Face hub to fine-tune. Left out: "
            f"{_USUAL_MODEL} for a JSONL file, and else none."
        ),
    ] = None,
    out: Annotated[Path, Parameter(help="The file, which must be new.")] = Path("job.yaml"),
    url: Annotated[str, option("URL", "The server, whose schema editors get.")] = DEFAULT_URL,
) -> None:
    """Write a commented spec to start from."""
    task = "wgan" if task == "gan" else task
    found: Kind = kind_of_path(data) if data else "images"
    if data and task in (None, "language_model") and data.name.lower().endswith(JSON_ENDINGS):
        pretrained = pretrained or _USUAL_MODEL
    if pretrained and (task := task or "language_model") != "language_model":
        raise SpecError.at("--pretrained", "is for a language model. Leave `--task` out.")
    if not task:
        is_plain = found in ("text", "table") and not label
        task = "wgan" if not is_plain else "language_model" if found == "text" else "tabular"
    kind: Kind = "text" if task == "language_model" else "table" if found == "text" else found
    if not can_be(found, kind):
        raise SpecError.at("--task", f"a language model needs text, and this is {KINDS[found]}.")
    if task in ("classifier", "regression") and kind == "table" and not label:
        raise SpecError.at("--label", "is required for a table. Name the column to predict.")
    source: dict[str, Any] = {"builtin": "digits"}
    if data:
        source = {"path": os.path.relpath(data, out.parent), "kind": kind}
    if label:
        source |= {"label": label} | ({"conditional": True} if task == "wgan" else {})
    module, files = out.with_suffix(".py"), {}
    code = {"code": {"path": module.name}} if task == "custom" else {}
    model = {"model": {"pretrained": pretrained, "lora": {}}} if pretrained else {}
    is_image_gan = data and (task, kind) == ("wgan", "images")
    objective = {"objective": "relativistic"} if is_image_gan else {}
    spec = parse_spec({"task": task, "data": source, **code, **model, **objective})
    for path in filter(os.path.lexists, [out, *[module] * bool(code)]):
        raise GradrailError(f"{path} exists, and is left alone. Name another with --out.")
    table = _preview(spec, data) if data and kind == "table" else DataPreview(kind=kind)
    files[out] = "".join(f"{line}\n" for line in _lines(spec, source, url, table))
    if code:
        if module == out:
            raise SpecError.at("--out", "names the spec, so it cannot end in `.py`.")
        files[module] = _MODULE
    make_folder(out.parent)
    for path, text in files.items():
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    say_preview(table)
    first = "Mend the above, and train" if table.problems else "Train"
    say(f"Wrote {' and '.join(map(str, files))}. {first} it with `gradrail run {out}`.")


def _preview(spec: Spec, path: Path) -> DataPreview:
    if not can_read_tables():
        note = "To see the columns' types here, install the `trainer` extra. A job logs them too."
        return DataPreview(kind="table", warnings=[note])
    with packed(path, lambda *_: None) as (name, file), TemporaryDirectory() as folder:
        with (copy := Path(folder, DATASET_FILE)).open("wb") as target:
            shutil.copyfileobj(file, target)
        found: DataPreview = resolve_name(_PREVIEW)(spec, copy, name)
    return found


def _table_lines(table: DataPreview) -> Iterator[str]:
    if typed := [column for column in table.columns if column.type]:
        yield "  # The columns are read like this. To change one, list it under `columns`."
    for column in typed:
        yield f"  #   {f'{_quoted(column.name)}: {column.type}':44}  # {column.why}"
    if table.rules:
        yield "  # These hold in all rows, and are kept unless `find_rules` is false."
    yield from (f"  #   - {rule if rule.isprintable() else _quoted(rule)}" for rule in table.rules)


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _lines(spec: Spec, source: dict[str, Any], url: str, table: DataPreview) -> Iterator[str]:
    yield f"# yaml-language-server: $schema={' '.join(url.split()).rstrip('/')}/schema.json"
    yield "# Lines that are commented out show the defaults for this data."
    yield _line(spec, "task")
    if spec.code:
        yield f"code: {{path: {json.dumps(spec.code.path)}}}  # It travels with the job."
    yield "data:"
    yield from (f"  {_line(spec.data, field)}" for field in source)
    offered = _OFFERED_OF_DATA["records" if spec.pretrained else str(spec.data.kind)]
    yield from (f"  # {_line(spec.data, field)}" for field in offered)
    if spec.makes_rows and spec.data.kind == "table":
        yield from (f"  # {_line(spec.data, field)}" for field in SYNTHESIS_FIELDS)
    yield from _table_lines(table)
    yield from (_line(spec, field) for field in _SET)
    if spec.task == "wgan" and spec.data.kind == "images":
        yield from (_line(spec, "objective"), f"# {_line(spec, 'augment')}")
    if spec.pretrained:
        yield "model:"
        yield from (
            f"  {_line(spec.model, it)}" for it in ("pretrained", "lora", "sequence_length")
        )
    for name in _OFFERED[1:] if spec.pretrained else _OFFERED:
        if section := getattr(spec, name, None):
            yield f"\n# {name}:"
            yield from (f"#   {_line(section, field)}" for field in type(section).model_fields)


def _line(section: Section, field: str) -> str:
    """Returns the field as a line of YAML, with its description as a comment.

    Values other than plain words are written as JSON: it is valid YAML, and cannot be misread.
    """
    value = section.model_dump(mode="json")[field]
    is_word = isinstance(value, str) and field not in ("path", "label", "pretrained")
    text = value if is_word else _quoted(value)
    meaning = " ".join((type(section).model_fields[field].description or "").split())
    return f"{f'{field}: {text}':26}  # {meaning}" if meaning else f"{field}: {text}"
