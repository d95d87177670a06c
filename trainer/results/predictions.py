"""Runs a trained model on new examples, for `gradrail predict`."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import keras
import numpy as np
from keras import ops

from gradrail._spec.data import MAX_COLUMNS

from ..data.dataset import Dataset
from ..data.encoding import Array, Encoding
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding
from ..data.tables.writing import write_csv
from ..errors import InputError
from ..models.custom import as_tensors
from ..models.predictors import as_logits, as_rows

_CHUNK = 250
# From examples, as a data set holds them, to probabilities or values.
Predict = Callable[[Array], Array]


def by_exported_model(model: keras.Model, encoding: Encoding) -> Predict:
    def predict(examples: Array) -> Array:
        if isinstance(encoding, TableEncoding):
            examples = encoding.encode(examples, np.random.default_rng(0))
        return np.asarray(model(examples.astype(np.float32)))

    return predict


def by_own_model(model: keras.Model, encoding: Encoding, task: str) -> Predict:
    def predict(examples: Array) -> Array:
        batch = encoding.batch(examples, None, np.random.default_rng(0))
        outputs = model(encoding.inputs_of(as_tensors(batch)))
        if task == "classifier":
            return np.asarray(ops.softmax(as_logits(outputs)))
        if task == "custom":
            return np.asarray(outputs if ops.is_tensor(outputs) else as_rows(outputs))
        scale, offset = encoding.target_scale_and_offset
        return np.asarray(np.asarray(as_rows(outputs)) * scale + offset, np.float32)

    return predict


def write_predictions(path: Path, predict: Predict, data: Dataset, task: str) -> None:
    """Writes an array, or a CSV row for each example that begins with its file or its number."""
    count, random = len(data.examples), np.random.default_rng(0)
    parts = np.split(np.arange(count), range(_CHUNK, count, _CHUNK))
    outputs = (predict(data.take(indices, random)) for indices in parts)
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, np.concatenate([*outputs]), allow_pickle=False)
        return
    first = (
        Column(name="file", type="categorical")
        if data.names
        else Column(name="example", type="integer")
    )
    names = np.array(data.names, object) if data.names else np.arange(count) + 1.0
    chunks: Iterator[dict[str, Array]] = (
        {first.name: names[indices], **_cells(found, data.encoding, task)}
        for indices, found in zip(parts, outputs, strict=True)
    )
    head = next(chunks)
    columns = [
        Column(name=name, type="categorical" if cells.dtype == object else "numeric")
        for name, cells in head.items()
    ]
    table = TableEncoding(shape=[len(columns)], columns=[first, *columns[1:]])
    write_csv(path, table, chain([head], chunks))


def _cells(outputs: Array, encoding: Encoding, task: str) -> dict[str, Array]:
    rows = outputs.reshape(len(outputs), -1)
    if task == "classifier":
        classes, chances = np.array([*encoding.classes], object), rows.astype(np.float64).round(6)
        each = {f"p({name})": column for name, column in zip(classes, chances.T, strict=True)}
        return {"predicted": classes[rows.argmax(axis=1)], **each}
    if rows.shape[1] > MAX_COLUMNS:
        raise InputError(f"The model gives {rows.shape[1]:,} values for an example. Use `.npy`.")
    names = [f"predicted({target.name})" for target in encoding.targets]
    names = names or [f"output_{place}" for place in range(rows.shape[1])]
    return dict(zip(names if names[1:] else ["predicted"], rows.T, strict=True))
