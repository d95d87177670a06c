"""Reads the label columns of a regression or a custom task, from its table or beside pictures."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from gradrail._spec.columns import Column
from gradrail._spec.data import Data

from ...errors import InputError
from ..archives import File
from ..dataset import kept_indices, with_gaps
from ..labels import GivenLabels, Labels
from .files import find_column, read_columns
from .layout import Purpose, RawColumn
from .reading import Reading, table_mark


def read_labels(
    table: Sequence[RawColumn], config: Data, mark: str | None, *, insist: bool
) -> Labels:
    """`table` has all rows, the excluded ones too. `mark` and `insist` are `Reading.read`'s."""
    kept = kept_indices(count := len(table[0].texts), config.exclude, table[0].source)
    by_name, columns = {cells.name: cells for cells in table}, []
    wanted = {name.casefold(): own for name, own in config.columns.items()}
    for name in (find_column(name, table, "label") for name in config.label_names):
        cells, own = by_name[name].only(kept.tolist()), wanted.get(name.casefold(), Column())
        reading = Reading(cells, own)
        if not reading.holds_numbers:
            if isinstance(config, GivenLabels) and not config.label_names[1:]:
                texts = reading.read(mark, insist=insist).values.astype(str)
                found = Labels.of(texts, f"Column `{name}` of {cells.source}")
                return found._replace(values=with_gaps(found.values, kept, count))
            raise InputError(
                f"data.label: column `{name}` of {cells.source} does not hold numbers. It begins "
                f"with {cells.texts[0]!r:.60}. For classes, use `task: classifier`."
            )
        columns.append(values := reading.read(mark, insist=insist).values)
        if (is_missing := np.isnan(values)).any():
            raise cells.problem(
                cells.texts[int(is_missing.argmax())],
                f"is no number to predict ({is_missing.sum():,} such rows). Fill them in or "
                "remove them.",
            )
    numbers = with_gaps(np.stack(columns, axis=1) if columns[1:] else columns[0], kept, count)
    return Labels.read(numbers, table[0].source, config)


def labels_by_filename(file: File, pictures: Sequence[str], config: Data) -> Labels:
    """One column must name every picture once: by its path, the end of that, or its stem."""
    table = read_columns(file, config, Purpose())
    found = max(((_rows_of(pictures, it), it) for it in table), key=lambda x: -x[0].count(None))
    rows, names = [row for row in found[0] if row is not None], found[1]
    if len(rows) < len(pictures):
        raise InputError(
            f"{file.name} has no row for {pictures[found[0].index(None)]}, or has several. One of "
            "its columns must hold each picture's filename once."
        )
    if len(set(rows)) < len(rows):
        raise InputError(
            f"Column `{names.name}` of {file.name} has names that fit several pictures. Write "
            "each with its folder."
        )
    ordered = [cells.only(rows) for cells in table]
    mark = config.decimal or table_mark([Reading(cells, Column()) for cells in table])
    return read_labels(ordered, config, mark, insist=False)


def _rows_of(pictures: Sequence[str], cells: RawColumn) -> list[int | None]:
    rows: dict[str, int | None] = {}
    for row, text in enumerate(cells.texts):
        name = text.replace("\\", "/").removeprefix("./").casefold()
        rows[name] = None if name in rows else row

    def row_of(picture: PurePosixPath) -> int | None:
        ends = ["/".join(picture.parts[start:]) for start in range(len(picture.parts))]
        return next((rows[name] for name in (*ends, picture.stem) if name in rows), None)

    return [row_of(PurePosixPath(picture.casefold())) for picture in pictures]
