"""Makes a data set of a table."""

import numpy as np

from gradrail._spec import data as spec

from ...errors import InputError
from .. import outliers
from ..archives import File
from ..dataset import Dataset, kept_indices, with_gaps
from ..encoding import Array
from ..labels import Labels, wants_classes
from .columns import MAX_CHOICES, Column, TableEncoding
from .files import find_column, read_columns
from .labels import read_labels
from .reading import Reading, table_mark
from .writing import as_text


def read_table(file: File, config: spec.Data) -> Dataset:
    table = read_columns(file, config)
    wanted = {find_column(name, table, "columns"): own for name, own in config.columns.items()}
    named = [find_column(name, table, "label") for name in config.label_names]
    label = named[0] if named and config.conditional and wants_classes(config) else None
    targets = [] if wants_classes(config) else named
    kept = kept_indices(count := len(table[0].texts), config.exclude, file.name)
    rows = kept.tolist()
    readings = [Reading(cells.only(rows), wanted.get(cells.name, spec.Column())) for cells in table]
    mark = config.decimal or table_mark(readings)

    columns, values, labels, far_out = [], {}, None, []
    if targets:
        labels = read_labels(table, config, mark, insist=config.decimal is not None)
    for reading in (reading for reading in readings if reading.cells.name not in targets):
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
            counts = dict(zip(classes, labels.classes.values(), strict=True))
            labels = Labels(with_gaps(labels.values, kept, count), counts)
    print("Columns:", ", ".join(f"{column.name} ({column.type})" for column in columns))

    encoding = TableEncoding.of(columns, label, labels.classes if labels else {}, file.name)
    return Dataset(
        with_gaps(encoding.as_examples(values), kept, count),
        encoding,
        labels.values if labels else None,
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
