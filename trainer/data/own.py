"""Makes a data set of what a module's `dataset()` returns."""

import random as python_random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import InputError
from .dataset import Dataset
from .encoding import Array, ArrayInfo, Batch, Random
from .unchanged import INPUTS, LABELS, Unchanged, leaves, map_leaves

SOURCE = "dataset()"
_MEASURED_EXAMPLES, _CHUNK = 64, 1024
_global_generators = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds `random` and `numpy.random`, so that what a user's code draws from them repeats."""
    with _global_generators:
        python_random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


def own_dataset(make: Callable[[], Any], *, is_private: bool) -> Dataset:
    """Its `examples` are only indices, which `take` turns into records when they are needed."""
    with seeded(0):
        source = _source_of(make())
        sample = source.read(np.arange(min(source.count, _MEASURED_EXAMPLES)))
    arrays = {path: ArrayInfo.of(rows, is_private=is_private) for path, rows in sample.items()}
    inputs, labels = (map_leaves(lambda path, _: path, *it) for it in source.trees)
    shape = next(iter(arrays.values())).shape
    encoding = Unchanged(shape=shape, arrays=arrays, inputs=inputs, labels=labels)

    def records(indices: Array, random: Random) -> Array:
        with seeded(int(random.integers(2**32))):
            return as_records(source.read(indices), encoding.record)

    return Dataset(
        np.arange(source.count),
        encoding,
        augment=records,
        version=f"{source.count} examples",
        locate=lambda index: f"{SOURCE}, index {index}",
    )


def as_records(arrays: Batch, record: np.dtype[np.void]) -> Array:
    found = np.empty(len(next(iter(arrays.values()))), record)
    for path, rows in arrays.items():
        found[path] = rows
    return found


def whole_arrays(data: Dataset, prefixes: tuple[str, ...]) -> Batch:
    """Reads every example, and returns the arrays whose paths begin with one of the prefixes."""
    assert isinstance(data.encoding, Unchanged)
    paths = [path for path in data.encoding.arrays if path.startswith(prefixes)]
    random = np.random.default_rng(0)
    parts: list[list[Array]] = [[] for _ in paths]
    for start in range(0, len(data.examples) if paths else 0, _CHUNK):
        records = data.take(np.arange(start, min(start + _CHUNK, len(data.examples))), random)
        for own, path in zip(parts, paths, strict=True):
            own.append(records[path].copy())
    return {path: np.concatenate(own) for path, own in zip(paths, parts, strict=True)}


class _Columns:
    """Arrays that each hold all examples."""

    def __init__(self, given: Any) -> None:
        self.trees = _split(given, are_columns=True)
        self._arrays = _flat(self.trees, "")
        if len(lengths := {len(np.atleast_1d(it)) for it in self._arrays.values()}) != 1:
            counts = " and ".join(f"{length:,}" for length in sorted(lengths)) or "no"
            raise InputError(f"The arrays of `{SOURCE}` have {counts} examples. Make them equal.")
        [self.count] = lengths

    def read(self, indices: Array) -> Batch:
        return {path: _narrowed(rows[indices]) for path, rows in self._arrays.items()}


class _Items:
    """Anything that gives one example for an index."""

    def __init__(self, given: Any) -> None:
        self._given, self.count = given, len(given)
        self.trees = _split(given[0], are_columns=False)
        self._shapes = {path: it.shape for path, it in _flat(self.trees, "Example 0 of ").items()}

    def read(self, indices: Array) -> Batch:
        examples = []
        for index in indices.tolist():
            found = _flat(_split(self._given[index], are_columns=False), f"Example {index} of ")
            if (shapes := {path: it.shape for path, it in found.items()}) != self._shapes:
                raise InputError(
                    f"Example {index} of `{SOURCE}` has the shapes {[*shapes.values()]}, and the "
                    f"first has {[*self._shapes.values()]}. Pad or resize them all to one size."
                )
            examples.append(found)
        return {path: _narrowed(np.stack([it[path] for it in examples])) for path in self._shapes}


def _source_of(given: Any) -> _Columns | _Items:
    if isinstance(given, np.ndarray) or hasattr(given, "to_numpy") or _is_nest(given):
        return _Columns(given)
    is_batched = hasattr(given, "on_epoch_end")  # a `keras.utils.PyDataset`
    if is_batched or not (hasattr(given, "__len__") and hasattr(given, "__getitem__")):
        raise InputError(
            f"`{SOURCE}` returns a {type(given).__name__}. Return an array, a pair of arrays, or "
            "anything with `len` whose index gives one example."
        )
    if not len(given):
        raise InputError(f"`{SOURCE}` has no examples.")
    return _Items(given)


def _is_nest(given: Any) -> bool:
    """True for `(x, y)` and for a dict of arrays. A longer sequence is taken for the examples."""
    return isinstance(given, dict) or (isinstance(given, tuple | list) and len(given) == 2)


def _split(given: Any, *, are_columns: bool) -> tuple[tuple[Any, str], tuple[Any, str]]:
    """Returns the inputs and the labels, each with its path."""
    is_pair = isinstance(given, tuple) and len(given) == 2
    is_pair |= isinstance(given, list) and len(given) == 2 and (are_columns or _holds_arrays(given))
    inputs, labels = given if is_pair else (given, None)
    return (_nested(inputs), INPUTS), (_nested(labels), LABELS)


def _holds_arrays(items: Any) -> bool:
    return any(isinstance(it, Mapping | tuple) or getattr(it, "ndim", 0) for it in items)


def _nested(tree: Any) -> Any:
    """Keeps dicts, and tuples or short lists of arrays, as nests. The rest become arrays."""
    if isinstance(tree, Mapping):
        return {str(key): _nested(child) for key, child in tree.items()}
    is_short = isinstance(tree, tuple) or (isinstance(tree, list) and len(tree) < 8)
    has_lists = isinstance(tree, tuple) and any(isinstance(it, list) for it in tree)
    if has_lists or (is_short and _holds_arrays(tree)):
        return tuple(map(_nested, tree))
    try:
        return None if tree is None else np.asarray(tree)
    except ValueError:
        raise InputError(f"`{SOURCE}` has arrays of several sizes. Pad them to one.") from None


def _flat(trees: Any, example: str) -> Batch:
    found = {path: array for tree, root in trees for path, array in leaves(tree, root)}
    for array in found.values():
        if array.dtype.kind not in "buif":
            raise InputError(
                f"{example}`{SOURCE}` holds values of type {array.dtype}, and a model takes only "
                "numbers. Turn text and categories into numbers there."
            )
    return found


def _narrowed(rows: Array) -> Array:
    return rows.astype(np.float32) if rows.dtype == np.float64 else rows
