"""Encodes a table's rows as vectors, and decodes vectors as rows."""

from collections.abc import Iterator
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from ...errors import InputError
from ..encoding import Array, Batch, Encoding, Random
from .columns import Column
from .styles import Dialect

MAX_WIDTH = 20_000
# Some rows, by the names of their columns: texts for categories, and otherwise numbers or NaN.
Cells = dict[str, Array]


def take(cells: Cells, rows: Array | slice) -> Cells:
    return {name: values[rows] for name, values in cells.items()}


def count_rows(cells: Cells) -> int:
    return len(next(iter(cells.values())))


class KeptRule(BaseModel):
    """A rule that every sample keeps."""

    kind: Literal["comparison", "together", "unique"]
    text: str
    """As a spec would have it."""
    columns: dict[str, str]
    """The table's name for each name in the text."""
    was_found: bool = False
    combinations: list[list[str | float | None]] = []
    rows: list[int] = []
    """With `together`, the combinations that are allowed, and how many rows have each."""


class TableEncoding(Encoding):
    format: Literal[1, 2] = 2  # type: ignore[assignment]
    kind: Literal["table"] = "table"
    columns: list[Column]
    label: str | None = None
    """The column of classes, which a WGAN is given and a classifier predicts."""
    is_generated: bool = True
    """If true, equal values get random scores, or a critic could spot real rows by their ties."""
    is_binned: bool = False
    """If true, an encoded row holds only each column's slot."""
    rules: list[KeptRule] = Field(default=[])
    dialect: Dialect = Dialect()
    keeps_format: bool = False
    """If true, a CSV of samples is written in the input's dialect and styles."""
    digest: str = ""
    """Of the cells that the columns were fitted to, unless those are private."""

    @classmethod
    def of(
        cls,
        columns: list[Column],
        label: str | None,
        classes: dict[str, int],
        source: str,
        **fields: Any,
    ) -> "TableEncoding":
        learnt = [c for c in columns if c.type != "id" and c.name != label]
        width = sum(column.ranked + column.choices for column in learnt)
        if not 0 < width <= MAX_WIDTH:
            what = f"over {MAX_WIDTH:,} categories in all" if width else "no column left to learn"
            lost = (
                f" `{it.name}` is not learnt: {it.why}." for it in columns if it.why and not width
            )
            raise InputError(f"{source} has {what}.{''.join([*lost][:5])} Check `data.columns`.")
        shape = [len(learnt) if fields.get("is_binned") else width]
        return cls(shape=shape, columns=columns, label=label, classes=classes, **fields)

    @cached_property
    def learnt(self) -> list[Column]:
        return [c for c in self.columns if c.type != "id" and c.name != self.label]

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def unique_keys(self) -> list[list[str]]:
        """Returns the columns of each `unique` rule."""
        return [[*rule.columns.values()] for rule in self.rules if rule.kind == "unique"]

    def parts(self) -> Iterator[tuple[Column, slice]]:
        """Yields each learnt column with its slice of the encoded vector."""
        start = 0
        for column in self.learnt:
            yield column, slice(start, start := start + column.ranked + column.choices)

    def encode(self, examples: Array, random: Random) -> NDArray[np.float32]:
        if self.is_binned:
            slots = [c.slots[codes] for c, codes in zip(self.learnt, examples.T, strict=True)]
            return np.where(examples < 0, -1, np.stack(slots, axis=1)).astype(np.float32)
        vectors = self._choices(examples, np.float32)
        for (column, part), codes in zip(self.parts(), examples.T, strict=True):
            if column.ranked:
                spread = random.random(len(codes)) if self.is_generated else 0.5
                vectors[:, part.start] = column.scores(codes, spread)
        return vectors

    def features(self, examples: Array) -> Array:
        """Returns vectors in which two categories are as far apart as a number's extremes."""
        rows: Array = self._choices(examples, np.float64) * 0.5**0.5
        for (column, part), codes in zip(self.parts(), examples.T, strict=True):
            if column.ranked:
                rows[:, part.start] = column.quantiles(codes)
        return rows

    def decode(self, outputs: Array, labels: Array | None, random: Random) -> Cells:
        """Returns the cells of every column except the ids."""
        cells = {c.name: c.decode(outputs[:, part], random) for c, part in self.parts()}
        if self.label and labels is not None:
            cells[self.label] = self.by_name[self.label].cells(labels)
        return self.absolute(cells)

    def absolute(self, cells: Cells) -> Cells:
        """Adds to each column that is learnt as a difference the column that it is taken from."""
        bases = {c.name: [c.relative_to] for c in self.learnt if c.relative_to}
        cells = dict(cells)
        for name in filter(bases.get, TopologicalSorter(bases).static_order()):
            cells[name] = self.by_name[name].rounded(cells[name] + cells[bases[name][0]])
        return cells

    def as_examples(self, samples: Cells) -> Array:
        codes = [
            c.code(samples[c.name] - samples[c.relative_to] if c.relative_to else samples[c.name])
            for c in self.learnt
        ]
        is_small = max(column.codes for column in self.learnt) < 2**15
        known = np.stack(codes, axis=1).clip(max=[column.codes - 1 for column in self.learnt])
        return np.asarray(known, np.int16 if is_small else np.int32)

    def meaning(self) -> dict[str, list[Any]]:
        own: list[list[Any]] = [
            [c.name, "numbers" if c.ranked else c.values, c.choices, *filter(None, more)]
            for c in self.learnt
            for more in [(c.groups, c.relative_to)]
        ]
        return {"columns": own, **super().meaning()}

    def _made_up_inputs(self, count: int, random: Random) -> Batch:
        if not self.is_binned:
            return super()._made_up_inputs(count, random)
        codes = random.integers([c.codes for c in self.learnt], size=(count, len(self.learnt)))
        return {"examples": self.encode(codes, random)}

    def _choices(self, examples: Array, kind: type) -> Array:
        parts = list(self.parts())
        vectors: Array = np.zeros((len(examples), parts[-1][1].stop), kind)
        for (column, part), codes in zip(parts, examples.T, strict=True):
            if column.choices:
                rows = np.flatnonzero(codes >= 0)
                vectors[rows, part.start + column.ranked + column.choice(codes[rows])] = 1
        return vectors
