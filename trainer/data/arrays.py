"""Reads `.npy`, `.npz` and IDX files. Nothing is unpickled."""

import math
import re
import struct
import tokenize
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradrail._formats import format_of
from gradrail._spec.base import suggest
from gradrail._spec.data import Data

from ..errors import InputError
from .archives import Archive, File, gunzip, report_damage
from .encoding import Array
from .labels import Labels, NoLabels, wants_classes

EXAMPLE_NAMES = ("images", "image", "image/encoded", "x", "x_train", "train_images", "data")
LABEL_NAMES = ("labels", "label", "image/class/label", "y", "y_train", "train_labels", "target")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ARRAY_FILE = re.compile(r"\.npy$|idx\d[^/]*$|-ubyte(\.gz)?$|\.idx(\.gz)?$", re.I)


class Arrays(NamedTuple):
    source: str
    examples: Array
    labels: Array | None


def read_array(file: File) -> Array:
    if format_of(file.stream, file.name) == "gzip":
        file = gunzip(file)
    if format_of(file.stream, file.name) == "idx":
        return _read_idx(file)
    with report_damage(file.name, ValueError, MemoryError, SyntaxError, tokenize.TokenError):
        if b"|O" in file.stream.read(512).partition(b"\n")[0]:
            raise InputError(
                f"{file.name} holds pickled Python objects, which are never loaded. "
                "Save one array of numbers, as with `np.save(path, np.stack(images))`."
            )
        file.stream.seek(0)
        return np.lib.format.read_array(file.stream, allow_pickle=False)


def has_arrays(archive: Archive) -> bool:
    return any(map(_ARRAY_FILE.search, archive.names))


def read_arrays(archive: Archive, config: Data) -> Arrays:
    """Reads the examples and any labels from an `.npz`, or from a folder of `.npy` or IDX files."""
    names = filter(_ARRAY_FILE.search, archive.names)
    arrays = {
        name.rpartition("/")[2].removesuffix(".npy"): read_array(archive.open(name))
        for name in names
    }
    # One-dimensional arrays are labels, and so are those with a single column.
    flat = {name for name, array in arrays.items() if array.ndim < 2 or array.shape[1:] == (1,)}
    most_axes = max(array.ndim for array in arrays.values())
    fitting = [name for name in arrays if name not in flat and arrays[name].ndim == most_axes]
    if len(fitting) > 1:  # MNIST is published with its test set beside its training set
        fitting = [name for name in fitting if "train" in name] or fitting
    name = choose("feature", config.feature, arrays, fitting or arrays, EXAMPLE_NAMES, archive.name)
    labels = None
    if config.conditional or config.label:
        fitting = [n for n in arrays if n != name and arrays[n].shape[:1] == arrays[name].shape[:1]]
        chosen = [
            arrays[choose("label", given, arrays, fitting, LABEL_NAMES, archive.name)]
            for given in [config.label_name, *config.label_names[1:]]
        ]
        if len({labels.shape[:1] for labels in chosen}) > 1:
            raise InputError(f"data.label: those arrays of {archive.name} differ in length.")
        labels = np.column_stack(chosen) if chosen[1:] else chosen[0]
    return Arrays(f"{name} in {archive.name}", arrays[name], labels)


def choose(
    field: str,
    given: str | None,
    names: Mapping[str, object],
    fitting: Collection[str],
    usual: Sequence[str],
    source: str,
) -> str:
    """Returns the name that the spec gives, else the only one that fits, else a usual one."""
    if given is not None:
        if given not in names:
            raise InputError(f"data.{field}: {source} has no `{given}`. {suggest(given, names)}")
        return given
    known = [name for wanted in usual for name in fitting if name.lower() == wanted]
    if len(fitting) == 1 or known:
        return next(iter(known or fitting))
    what = "labels" if field == "label" else "examples"
    if not fitting:
        raise (NoLabels if field == "label" else InputError)(
            f"{source} has no {what}. It holds: {', '.join(names)[:500] or 'nothing'}."
        )
    raise InputError(
        f"It is not clear which of {', '.join(fitting)[:500]} in {source} holds the {what}. "
        f"Name it in `data.{field}`."
    )


def checked_examples(arrays: Arrays, exclude: Sequence[int] = ()) -> Array:
    """Validates the examples, and returns them as uint8 or float32.

    Their shape is [N, features] or [N, height, width, channels].
    """
    source, examples, _ = arrays
    if examples.dtype.kind not in "buif":
        raise InputError(f"{source} holds values of type {examples.dtype}, and not real numbers.")
    if examples.ndim in (1, 3):
        examples = examples[..., np.newaxis]
    elif examples.ndim == 4 and examples.shape[1] in (1, 3) and examples.shape[3] > 4:
        examples = examples.transpose(0, 2, 3, 1)  # channels first, as PyTorch has them
    if not examples.size or not (examples.ndim == 2 or examples.shape[3:] in [(1,), (3,), (4,)]):
        raise InputError(
            f"{source} has the shape {arrays.examples.shape}. Use [N, features], [N, height, "
            "width] or [N, height, width, channels] with 1, 3 or 4 channels."
        )
    if examples.dtype == np.uint8:
        return examples
    with np.errstate(over="ignore"):
        examples = examples.astype(np.float32)
    examples[np.isin(np.arange(len(examples)), exclude)] = 0
    if not (finite := np.isfinite(examples).reshape(len(examples), -1).all(axis=1)).all():
        raise InputError(
            f"{source} has a NaN or an infinite value in example {finite.argmin()}, counted from "
            "0. Fill it in, or leave it out with `data.exclude`."
        )
    return examples


def checked_labels(arrays: Arrays, config: Data) -> Labels:
    source, examples, labels = arrays
    if labels is None:
        raise NoLabels(
            f"{source} has no labels, which this job needs. Use an `.npz` or a folder "
            "that holds them too."
        )
    is_classes = wants_classes(config) or labels.dtype.kind in "SU"
    if is_classes and labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all():
        labels = labels.argmax(axis=1) if (labels.sum(axis=1) == 1).all() else labels
    if labels.shape[:1] != (len(examples),) or (is_classes and labels.size != len(examples)):
        raise InputError(
            f"The labels of {source} have the shape {labels.shape}. There must be one for each "
            f"of its {len(examples):,} examples."
        )
    if not is_classes:
        return Labels.read(labels, source, config)
    if labels.dtype.kind == "f":
        labels = np.where(np.isin(np.arange(len(labels)), config.exclude), 0, labels.ravel())
        if not (np.isfinite(labels) & (labels == np.rint(labels))).all():
            raise InputError(
                f"The labels of {source} are not all whole numbers. If they are a quantity, use "
                "`task: regression`."
            )
        labels = labels.astype(np.int64)
    labels = labels.ravel().astype(str) if labels.dtype.kind == "S" else labels.ravel()
    return Labels.read(labels, source, config)


def _read_idx(file: File) -> Array:
    content = file.stream.read()
    kind, axes = np.dtype(_IDX_TYPES[content[2]]), content[3]
    with report_damage(file.name, struct.error):
        shape = struct.unpack_from(f">{axes}I", content, 4)
    if len(content) != (wanted := 4 + 4 * axes + math.prod(shape) * kind.itemsize):
        raise InputError(
            f"{file.name} is damaged or cut short: an IDX file of shape {shape} has {wanted:,} "
            f"bytes, and this has {len(content):,}."
        )
    return np.frombuffer(content, kind, offset=4 + 4 * axes).reshape(shape)
