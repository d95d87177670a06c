"""Gives each of a table's columns its type, and collects all that is wrong with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gradrail._spec import data as spec
from gradrail._spec.columns import Column as ColumnSpec

from ...errors import InputError
from .. import outliers
from ..encoding import Array
from . import personal
from .columns import MAX_CHOICES, Column
from .fakes import Fake, check_locale
from .files import find_column
from .layout import Purpose, RawColumn
from .reading import Reading, table_mark
from .table import Cells

_MAX_PROBLEMS = 20
_TOLD = "the spec says so"


class Problems:
    """Collects errors, so that a user can mend them all at once."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.messages.append(str(error))

    def raise_any(self) -> None:
        if len(found := self.messages) > 1:
            more = [f"And {len(found) - _MAX_PROBLEMS} more."] * (len(found) > _MAX_PROBLEMS)
            lines = [f"- {message}" for message in found[:_MAX_PROBLEMS]]
            raise InputError("\n".join([f"The table has {len(found)} problems:", *lines, *more]))
        if found:
            raise InputError(found[0])


class Survey:
    def __init__(
        self, table: Sequence[RawColumn], kept: Array, config: spec.Data, purpose: Purpose
    ) -> None:
        """`kept` are the indices of the rows to read."""
        self._kept, self._config, self._purpose = kept, config, purpose
        self.protects = purpose.makes_rows and not purpose.as_released
        self.min_rows = config.min_category_rows or int(np.clip(len(kept) // 100, 2, 5))
        """What fewer rows have is not copied out."""
        self.problems = Problems()
        self.columns: dict[str, Column] = {}
        self.cells: Cells = {}
        self.outliers: list[outliers.Outliers] = []
        self.warnings: list[str] = []
        self.unique_ids: list[str] = []
        wanted, rows = {}, kept.tolist()
        for name, own in config.columns.items():
            with self.problems.noted():
                wanted[find_column(name, table, "columns")] = own
        self.readings = [Reading(it.only(rows), wanted.get(it.name, ColumnSpec())) for it in table]
        self.mark = config.decimal or table_mark(self.readings)

    def read(self, label: str | None, targets: Sequence[str]) -> None:
        """`label` is a column of classes. `targets` are left to another reader."""
        with self.problems.noted():
            if self._config.locale:
                check_locale(self._config.locale)
        for reading in self.readings:
            if reading.cells.name not in targets:
                with self.problems.noted():
                    self._add(reading, is_label=reading.cells.name == label)

    def _add(self, reading: Reading, *, is_label: bool) -> None:
        name, wanted = reading.cells.name, reading.wanted
        if wanted.type in ("id", "fake", "ignore"):
            if is_label:
                raise InputError(
                    f"data.label: `{name}` has the type `{wanted.type}`. Name another."
                )
            if wanted.type != "ignore":
                self._add_made_up(reading, personal.Personal(wanted.kind or "id", _TOLD))
            return
        is_open = wanted == ColumnSpec(missing=wanted.missing) and not is_label
        is_coded = is_open and self.protects and _are_codes(reading)
        if is_coded:
            reading = Reading(reading.cells._replace(declared="text"), wanted)
        if is_open and (found := self._personal(reading)):
            self._add_made_up(reading, found)
            return
        parsed = reading.read(self.mark, insist=self._config.decimal is not None)
        values, is_quantity = parsed.values, parsed.type in ("numeric", "integer") and not is_label
        if is_quantity and (far := _strays_in(values, self._kept, name)):
            values = values.clip(far.low, far.high)
            self.outliers.append(far)
        as_released = self._purpose.as_released
        column = Column.fit(name, parsed.type, values, as_choice=is_label, as_released=as_released)
        why = "codes, by its name" if is_coded else parsed.why
        self.columns[name] = column.changed(
            why=why if wanted.type == "auto" else _TOLD,
            style=parsed.style,
            arrow_field=reading.cells.arrow_field,
        )
        self.cells[name] = values
        self.warnings += [parsed.doubt] * bool(parsed.doubt)

    def _personal(self, reading: Reading) -> personal.Personal | None:
        """A model that predicts loses only the columns in which it would meet new texts."""
        differ = 2 * len(reading.texts) > len(self._kept) > 2 * MAX_CHOICES
        is_useless = differ and not (reading.holds_numbers or self._purpose.as_released)
        # A table's only column is what the user wants learnt, whatever it looks like.
        is_all = len(self.readings) == 1 and reading.holds_numbers
        is_asked = (self.protects and not is_all) or is_useless
        return personal.detect(reading, self.min_rows) if is_asked else None

    def _add_made_up(self, reading: Reading, found: personal.Personal) -> None:
        name, fake = reading.cells.name, None
        filled = sum(reading.counts[text] for text in reading.texts)
        is_numbered = reading.wanted.type == "id" and not self._config.keep_format
        if self.protects and not is_numbered:
            missing_share = 1 - filled / len(self._kept) if filled else 0
            fake = Fake.like(found.kind, reading.texts, missing_share, self._config.locale)
            self.unique_ids += [name] * (fake.is_unique and filled == len(reading.texts))
        self.columns[name] = Column(
            name=name, type="id", why=found.why, fake=fake, arrow_field=reading.cells.arrow_field
        )


def describe(column: Column) -> str:
    """Returns the column's type as a spec writes it."""
    if column.fake and column.fake.kind != "id":
        return f"{{type: fake, kind: {column.fake.kind}}}"
    return "date" if column.type == "datetime" else column.type


def _are_codes(reading: Reading) -> bool:
    is_named = personal.is_named_like_a_code(reading.cells.name)
    return is_named and len(reading.digits) > MAX_CHOICES


def _strays_in(values: Array, indices: Array, name: str) -> outliers.Outliers | None:
    """Many far-out values are a mode of the column, and a column of few values has no scale."""
    far = outliers.in_column(values, indices, f"column `{name}`")
    if not (far and far.are_strays):
        return None
    rest = values[(values >= far.low) & (values <= far.high)]
    return far if len(np.unique(rest)) > MAX_CHOICES else None
