"""Makes a data set of a table."""

from collections import Counter

import numpy as np

from gradrail._spec import data as spec
from gradrail._spec.base import suggest

from ...errors import InputError
from ..archives import File
from ..dataset import Dataset, Labels
from .columns import Column, Columns
from .files import read_cells
from .layout import Cells
from .reading import Reading
from .writing import as_text

MAX_WIDTH = 20_000


def read_table(file: File, config: spec.Data) -> Dataset:
    table = read_cells(file, config)
    names = [cells.name for cells in table]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{file.name} has {count} columns named `{name}`. Rename one.")
    if not table or not table[0].texts:
        raise InputError(f"{file.name} has no rows of data.")
    wanted = {_find(name, table, "columns"): own for name, own in config.columns.items()}
    label = _find(config.label, table, "label") if config.label else None
    label = label if config.conditional else None
    readings = [Reading(cells, wanted.get(cells.name, spec.Column())) for cells in table]
    marks = {reading.decimal_mark() for reading in readings} - {None}
    mark = config.decimal or (marks.pop() if len(marks) == 1 else None)

    columns, values, labels = [], {}, None
    for reading in readings:
        name, kind = reading.cells.name, reading.wanted.type
        if kind in ("id", "ignore"):
            if name == label:
                raise InputError(f"data.label: `{name}` has the type `{kind}`. Name another.")
            columns += [Column(name=name, type="id")] if kind == "id" else []
            continue
        found, values[name] = reading.read(mark, insist=config.decimal is not None)
        columns.append(column := Column.fit(name, found, values[name], as_choice=name == label))
        if name == label:
            labels = Labels.of(column.code(values[name]), f"Column `{name}` of {file.name}")
            classes = as_text(column, column.cells(np.arange(column.codes)))
            labels = labels._replace(
                classes=dict(zip(classes, labels.classes.values(), strict=True))
            )
    print("Columns:", ", ".join(f"{column.name} ({column.type})" for column in columns))

    width = sum(column.ranked + column.choices for column in columns if column.name != label)
    if not 0 < width <= MAX_WIDTH:
        what = f"over {MAX_WIDTH:,} categories in all" if width else "no column left to learn"
        raise InputError(f"{file.name} has {what}. Check `data.columns`.")
    encoding = Columns(
        shape=[width], columns=columns, label=label, classes=labels.classes if labels else {}
    )
    return Dataset(encoding.as_examples(values), encoding, labels.indices if labels else None)


def _find(name: str, table: list[Cells], field: str) -> str:
    """The column of this name, in any letter case if that leaves no doubt."""
    names = [cells.name for cells in table]
    alike = [other for other in names if other.casefold() == name.strip().casefold()]
    if name not in names and len(alike) != 1:
        remedy = suggest(name, names)
        raise InputError(f"data.{field}: {table[0].source} has no column `{name}`. {remedy}")
    return name if name in names else alike[0]
