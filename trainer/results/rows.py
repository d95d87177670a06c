"""Finishes the rows that a model draws: their rules, their segment, and their made-up columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.encoding import Array
from ..data.tables.fakes import FakeMaker
from ..data.tables.parquet import write_parquet
from ..data.tables.rules import RuleKeeper
from ..data.tables.table import Cells, TableEncoding, count_rows, take
from ..data.tables.writing import write_csv, write_json
from ..errors import InputError
from .conditions import Condition

# Yields chunks of learnt columns without end. Its arguments are how many rows are wanted, a seed,
# and conditions that it may use to waste fewer.
DrawRows = Callable[[int, int, Mapping[str, Condition]], Iterator[Cells]]
# It gives up once it has drawn this many rows in a row of which none was kept.
_PATIENCE, _PATIENCE_IN_A_CHECKPOINT = 500_000, 10_000
_SEEN_BYTES = 2**25


class RowSampler:
    def __init__(self, table: TableEncoding, draw: DrawRows) -> None:
        self.table, self._draw = table, draw

    def chunks(self, count: int, seed: int, where: Mapping[str, Condition]) -> Iterator[Cells]:
        """Yields `count` whole rows, and raises if the model does not give that many."""
        found = 0
        for cells in with_made_up(self.table, self._kept(count, seed, where, _PATIENCE), seed):
            found += count_rows(cells)
            yield cells
        if found < count:
            asked = "meet `where`" if where else "keep the job's rules"
            raise InputError(
                f"Only {found:,} rows {asked}, and none of the next {_PATIENCE:,} did. Ask for "
                f"{'a wider segment' if where else 'fewer rows'}."
            )

    def some(self, count: int, seed: int) -> Cells:
        """Returns the learnt columns of up to `count` rows. A checkpoint must not wait for more."""
        parts = [*self._kept(count, seed, {}, _PATIENCE_IN_A_CHECKPOINT, most=20 * count)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def unruled(self, count: int, seed: int) -> Cells:
        """Returns some rows as the model draws them."""
        return take(next(self._draw(count, seed, {})), slice(count))

    def _kept(
        self,
        count: int,
        seed: int,
        where: Mapping[str, Condition],
        patience: int,
        most: float = np.inf,
    ) -> Iterator[Cells]:
        table, random = self.table, np.random.default_rng([seed, 4])
        keeper = RuleKeeper(table.rules, table.by_name, where.keys())
        seen = [
            _Seen(it) for it in table.unique_keys if all(table.by_name[n].type != "id" for n in it)
        ]
        drawn = wasted = 0
        for cells in self._draw(count, seed, where):
            drawn, wasted = drawn + count_rows(cells), wasted + count_rows(cells)
            cells = keeper.kept(cells, random)
            for name, condition in where.items():
                cells = take(cells, condition.holds(cells[name]))
            for rows in seen:
                cells = take(cells, rows.are_new(cells))
            yield (cells := take(cells, slice(count)))
            count, wasted = count - count_rows(cells), 0 if count_rows(cells) else wasted
            if not count or wasted >= patience or drawn >= max(most, patience):
                return


def with_made_up(table: TableEncoding, chunks: Iterable[Cells], seed: int) -> Iterator[Cells]:
    """Adds the columns that are not learnt."""
    makers, seen, first = {}, {}, 1
    for place, column in enumerate(table.columns):
        if column.fake:
            makers[column.name] = FakeMaker(column.fake, np.random.default_rng([seed, 5, place]))
            if not column.fake.is_unique and any(
                column.name in names for names in table.unique_keys
            ):
                seen[column.name] = _Seen([column.name])
    for cells in chunks:
        count = count_rows(cells)
        numbers = np.arange(first, first := first + count, dtype=np.float64)
        made = {column.name: numbers for column in table.columns if column.type == "id"}
        for name, maker in makers.items():
            made[name] = seen[name].new_of(maker, count) if name in seen else maker.make(count)
        yield cells | made


def write_rows(path: Path, table: TableEncoding, chunks: Iterable[Cells]) -> None:
    writers = {".csv": write_csv, ".json": write_json, ".parquet": write_parquet}
    writers[path.suffix.lower()](path, table, chunks)


class _Seen:
    """Remembers rows as bits of a fixed table, so that memory stays flat.

    Now and then it takes a new row for an old one, which only costs that row.
    """

    def __init__(self, names: list[str]) -> None:
        self._names, self._bits = names, np.zeros(_SEEN_BYTES, np.uint8)

    def are_new(self, cells: Cells) -> Array:
        frame = pd.DataFrame({name: cells[name] for name in self._names})
        hashes = pd.util.hash_pandas_object(frame, index=False) % (8 * _SEEN_BYTES)
        places, bits = hashes.to_numpy() // 8, (1 << hashes.to_numpy() % 8).astype(np.uint8)
        is_new = ~hashes.duplicated().to_numpy() & (self._bits[places] & bits == 0)
        np.bitwise_or.at(self._bits, places, bits)
        return np.asarray(is_new)

    def new_of(self, maker: FakeMaker, count: int) -> Array:
        [name], found, wasted = self._names, np.empty(0, object), 0
        while len(found) < count:
            made = maker.make(max(count - len(found), 100))
            new = made[self.are_new({name: made})]
            found, wasted = np.append(found, new), 0 if len(new) else wasted + len(made)
            if wasted >= _PATIENCE_IN_A_CHECKPOINT:
                raise InputError(
                    f"data.rules: Faker has too few values to keep `{name}` unique. Remove that "
                    "rule, or make the column an `id`."
                )
        return found[:count]
