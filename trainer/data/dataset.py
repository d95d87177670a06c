"""A data set that is ready to train on, wherever it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..errors import InputError
from .encoding import Array, Encoding, Random
from .outliers import Outliers, strays_among

if TYPE_CHECKING:
    from .pretrained import PretrainedFiles
    from .records.formatting import Formatter

MIN_EXAMPLES = 8
_NAMED = 3


class Examples(Protocol):
    """An array, or something that reads examples when they are asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Array, /) -> Array: ...


def kept_indices(count: int, exclude: Sequence[int], source: str) -> Array:
    """Returns the indices of `count` examples, without those of `data.exclude`."""
    if exclude and max(exclude) >= count:
        raise InputError(
            f"data.exclude: {source} has no example {max(exclude)}. Its {count:,} examples are "
            "counted from 0."
        )
    if exclude and count - len(exclude) < MIN_EXAMPLES:
        raise InputError(f"data.exclude: it leaves fewer than {MIN_EXAMPLES} examples of {source}.")
    return np.delete(np.arange(count), list(exclude))


def with_gaps(rows: Array, kept: Array, count: int) -> Array:
    """Puts the kept rows back at their own indices, with zeros for the excluded ones."""
    if len(kept) == count:
        return rows
    whole = np.zeros((count, *rows.shape[1:]), rows.dtype)
    whole[kept] = rows
    return whole


@dataclass(frozen=True)
class Dataset:
    examples: Examples
    encoding: Encoding
    labels: Array | None = None
    """Each example's index among the encoding's classes or, if that has none, its numbers."""
    holdout: float = 0.0
    augment: Callable[[Array, Random], Array] | None = None
    version: str = ""
    """A fingerprint of data that could change between attempts, so that a change is noticed."""
    names: Sequence[str] = ()
    """If the examples are files, their names."""
    test: "Dataset | None" = None
    """Examples to evaluate on, in place of a held-out share."""
    is_private: bool = False
    locate: Callable[[int], str] | None = None
    """Says where an example is in the user's files, as in `sales.csv, line 779`."""
    excluded: Sequence[int] = ()
    """They keep their places in `examples`, so that an index always means the same example."""
    outliers: Sequence[Outliers] = ()
    """The encoding is fitted without the strays among these, and no evaluation sees them."""
    limits: tuple[Any, Any] | None = None
    """The lowest and highest values to train on, if strays are capped."""
    label_limits: tuple[Any, Any] | None = None
    cells: Mapping[str, Array] = field(default_factory=dict)
    """For synthetic rows, the table's own values by column, of which `examples` are the codes."""
    warnings: Sequence[str] = ()
    """What the reader found doubtful."""
    holds_out_the_end: bool = False
    """True for stretches of a running text, whose neighbours are much alike."""
    pretrained: "PretrainedFiles | None" = None
    """The model whose tokens or features the job uses."""
    formatter: "Formatter | None" = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.encoding.shape)

    @cached_property
    def held_out(self) -> Array:
        """Returns the indices of the held-out examples.

        They do not depend on the seed, so that a fork is not evaluated on its parent's training
        data.
        """
        count = max(round(len(self.examples) * self.holdout), 1) if self.holdout else 0
        chosen = np.random.default_rng(0).permutation(len(self.examples))[:count]
        if self.holds_out_the_end:
            chosen = np.arange(len(self.examples) - count, len(self.examples))
        return chosen[~np.isin(chosen, self.excluded)]

    @cached_property
    def training(self) -> Array:
        everything = np.arange(len(self.examples))
        return everything[~np.isin(everything, self.held_out) & ~np.isin(everything, self.excluded)]

    @property
    def strays(self) -> list[int]:
        return strays_among(self.outliers)

    def excluding(self, indices: Sequence[int]) -> "Dataset":
        return replace(self, excluded=indices) if list(indices) != list(self.excluded) else self

    def uncapped(self) -> "Dataset":
        return replace(self, limits=None, label_limits=None)

    def without_strays(self, indices: Array) -> Array:
        return indices[~np.isin(indices, self.strays)]

    def training_sample(self, most: int, random: Random) -> Array:
        """Returns the indices of up to `most` training examples, shuffled and with no strays."""
        return self.without_strays(random.permutation(self.training))[:most]

    def source_of(self, index: int) -> str:
        return self.locate(index) if self.locate else f"index {index}"

    def name_of(self, index: int) -> str:
        """Returns the example's index and source, for a message."""
        source = self.source_of(index)
        return source if source.endswith(f"index {index}") else f"{source} (index {index})"

    def names_of(self, indices: Sequence[int]) -> str:
        more = f"; and {len(indices) - _NAMED:,} more" if indices[_NAMED:] else ""
        return "; ".join(map(self.name_of, indices[:_NAMED])) + more

    def take(self, indices: Array, random: Random) -> Array:
        examples = self.examples[indices]
        examples = examples.clip(*self.limits) if self.limits else examples
        return self.augment(examples, random) if self.augment else examples

    def unseen(self, most: int) -> tuple[Array, Array | None] | None:
        """Returns up to `most` evaluation examples and their labels, or None if there are none.

        They are never trained on, and are the same at every call.
        """
        source, indices = self.unseen_indices(most)
        if not len(indices):
            return None
        return source.take(indices, np.random.default_rng(0)), source.labels_of(indices)

    def unseen_indices(self, most: int) -> tuple["Dataset", Array]:
        """Returns the data set that holds the evaluation examples, and their indices in it."""
        source, indices = self, self.held_out
        if self.test:
            source, indices = self.test, np.random.default_rng(0).permutation(self.test.training)
        return source, source.without_strays(indices)[:most]

    def labels_of(self, indices: Array) -> Array | None:
        if self.labels is None:
            return None
        labels: Array = self.labels[indices]
        return labels.clip(*self.label_limits) if self.label_limits else labels
