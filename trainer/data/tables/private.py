"""Reads a private table, into columns that the spec declares or that are found privately."""

from collections.abc import Iterator, Sequence

from gradrail._protocol import Discovery
from gradrail._spec import data as spec
from gradrail._spec.columns import Column as ColumnSpec

from ..archives import File
from ..dataset import Dataset, kept_indices
from ..declared import declared_classes, declared_column
from ..labels import wants_classes
from .columns import Column
from .declared_rules import match_rule
from .discovery import NoisyCounter, discover
from .fakes import check_locale
from .files import find_column, read_columns
from .grouping import with_bins
from .known import read_cells_as
from .layout import Purpose, RawColumn
from .table import TableEncoding


def read_private_table(
    file: File,
    config: spec.Data,
    purpose: Purpose,
    stored: TableEncoding | None,
    discovery: Discovery | None,
) -> tuple[Dataset, TableEncoding]:
    """Returns the rows, and the encoding that they are to have, which holds nothing private.

    That is `stored`, if given. The header, the separator and a Parquet file's types are public.
    """
    given = read_columns(file, config, purpose)
    table = stored or _encoding(given, config, purpose, discovery)
    rules = [match_rule(rule, table.by_name) for rule in config.rules]
    table = table.model_copy(update={"rules": rules, "keeps_format": config.keep_format})
    return read_cells_as(table, given, config, purpose), table


def _encoding(
    given: Sequence[RawColumn], config: spec.Data, purpose: Purpose, discovery: Discovery | None
) -> TableEncoding:
    classes, targets = declared_classes(config), config.label_names if config.conditional else []
    label = config.label_name if config.conditional and wants_classes(config) else None
    taken = {name.casefold() for name in targets}
    if config.locale:
        check_locale(config.locale)
    if discovery:
        columns = [
            *_discovered([it for it in given if it.name.casefold() not in taken], config, discovery)
        ]
    else:
        columns = [
            declared_column(name, wanted, config.locale)
            for name, wanted in config.columns.items()
            if wanted.type != "ignore" and name.casefold() not in taken
        ]
    columns += [Column(name=label, type="categorical", values=list(classes))] if label else []
    fields = {cells.name.casefold(): cells.arrow_field for cells in given}
    columns = [it.changed(arrow_field=fields.get(it.name.casefold())) for it in columns]
    return TableEncoding.of(
        [with_bins(it) if it.ranked and purpose.is_binned else it for it in columns],
        label,
        classes,
        "`data.columns`",
        is_binned=purpose.is_binned,
        dialect=given[0].dialect,
    )


def _discovered(
    given: Sequence[RawColumn], config: spec.Data, discovery: Discovery
) -> Iterator[Column]:
    labels = {name.casefold() for name in config.label_names if config.conditional}
    told = {
        find_column(name, given, "columns"): own
        for name, own in config.columns.items()
        if name.casefold() not in labels
    }
    wanted = {cells.name: told.get(cells.name, ColumnSpec()) for cells in given}
    measured = [name for name, own in wanted.items() if own.type not in ("id", "fake", "ignore")]
    counter = NoisyCounter(discovery, max(len(measured), 1))
    kept = kept_indices(len(given[0].texts), config.exclude, given[0].source).tolist()
    for cells in given:
        if cells.name in measured:
            yield discover(cells.only(kept), wanted[cells.name], config, counter)
        elif wanted[cells.name].type != "ignore":
            yield declared_column(cells.name, wanted[cells.name], config.locale)
