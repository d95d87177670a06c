"""`gradrail init`: a first spec for some data, with the usual settings explained."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from gradrail import GradrailError, SpecError
from gradrail._config import option
from gradrail._files import make_folder
from gradrail._formats import Kind, can_be
from gradrail._http import DEFAULT_URL
from gradrail._spec import Spec, parse_spec
from gradrail._spec.base import Section
from gradrail._spec.data import KINDS
from gradrail._uploads import kind_of_path

from .terminal import say

_SET = ("steps", "batch_size")
_OFFERED = ("model", "lipschitz", "optimizer", "clipping", "resources", "checkpoints", "guard")
_OFFERED_OF_DATA = {
    "images": ("size", "flip", "holdout"),
    "table": ("columns", "separator", "encoding", "holdout"),
    "points": ("holdout",),
    "text": ("tokens", "encoding", "holdout"),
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
        Literal["wgan", "language_model", "classifier", "regression", "custom"] | None,
        Parameter(
            help="Left out: a language model for text, else a WGAN. `custom` also writes a module."
        ),
    ] = None,
    label: Annotated[
        str | None,
        Parameter(
            help="The column to predict, or to condition a WGAN on.", allow_leading_hyphen=True
        ),
    ] = None,
    out: Annotated[Path, Parameter(help="The file, which must be new.")] = Path("job.yaml"),
    url: Annotated[str, option("URL", "The server, whose schema editors get.")] = DEFAULT_URL,
) -> None:
    """Write a commented spec to start from."""
    found: Kind = kind_of_path(data) if data else "images"
    task = task or ("language_model" if found == "text" and not label else "wgan")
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
    spec = parse_spec({"task": task, "data": source, **code})
    files[out] = "".join(f"{line}\n" for line in _lines(spec, source, url))
    if code:
        if module == out:
            raise SpecError.at("--out", "names the spec, so it cannot end in `.py`.")
        files[module] = _MODULE
    for path in filter(os.path.lexists, files):
        raise GradrailError(f"{path} exists, and is left alone. Name another with --out.")
    make_folder(out.parent)
    for path, text in files.items():
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    say(f"Wrote {' and '.join(map(str, files))}. Train it with `gradrail run {out}`.")


def _lines(spec: Spec, source: dict[str, Any], url: str) -> Iterator[str]:
    yield f"# yaml-language-server: $schema={' '.join(url.split()).rstrip('/')}/schema.json"
    yield "# Lines that are commented out show the defaults for this data."
    yield _line(spec, "task")
    if spec.code:
        yield f"code: {{path: {json.dumps(spec.code.path)}}}  # It travels with the job."
    yield "data:"
    yield from (f"  {_line(spec.data, field)}" for field in source)
    yield from (f"  # {_line(spec.data, f)}" for f in _OFFERED_OF_DATA[str(spec.data.kind)])
    yield from (_line(spec, field) for field in _SET)
    for name in _OFFERED:
        if section := getattr(spec, name, None):
            yield f"\n# {name}:"
            yield from (f"#   {_line(section, field)}" for field in type(section).model_fields)


def _line(section: Section, field: str) -> str:
    """Returns the field as a line of YAML, with its description as a comment.

    Values other than plain words are written as JSON: it is valid YAML, and cannot be misread.
    """
    value = section.model_dump(mode="json")[field]
    is_word = isinstance(value, str) and field not in ("path", "label")
    text = value if is_word else json.dumps(value, ensure_ascii=not str(value).isprintable())
    meaning = " ".join((type(section).model_fields[field].description or "").split())
    return f"{f'{field}: {text}':26}  # {meaning}" if meaning else f"{field}: {text}"
