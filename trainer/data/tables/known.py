"""Reads a table into columns that are already settled: by a private job's spec, or by training."""

import numpy as np

from gradrail._spec import data as spec

from ...errors import InputError
from ..archives import File
from ..dataset import Dataset, kept_indices, with_gaps
from ..encoding import Array
from ..labels import Labels, wants_classes
from .columns import Column, TableEncoding
from .files import find_column, read_columns
from .labels import read_labels
from .layout import RawColumn
from .reading import Reading, table_mark
from .writing import as_text

_READ_AS = {"integer": "numeric", "datetime": "date"}


def read_table_as(table: TableEncoding, file: File, config: spec.Data, *, private: bool) -> Dataset:
    """Reads a table into the columns of `table`.

    If `private`, how one cell is read never depends on another.
    """
    given = read_columns(file, config)
    kept = kept_indices(count := len(given[0].texts), config.exclude, file.name)
    found = {cells.name: cells.only(kept.tolist()) for cells in given}
    label = table.label if config.conditional else None
    targets = [] if wants_classes(config) else config.label_names
    wanted = {name.casefold(): own for name, own in config.columns.items()}
    if private:
        for name in found:
            if name.casefold() not in (*wanted, *map(str.casefold, [label] if label else targets)):
                raise InputError(
                    f"data.columns: `{name}` of {file.name} is not described, as `privacy` needs. "
                    "Give it `categories`, or `min` and `max`, or the type `ignore`."
                )
    readings = {}
    for column in (*table.learnt, *(c for c in table.columns if c.name == label)):
        cells = found[find_column(column.name, list(found.values()), "columns")]
        own = wanted.get(column.name.casefold(), spec.Column())
        read_as = _READ_AS.get(column.type, column.type)
        readings[column.name] = column, Reading(cells, own.model_copy(update={"type": read_as}))
    mark = config.decimal or (None if private else table_mark([r for _, r in readings.values()]))
    values, insist = {}, private or config.decimal is not None
    labels = read_labels(given, config, mark, insist=insist) if targets else None
    for name, (column, reading) in readings.items():
        _, cells_read = reading.read(mark, insist=insist)
        if name == label:
            labels = Labels.of(as_text(column, cells_read), f"Column `{name}` of {file.name}")
            labels = labels._replace(values=with_gaps(labels.values, kept, count))
        else:
            is_strict = private or table.is_generated
            values[name] = _known(column, cells_read, reading.cells, is_strict=is_strict)
    encoding = table.model_copy(update={"classes": labels.classes if labels else {}})
    examples = with_gaps(table.as_examples(values), kept, count)
    return Dataset(examples, encoding, labels.values if labels else None)


def _known(column: Column, values: Array, cells: RawColumn, *, is_strict: bool) -> Array:
    """Matches the values to a known column. If strict, raises on any that the column lacks.

    Otherwise an unknown category becomes None, and an unexpected missing number becomes the middle
    one of the column's values.
    """
    if column.type == "categorical":
        spellings = {str(name).casefold(): name for name in column.values}
        spellings |= {str(name): name for name in column.values}
        values = np.array([spellings.get(v, spellings.get(v.casefold())) for v in values], object)
        unknown = np.array([value is None for value in values])
    else:
        unknown = np.isnan(values) & (not column.has_missing)
        if unknown.any():
            values = np.where(unknown, column.values[len(column.values) // 2], values)
    if is_strict and unknown.any():
        raise cells.problem(
            cells.texts[int(unknown.argmax())],
            f"is not a value that the job knows. With `privacy`, add it to `data.columns."
            f"{column.name}.categories` or, for a missing value, set `optional: true` there.",
        )
    return values
