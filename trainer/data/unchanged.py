"""The encoding of a module's own `dataset()`, whose arrays reach the model as they are."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .encoding import Array, ArrayInfo, Batch, Encoding, Random

INPUTS, LABELS = "examples", "given_labels"


def leaves(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yields what nested dicts and tuples hold, with paths such as `examples/image`."""
    if isinstance(tree, Mapping | tuple):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(child, f"{path}/{key}")
    elif tree is not None:
        yield path, tree


def map_leaves(function: Callable[[str, Any], Any], tree: Any, path: str) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, child, f"{path}/{key}") for key, child in tree.items()}
    if isinstance(tree, tuple | list):
        return tuple(map_leaves(function, it, f"{path}/{key}") for key, it in enumerate(tree))
    return None if tree is None else function(path, tree)


class Unchanged(Encoding):
    """A data set holds each example as one record, which has a field for each of its arrays."""

    kind: Literal["arrays"] = "arrays"
    arrays: dict[str, ArrayInfo]
    """By their paths."""
    inputs: Any
    labels: Any
    """How those arrays are nested, with their paths in their places."""

    @cached_property
    def record(self) -> np.dtype[np.void]:
        return np.dtype([(path, it.dtype, tuple(it.shape)) for path, it in self.arrays.items()])

    def encode(self, examples: Array, random: Random) -> Array:
        return examples

    def batch(self, examples: Array, labels: Array | None, random: Random) -> Batch:
        return {path: examples[path] for path in examples.dtype.names or ()} | self._encoded_labels(
            labels
        )

    def inputs_of(self, batch: Mapping[str, Any]) -> Any:
        return map_leaves(lambda path, _: batch[path], self.inputs, INPUTS)

    def labels_of(self, batch: Mapping[str, Any]) -> Any:
        return map_leaves(lambda path, _: batch[path], self.labels, LABELS)

    @property
    def input_shape(self) -> Any:
        return map_leaves(lambda path, _: tuple(self.arrays[path].shape), self.inputs, INPUTS)

    def meaning(self) -> dict[str, list[Any]]:
        arrays = [[path, it.shape] for path, it in self.arrays.items() if path.startswith(INPUTS)]
        return {**super().meaning(), "arrays": arrays}

    def _made_up_inputs(self, count: int, random: Random) -> Batch:
        return {path: it.made_up(count, random) for path, it in self.arrays.items()}
