"""Reads a table into columns that are already settled: by a private job's spec, or by training."""

from collections.abc import Sequence

import numpy as np

from gradrail._spec import data as spec
from gradrail._spec.columns import Column as ColumnSpec

from ..archives import File
from ..dataset import Dataset, kept_indices, with_gaps
from ..encoding import Array
from ..labels import Labels, wants_classes
from .columns import Column
from .dates import ISO
from .discovery import read_discovered
from .files import find_column, read_columns
from .labels import read_labels
from .layout import Purpose, RawColumn
from .protection import among
from .reading import Reading, table_mark
from .styles import Style
from .survey import Problems
from .table import TableEncoding
from .writing import as_text

_READ_AS = {"integer": "numeric", "datetime": "date"}


def read_table_as(table: TableEncoding, file: File, config: spec.Data, purpose: Purpose) -> Dataset:
    """Reads a table into the columns of `table`.

    If it is private, how one cell is read never depends on another.
    """
    purpose = purpose._replace(as_released=purpose.as_released or table.format == 1)
    return read_cells_as(table, read_columns(file, config, purpose), config, purpose)


def read_cells_as(
    table: TableEncoding, given: Sequence[RawColumn], config: spec.Data, purpose: Purpose
) -> Dataset:
    source, private = given[0].source, purpose.is_private
    kept = kept_indices(count := len(given[0].texts), config.exclude, source)
    found = {cells.name: cells.only(kept.tolist()) for cells in given}
    label = table.label if config.conditional else None
    targets = [] if wants_classes(config) else config.label_names
    wanted = {name.casefold(): own for name, own in config.columns.items()}
    known = {*wanted, *map(str.casefold, [*table.by_name, *targets])}
    problems, readings, values = Problems(), {}, {}
    for name in (name for name in found if private and name.casefold() not in known):
        problems.messages.append(
            f"data.columns: `{name}` of {source} is not described, as `privacy` needs. Give it "
            "`categories`, or `min` and `max`, or the type `ignore`."
        )
    for column in (*table.learnt, *(c for c in table.columns if c.name == label)):
        with problems.noted():
            cells = found[find_column(column.name, list(found.values()), "columns")]
            own = wanted.get(column.name.casefold(), ColumnSpec())
            if private and not own.is_described and column.name != label:
                values[column.name] = read_discovered(column, cells, own, config)
                continue
            read_as = _READ_AS.get(column.type, column.type)
            # With a private job's dates, only the spec may say which format they have.
            form = own.format or (ISO if private and read_as == "date" else None)
            own = own.model_copy(update={"type": read_as, "format": form})
            readings[column.name] = column, Reading(cells, own)
    mark = config.decimal or (None if private else table_mark([r for _, r in readings.values()]))
    insist = private or config.decimal is not None
    labels = read_labels(given, config, mark, insist=insist) if targets else None
    for name, (column, reading) in readings.items():
        with problems.noted():
            trained = _declared_style(column) if private else column.style
            cells_read = reading.read(mark, insist=insist, trained=trained).values
            if name == label:
                labels = Labels.of(as_text(column, cells_read), f"Column `{name}` of {source}")
                labels = labels._replace(values=with_gaps(labels.values, kept, count))
                values[name] = cells_read
            else:
                values[name] = _known(column, cells_read, reading.cells, purpose)
    problems.raise_any()
    encoding = table.model_copy(update={"classes": labels.classes if labels else {}})
    examples = with_gaps(table.as_examples(values), kept, count)
    shown = values if purpose.makes_rows and not private else {}
    return Dataset(examples, encoding, labels.values if labels else None, cells=shown)


def _declared_style(column: Column) -> Style | None:
    """Two-digit years count from the declared range, since no other cell may decide them."""
    if not column.type.startswith("date"):
        return None
    return Style(first_year=int(str(np.datetime64(int(column.bounds[0]), "s"))[:4]))


def _loosely(category: str) -> str:
    """A CSV file's cells lose the spaces around them, which Parquet and JSON keep."""
    return category.strip().casefold()


def _known(column: Column, values: Array, cells: RawColumn, purpose: Purpose) -> Array:
    """Matches the values to a known column. Raises on any that a private job has not declared.

    Otherwise an unexpected missing number becomes the middle one of the column's values, and an
    unknown category None or, beside synthetic rows, a known one.
    """
    if column.type == "categorical":
        spellings = {_loosely(str(name)): name for name in column.values}
        spellings |= {str(name): name for name in column.values}
        values = np.array([spellings.get(v, spellings.get(_loosely(v))) for v in values], object)
        unknown = np.array([value is None for value in values])
    else:
        unknown = np.isnan(values) & (not column.has_missing)
        if unknown.any():
            values = np.where(unknown, column.values[len(column.values) // 2], values)
    if purpose.is_private and unknown.any():
        raise cells.problem(
            cells.texts[int(unknown.argmax())],
            f"is not a value that the job knows. With `privacy`, add it to `data.columns."
            f"{column.name}.categories` or, for a missing value, set `optional: true` there.",
        )
    if purpose.makes_rows and column.type == "categorical":
        return among(column, np.ones(column.codes, bool), values, np.random.default_rng(0))
    return values
