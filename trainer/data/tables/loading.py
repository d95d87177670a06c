"""Makes a data set of a table."""

from collections import Counter

import numpy as np

from gradrail._spec import data as spec
from gradrail._spec.base import suggest

from ...errors import InputError
from .. import outliers
from ..archives import File
from ..dataset import Dataset, Labels, kept_indices, with_gaps
from ..encoding import Array
from .columns import MAX_CHOICES, Column, TableEncoding
from .files import read_cells
from .layout import RawColumn
from .reading import Reading
from .writing import as_text


def read_columns(file: File, config: spec.Data) -> list[RawColumn]:
    table = read_cells(file, config)
    for name, count in Counter(cells.name for cells in table).items():
        if count > 1:
            raise InputError(f"{file.name} has {count} columns named `{name}`. Rename one.")
    if not table or not table[0].texts:
        raise InputError(f"{file.name} has no rows of data.")
    return table


def table_mark(readings: list[Reading]) -> str | None:
    """Returns the decimal mark on which the columns that reveal one agree, or else None."""
    marks = {reading.decimal_mark() for reading in readings} - {None}
    return marks.pop() if len(marks) == 1 else None


def read_table(file: File, config: spec.Data) -> Dataset:
    table = read_columns(file, config)
    wanted = {find_column(name, table, "columns"): own for name, own in config.columns.items()}
    label = find_column(config.label, table, "label") if config.label else None
    label = label if config.conditional else None
    kept = kept_indices(count := len(table[0].texts), config.exclude, file.name)
    rows = kept.tolist()
    readings = [Reading(cells.only(rows), wanted.get(cells.name, spec.Column())) for cells in table]
    mark = config.decimal or table_mark(readings)

    columns, values, labels, far_out = [], {}, None, []
    for reading in readings:
        name, kind = reading.cells.name, reading.wanted.type
        if kind in ("id", "ignore"):
            if name == label:
                raise InputError(f"data.label: `{name}` has the type `{kind}`. Name another.")
            columns += [Column(name=name, type="id")] if kind == "id" else []
            continue
        found, values[name] = reading.read(mark, insist=config.decimal is not None)
        is_quantity = found in ("numeric", "integer") and name != label
        if is_quantity and (far := _strays_in(values[name], kept, name)):
            values[name] = values[name].clip(far.low, far.high)
            far_out.append(far)
        columns.append(column := Column.fit(name, found, values[name], as_choice=name == label))
        if name == label:
            labels = Labels.of(column.code(values[name]), f"Column `{name}` of {file.name}")
            classes = as_text(column, column.cells(np.arange(column.codes)))
            labels = labels._replace(
                classes=dict(zip(classes, labels.classes.values(), strict=True))
            )
    print("Columns:", ", ".join(f"{column.name} ({column.type})" for column in columns))

    encoding = TableEncoding.of(columns, label, labels.classes if labels else {}, file.name)
    return Dataset(
        with_gaps(encoding.as_examples(values), kept, count),
        encoding,
        with_gaps(labels.indices, kept, count) if labels else None,
        locate=table[0]._replace(texts=()).locate,
        outliers=far_out,
    )


def _strays_in(values: Array, indices: Array, name: str) -> outliers.Outliers | None:
    """Many far-out values are a mode of the column, and a column of few values has no scale."""
    far = outliers.in_column(values, indices, f"column `{name}`")
    if not (far and far.are_strays):
        return None
    rest = values[(values >= far.low) & (values <= far.high)]
    return far if len(np.unique(rest)) > MAX_CHOICES else None


def find_column(name: str, table: list[RawColumn], field: str) -> str:
    """Returns the name of the matching column, ignoring letter case if that is unambiguous."""
    names = [cells.name for cells in table]
    alike = [other for other in names if other.casefold() == name.strip().casefold()]
    if name not in names and len(alike) != 1:
        remedy = suggest(name, names)
        raise InputError(f"data.{field}: {table[0].source} has no column `{name}`. {remedy}")
    return name if name in names else alike[0]
