"""Makes a data set of a table."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from gradrail._spec import data as spec

from ...errors import InputError
from ..archives import File
from ..dataset import Dataset, kept_indices, with_gaps
from ..encoding import Array
from ..labels import Labels, wants_classes
from .columns import Column
from .combinations import with_combinations
from .declared_rules import check_rule, match_rule
from .files import find_column, read_columns
from .grouping import with_alike_together, with_bins
from .labels import read_labels
from .layout import Purpose, RawColumn
from .protection import among, protect
from .rule_search import find_rules
from .survey import Survey, describe
from .table import Cells, KeptRule, TableEncoding
from .writing import as_text

# With more categories than this, the networks see groups of them.
_MAX_UNGROUPED_IN_SAMPLES, _MAX_UNGROUPED = 200, 1000


def read_table(
    file: File,
    config: spec.Data,
    purpose: Purpose = Purpose(),  # noqa: B008
    stored: TableEncoding | None = None,
) -> Dataset:
    """`stored` is a checkpoint's encoding. It is kept if the table and its settings are the same,
    so that a fork that excludes some rows still fits its parent's weights."""
    table = read_columns(file, config, purpose)
    kept = kept_indices(count := len(table[0].texts), config.exclude, file.name)
    survey, named, labels = Survey(table, kept, config, purpose), [], None
    with survey.problems.noted():
        named = [find_column(name, table, "label") for name in config.label_names]
    label = named[0] if named and config.conditional and wants_classes(config) else None
    targets = [] if wants_classes(config) else named
    with survey.problems.noted():
        if targets:
            labels = read_labels(table, config, survey.mark, insist=config.decimal is not None)
    survey.read(label, targets)
    rules = _declared_rules(survey, config, table, kept)
    survey.problems.raise_any()

    columns, cells = survey.columns, survey.cells
    if survey.protects and cells:
        rules += _found_rules(survey, rules) if config.find_rules else []
        columns, cells = protect(columns, cells, rules, survey.min_rows, label)
    digest = _digest(table, config) if survey.protects else ""
    if (
        stored
        and digest
        and (stored.digest, _types(stored.columns)) == (digest, _types(columns.values()))
    ):
        encoding, cells = stored, _known_to(stored, cells)
    else:
        encoding = TableEncoding.of(
            _grouped(columns, cells, label, purpose),
            label,
            labels.classes if labels else {},
            file.name,
            is_binned=purpose.is_binned,
            rules=rules,
            dialect=table[0].dialect,
            keeps_format=config.keep_format,
            digest=digest,
        )
    if label:
        column = encoding.by_name[label]
        codes = column.code(cells[label])
        Labels.of(codes, f"Column `{label}` of {file.name}")  # raises if there are too many
        names = as_text(column, column.cells(np.arange(column.codes)))
        counts = np.bincount(codes, minlength=column.codes).tolist()
        labels = Labels(
            with_gaps(codes.astype(np.int32), kept, count), dict(zip(names, counts, strict=True))
        )
        encoding = encoding.model_copy(update={"classes": labels.classes})
    _log(encoding, purpose)
    return Dataset(
        with_gaps(encoding.as_examples(cells), kept, count),
        encoding,
        labels.values if labels else None,
        locate=table[0]._replace(texts=()).locate,
        outliers=survey.outliers,
        cells={n: with_gaps(it, kept, count) for n, it in cells.items() if purpose.makes_rows},
        warnings=survey.warnings,
    )


def _declared_rules(
    survey: Survey, config: spec.Data, table: Sequence[RawColumn], kept: Array
) -> list[KeptRule]:
    rules = []
    # A column that could not be read is reported already, and a rule would only miss it.
    unread = {it.cells.name for it in survey.readings if it.wanted.type != "ignore"}
    unread -= survey.columns.keys()
    for given in (it for it in config.rules if not any(name in str(it) for name in unread)):
        with survey.problems.noted():
            rule = match_rule(given, survey.columns)
            survey.warnings += check_rule(
                rule, survey.cells, survey.columns, lambda row: table[0].locate(kept[row])
            )
            if rule.kind == "together":
                rule = with_combinations(rule, survey.cells, survey.min_rows)
                if not rule.rows:
                    raise InputError(
                        f"data.rules: no combination of `{rule.text}` is in {survey.min_rows} "
                        "rows, so none may be copied out. Lower `data.min_category_rows`."
                    )
            rules.append(rule)
    return rules


def _found_rules(survey: Survey, given: list[KeptRule]) -> list[KeptRule]:
    unique = [
        KeptRule(kind="unique", text=f"unique: [{name}]", columns={name: name}, was_found=True)
        for name in survey.unique_ids
        if not any([name] == [*rule.columns.values()] for rule in given)
    ]
    return find_rules(survey.cells, survey.columns, given, survey.min_rows) + unique


def _grouped(
    given: dict[str, Column], cells: Cells, label: str | None, purpose: Purpose
) -> list[Column]:
    columns = dict(given)
    most = _MAX_UNGROUPED_IN_SAMPLES if purpose.makes_rows else _MAX_UNGROUPED
    many = [n for n in cells if n != label and not given[n].ranked and given[n].codes > most]
    if many and not purpose.as_released:
        plain = [
            n for n in cells if not given[n].relative_to and (n != label or purpose.makes_rows)
        ]
        codes = {name: given[name].code(cells[name]) for name in plain}
        for name in sorted(many, key=lambda name: given[name].codes):
            others = [(columns[other], codes[other]) for other in plain if other != name]
            columns[name] = with_alike_together(given[name], codes[name], others)
    return [with_bins(it) if it.ranked and purpose.is_binned else it for it in columns.values()]


def _types(columns: Iterable[Column]) -> list[tuple[str, bool, bool]]:
    return [(it.name, it.type == "id", it.type == "categorical") for it in columns]


def _known_to(table: TableEncoding, cells: Cells) -> Cells:
    random, found = np.random.default_rng(0), dict(cells)
    for column in (it for it in table.columns if it.type == "categorical"):
        found[column.name] = among(column, np.ones(column.codes, bool), cells[column.name], random)
    return found


def _digest(table: Sequence[RawColumn], config: spec.Data) -> str:
    unrelated = {"exclude", "holdout", "path", "dataset", "uri"}
    checksum = zlib.crc32(config.model_dump_json(exclude=unrelated).encode())
    for cells in table:
        text = "\0".join([cells.name, *cells.texts])
        checksum = zlib.crc32(text.encode(errors="replace"), checksum)
    return f"{checksum:08x}"


def _log(table: TableEncoding, purpose: Purpose) -> None:
    print("Columns:", ", ".join(f"{column.name} ({column.type})" for column in table.columns))
    for column in table.columns:
        if column.type == "id":
            done = f"is made up, as `{describe(column)}`" if purpose.makes_rows else "is left out"
            print(f"Column `{column.name}` {done}: {column.why}.")
        elif column.replaced_rows:
            print(
                f"Column `{column.name}` has values that are too rare to be copied out. Rows that "
                f"are learnt with another: {column.replaced_rows:,}."
            )
    for rule in table.rules:
        print(f"Rule{', found in the data' * rule.was_found}: {rule.text}")
    if purpose.makes_rows and purpose.as_released:
        print(
            "The checkpoint is of an earlier release, so the table is read as it was then: samples "
            "can repeat names and other personal data. A job from scratch replaces them."
        )
