"""A model as one function from named inputs, in the data's own units, for a standard server."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from keras import ops

from ..core.state import Tensor
from ..data.encoding import Array, Encoding
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding
from ..data.text import Tokens
from ..data.unchanged import INPUTS, Unchanged
from ..engines import load_backend
from ..engines.interface import Servable
from ..models.predictors import as_logits
from .loaded import LoadedModel
from .predictions import as_predictions

Inputs = Mapping[str, Tensor]
_TRIAL_EXAMPLES = 7
_OUTPUTS = {"classifier": "probabilities", "regression": "predictions"}


def write_export(path: Path, model: LoadedModel) -> None:
    load_backend().export(servable(model), path)


def servable(model: LoadedModel) -> Servable:
    network, encoding, task = model.network, model.encoding, model.spec.task
    random = np.random.default_rng(0)
    about = {"task": task, **{k: v for k, v in _names(encoding).items() if v}}
    if task == "wgan":
        latent = random.standard_normal((_TRIAL_EXAMPLES, network.inputs[0].shape[1]), np.float32)
        trial: dict[str, Array] = {"latent": latent}
        if encoding.classes:
            trial["label"] = np.arange(_TRIAL_EXAMPLES, dtype=np.int32) % len(encoding.classes)

        def generate(inputs: Inputs) -> Tensor:
            return network([*map(inputs.get, trial)] if encoding.classes else inputs["latent"])

        return Servable(generate, trial, "samples", about)
    if isinstance(encoding, Tokens):
        shape = _TRIAL_EXAMPLES, encoding.shape[0] - 1
        trial = {"tokens": random.integers(encoding.size, size=shape, dtype=np.int32)}
        return Servable(lambda it: as_logits(network(it["tokens"])), trial, "logits", about)

    categories: dict[str, list[str]] = {}
    encode: Callable[[Inputs], Tensor]
    if isinstance(encoding, TableEncoding):
        columns = dict(zip(_input_names(encoding), encoding.learnt, strict=True))
        codes = {n: random.integers(it.codes, size=_TRIAL_EXAMPLES) for n, it in columns.items()}
        trial = {name: it.cells(codes[name]) for name, it in columns.items()}
        categories = {
            n: [*map(str, c.values)] for n, c in columns.items() if c.type == "categorical"
        }
        about["columns"] = {name: column.name for name, column in columns.items()}

        def encode(inputs: Inputs) -> Tensor:
            parts = [part for n, column in columns.items() for part in _encoded(column, inputs[n])]
            return ops.concatenate(parts, axis=1)
    elif isinstance(encoding, Unchanged):
        batch = encoding.trial_batch(_TRIAL_EXAMPLES, random)
        paths = {_plain(path): path for path in batch if path.startswith(INPUTS)}
        trial = {name: batch[path] for name, path in paths.items()}

        def encode(inputs: Inputs) -> Tensor:
            return encoding.inputs_of({path: inputs[name] for name, path in paths.items()})
    else:
        scale, offset = (np.array(it, np.float32) for it in encoding.scale_and_offset)
        trial = {INPUTS: encoding.trial_batch(_TRIAL_EXAMPLES, random)[INPUTS] * scale + offset}

        def encode(inputs: Inputs) -> Tensor:
            if not model.spec.custom:  # a built-in model's file already takes the data's units
                return inputs[INPUTS]
            return (inputs[INPUTS] - offset) / np.where(scale == 0, 1, scale)

    def predict(inputs: Inputs) -> Tensor:
        outputs = network(encode(inputs))
        return as_predictions(outputs, encoding, task) if model.spec.custom else outputs

    return Servable(predict, trial, _OUTPUTS.get(task, "outputs"), about, categories)


def _names(encoding: Encoding) -> dict[str, object]:
    return {
        "classes": [*encoding.classes],
        "targets": [it.name for it in encoding.targets],
        "vocabulary": encoding.vocabulary if isinstance(encoding, Tokens) else None,
    }


def _input_names(table: TableEncoding) -> list[str]:
    names: list[str] = []
    for column in table.learnt:
        name = _plain(column.name)
        while name in names:
            name += f"_{len(names) + 1}"
        names.append(name)
    return names


def _plain(name: str) -> str:
    """Returns a name that TensorFlow and ONNX both leave as it is."""
    found = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return found if found[:1].isalpha() else f"column_{found}".rstrip("_")


def _encoded(column: Column, cells: Tensor) -> list[Tensor]:
    """Encodes a column as `TableEncoding.encode` does. Categories arrive as their codes, or -1."""
    codes, every = cells, np.arange(column.codes)
    if column.type != "categorical":
        middle = column.code(np.array([column.values[len(column.values) // 2]]))[0]
        edges = ops.convert_to_tensor(column.bounds[1:-1], "float64")
        below = ops.sum(ops.cast(cells[:, None] > edges, "int32"), axis=1)
        missing = len(column.values) if column.has_missing else int(middle)
        codes = ops.where(cells != cells, missing, below)

    def look_up(values: Array, unknown: float) -> Tensor:
        return ops.take(np.append(unknown, values).astype(np.float32), codes + 1)[:, None]

    parts = [look_up(column.scores(every, 0.5), 0)] if column.ranked else []
    if column.choices:
        is_chosen = look_up(column.choice(every), -1) == np.arange(column.choices, dtype=np.float32)
        parts.append(ops.cast(is_chosen, "float32"))
    return parts
