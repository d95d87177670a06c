"""Runs a trained model on new examples."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from gradrail._spec.data import MAX_COLUMNS

from ..core.state import Tensor
from ..data.dataset import Dataset
from ..data.encoding import Array, Encoding
from ..data.tables.columns import Column
from ..data.tables.parquet import renamed
from ..data.tables.table import TableEncoding
from ..errors import InputError
from ..models.custom import as_tensors
from ..models.predictors import as_logits, as_rows
from .rows import write_rows

_CHUNK, _SMALL_CHUNK = 128, 8
# From examples, as a data set holds them, to probabilities or values.
Predict = Callable[[Array], Array]


def by_exported_model(model: Callable[[Array], Tensor], encoding: Encoding) -> Predict:
    def predict(examples: Array) -> Array:
        if isinstance(encoding, TableEncoding):
            examples = encoding.encode(examples, np.random.default_rng(0))
        # A compiled model is traced for each size of batch, so there are only two.
        size = _SMALL_CHUNK if len(examples) <= _SMALL_CHUNK else _CHUNK
        padded = np.zeros((size, *examples.shape[1:]), np.float32)
        padded[: len(examples)] = examples
        return np.asarray(model(padded))[: len(examples)]

    return predict


def by_own_model(model: keras.Model, encoding: Encoding, task: str) -> Predict:
    def predict(examples: Array) -> Array:
        batch = encoding.batch(examples, None, np.random.default_rng(0))
        return np.asarray(
            as_predictions(model(encoding.inputs_of(as_tensors(batch))), encoding, task)
        )

    return predict


def as_predictions(outputs: Any, encoding: Encoding, task: str) -> Tensor:
    """Turns the outputs of a user's model into probabilities, or values in the label's units."""
    if task == "classifier":
        return ops.softmax(as_logits(outputs))
    if task == "custom":
        return outputs if ops.is_tensor(outputs) else as_rows(outputs)
    scale, offset = (it.astype(np.float32) for it in encoding.target_scale_and_offset)
    return as_rows(outputs) * scale + offset


def write_predictions(path: Path, predict: Predict, data: Dataset, task: str) -> None:
    """Writes an array, or a row for each example that begins with its file or its number."""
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
        _class_column(name, data.encoding)
        if cells.dtype == object
        else Column(name=name, type="numeric")
        for name, cells in head.items()
        if name != first.name
    ]
    table = TableEncoding(shape=[len(head)], columns=[first, *columns])
    write_rows(path, table, chain([head], chunks))


def _class_column(name: str, encoding: Encoding) -> Column:
    """Returns a column for classes, with the type that the job's labels had."""
    if isinstance(encoding, TableEncoding) and encoding.label:
        return renamed(encoding.by_name[encoding.label], name)
    are_numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", it) for it in encoding.classes)
    if are_numbers:
        return Column(name=name, type="integer")
    return Column(name=name, type="categorical", values=[*encoding.classes])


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
