"""Fits a module's `dataset()` to a task, and reads files of examples like it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gradrail._formats import format_of
from gradrail._spec import Spec
from gradrail._spec.columns import MAX_CLASSES
from gradrail._spec.data import MAX_VOCABULARY, Data

from ..errors import InputError
from .archives import Archive, File
from .arrays import Arrays, checked_labels, read_array, read_arrays
from .dataset import Dataset
from .encoding import Array
from .labels import GivenLabels, Labels, wants_classes
from .loading import from_arrays
from .own import SOURCE, as_records, own_dataset, whole_arrays
from .unchanged import INPUTS, LABELS, Unchanged


def load(spec: Spec, config: Data, make: Callable[[], Any]) -> Dataset:
    """Returns the module's data for the task. A WGAN's is read whole and scaled, like an upload."""
    data = own_dataset(make, is_private=bool(spec.privacy))
    if spec.task == "custom":
        return data
    is_read_whole = spec.task in ("wgan", "language_model")
    arrays = whole_arrays(data, (INPUTS, LABELS) if is_read_whole else (LABELS,))
    labels = [rows for path, rows in arrays.items() if path.startswith(LABELS)]
    if is_read_whole:
        inputs, *others = (rows for path, rows in arrays.items() if path.startswith(INPUTS))
        if others or labels[1:]:
            raise InputError(f"For `{spec.task}`, an example of `{SOURCE}` must be one array.")
        if spec.task == "wgan":
            return from_arrays(Arrays(SOURCE, inputs, next(iter(labels), None)), config)
        return _with_vocabulary(data, [inputs, *labels], spec)
    if not labels:
        raise InputError(f"For `{spec.task}`, `{SOURCE}` must give pairs of inputs and labels.")
    found = _labels(labels, SOURCE, config)
    if found.classes:
        found = _by_number(found, len(config.classes) if spec.privacy else None)
    encoding = data.encoding.model_copy(update={"classes": found.classes})
    return replace(data, encoding=encoding, labels=found.values)


def read_as(encoding: Unchanged, config: Data, upload: Path, name: str) -> Dataset:
    """Reads an `.npy`, or an `.npz` whose arrays are named as the parts of the inputs are."""
    wanted = {
        path: info
        for path, info in encoding.arrays.items()
        if config.conditional or path.startswith(INPUTS)
    }
    with upload.open("rb") as stream:
        found = _read_parts(File(name, stream), [*wanted], config)
    count = len(next(iter(found.values())))
    for path, info in wanted.items():
        if (shape := found[path].shape) != (count, *info.shape):
            raise InputError(
                f"{name} has an array of the shape {shape}, where `{SOURCE}` would have "
                f"{(count, *info.shape)}."
            )
    data = Dataset(
        as_records(found, np.dtype([(path, encoding.record[path]) for path in wanted])),
        encoding.model_copy(update={"classes": {}}),
    )
    labels = [rows for path, rows in found.items() if path.startswith(LABELS)]
    if not labels or isinstance(config, GivenLabels):
        return data
    values, classes = _labels(labels, name, config.model_copy(update={"exclude": []}))
    return replace(data, labels=values, encoding=encoding.model_copy(update={"classes": classes}))


def _read_parts(file: File, paths: list[str], config: Data) -> dict[str, Array]:
    form = format_of(file.stream, file.name)
    if form == "npy" and paths == [INPUTS]:
        return {INPUTS: read_array(file)}
    if form == "npz" and set(paths) <= {INPUTS, LABELS}:
        config = config.model_copy(update={"conditional": LABELS in paths})
        return dict(zip(paths, read_arrays(Archive(file), config)[1:], strict=False))  # type: ignore[arg-type]
    names = {p: p.replace(INPUTS, "x", 1).replace(LABELS, "y", 1).replace("/", "_") for p in paths}
    archive = Archive(file) if form == "npz" else None
    if not archive or any(f"{name}.npy" not in archive.names for name in names.values()):
        raise InputError(
            f"This job's data came from `{SOURCE}`, so {file.name} must be an `.npz` file with "
            f"the arrays {', '.join(names.values())}."
        )
    return {path: read_array(archive.open(f"{name}.npy")) for path, name in names.items()}


def _labels(arrays: list[Array], source: str, config: Data) -> Labels:
    if wants_classes(config) and arrays[1:]:
        raise InputError(f"{source} has several labels, and a classifier one. Use `task: custom`.")
    joined = np.hstack([rows.reshape(len(rows), -1) for rows in arrays])
    joined = joined.astype(np.int32) if joined.dtype == bool else joined
    return checked_labels(Arrays(source, joined, joined), config)


def _by_number(labels: Labels, declared: int | None) -> Labels:
    """Makes each label the index of its own class, even if some numbers never occur."""
    numbers = np.array([*map(int, labels.classes)], np.int32)
    count = declared or int(numbers.max()) + 1
    if numbers.min() < 0 or numbers.max() >= min(count, MAX_CLASSES):
        raise InputError(
            f"The labels of `{SOURCE}` must be class numbers from 0 to "
            f"{(declared or MAX_CLASSES) - 1:,}."
        )
    counts = {str(n): 1 if declared else labels.classes.get(str(n), 0) for n in range(count)}
    return Labels(numbers[labels.values], counts)


def _with_vocabulary(data: Dataset, tokens: list[Array], spec: Spec) -> Dataset:
    """Each token id is a class. A private job has 256, since it may not measure their range."""
    is_valid = all(it.ndim == 2 and it.dtype.kind in "ui" and it.min() >= 0 for it in tokens)
    most = 256 if spec.privacy else MAX_VOCABULARY
    if not is_valid or (size := max(int(it.max()) for it in tokens) + 1) > most:
        raise InputError(
            f"For a language model, an example of `{SOURCE}` must be a row of token ids from 0 to "
            f"{most - 1:,}, or a pair of such rows."
        )
    classes = dict.fromkeys(map(str, range(most if spec.privacy else size)), 1)
    return replace(data, encoding=data.encoding.model_copy(update={"classes": classes}))
