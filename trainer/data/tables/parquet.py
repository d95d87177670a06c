"""Reads a Parquet file's cells as text, and writes samples with that file's types."""

import base64
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...errors import InputError
from ..archives import File, check_expansion, report_damage
from ..encoding import Array
from .columns import Column
from .layout import RawColumn, check_size
from .styles import COMPACT_DATE, DAY_SECONDS, Dialect, Style
from .table import Cells, TableEncoding

_UNNAMED_INDEX, _FIRST_INDEX = "__index_level_", "__index_level_0__"
# Delta encodings cannot be read as a dictionary, and can expand without bound. So such a column is
# read a few rows at a time.
_DELTA_ROWS, _ROWS = 256, 2**20
_ORDER = b"gradrail.order"
_SECONDS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_PLAIN_TYPES = {
    "numeric": pa.float64(),
    "integer": pa.int64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("s"),
    "time": pa.time64("us"),
    "duration": pa.duration("us"),
}


def read_parquet(
    file: File, is_number: Callable[[str], bool], *, is_private: bool
) -> list[RawColumn]:
    """A column of durations for which `is_number` holds is read as the integers in the file."""
    with report_damage(file.name, pa.ArrowException, OSError):
        parquet = pq.ParquetFile(file.stream, arrow_extensions_enabled=False)
        groups = [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]
        check_size(file.name, count := sum(it.num_rows for it in groups), len(parquet.schema))
        check_expansion(file, sum(group.total_byte_size for group in groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        delta = {c.path_in_schema for c in chunks if any("BYTE_ARRAY" in e for e in c.encodings)}
        schema = parquet.schema_arrow
        flat = [field.name for field in schema if not pa.types.is_nested(_value_type(field.type))]
        # With a dictionary, a long text that repeats is held only once.
        coded = [name for name in flat if name not in delta]
        reader = pq.ParquetFile(file.stream, read_dictionary=coded, arrow_extensions_enabled=False)
        dialect, columns = Dialect(is_parquet=True, pandas=_pandas_metadata(schema)), []
        for field in schema:
            kind, is_index = _value_type(field.type), field.name.startswith(_UNNAMED_INDEX)
            if is_index and pa.types.is_integer(kind):  # row numbers
                continue
            texts = _texts(file, reader, field.name, field.name in delta, is_number(field.name))
            columns.append(
                RawColumn(
                    file.name,
                    "index" if field.name == _FIRST_INDEX and "index" not in flat else field.name,
                    [*texts] if field.name in flat else [""] * count,
                    range(1, count + 1),
                    declared=_declared(kind),
                    dialect=dialect,
                    arrow_field=_serialised(field if is_private else _with_order(field, parquet)),
                    is_index=is_index,
                )
            )
    return columns


def write_parquet(path: Path, table: TableEncoding, chunks: Iterable[Cells]) -> None:
    fields = [_field_of(column) for column in table.columns]
    schema = pa.schema(fields, _pandas_metadata_for(table, fields))
    with pq.ParquetWriter(path, schema) as writer:
        for cells in chunks:
            writer.write_table(pa.table([*as_arrow(table, cells).values()], schema))


def as_arrow(table: TableEncoding, cells: Cells) -> dict[str, Any]:
    """Returns each column as an Arrow array, of the type that it has in a Parquet file."""
    return {it.name: _as_arrow(it, cells[it.name], _field_of(it).type) for it in table.columns}


def renamed(column: Column, name: str) -> Column:
    field = column.arrow_field and _serialised(_stored(column).with_name(name))
    return column.changed(name=name, arrow_field=field)


def _with_order(field: Any, parquet: Any) -> Any:
    """The order of an ordered category's values is part of its type, but not of Arrow's schema.

    Only checksums are kept, since a value may be too rare to be copied out.
    """
    if not (pa.types.is_dictionary(field.type) and field.type.ordered and parquet.num_row_groups):
        return field
    values = parquet.read_row_group(0, [field.name])[0].combine_chunks()
    order = _as_texts(values.dictionary) if pa.types.is_dictionary(values.type) else []
    return field.with_metadata({_ORDER: json.dumps([*map(_checksum, order)])})


def _categories(column: Column) -> Array:
    """Returns all of the column's values, in the input's order if it had one."""
    order = json.loads((_stored(column).metadata or {}).get(_ORDER, b"[]"))
    places = {checksum: place for place, checksum in enumerate(order)}
    values = sorted(filter(None, column.values), key=lambda it: places.get(_checksum(str(it)), -1))
    return np.array(values, object)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def _serialised(field: Any) -> str:
    return base64.b64encode(pa.schema([field]).serialize()).decode()


def _value_type(kind: Any) -> Any:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return getattr(kind, "storage_type", kind)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_bytes(kind: Any) -> bool:
    is_varied = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_varied or pa.types.is_fixed_size_binary(kind)


def _declared(kind: Any) -> str | None:
    if pa.types.is_nested(kind):
        return "nested"
    if _is_text(kind) or _is_bytes(kind):
        return "text"
    if pa.types.is_floating(kind):
        return "numeric"
    if pa.types.is_decimal(kind):
        return "decimal"
    return "duration" if pa.types.is_duration(kind) else None


def _texts(file: File, reader: Any, name: str, is_delta: bool, is_number: bool) -> Iterator[str]:
    size = 0
    for batch in reader.iter_batches(_DELTA_ROWS if is_delta else _ROWS, columns=[name]):
        check_expansion(file, size := size + batch.nbytes * is_delta)
        values = getattr(batch[0], "storage", batch[0])
        if pa.types.is_float16(values.type):
            values = values.cast(pa.float32())
        elif pa.types.is_duration(values.type) and is_number:
            values = values.cast(pa.int64())
        coded = values if pa.types.is_dictionary(values.type) else pc.dictionary_encode(values)
        texts = [*_as_texts(coded.dictionary), ""]
        yield from (texts[n] for n in coded.indices.cast(pa.int64()).fill_null(-1).to_pylist())


def _as_texts(values: Any) -> list[str]:
    if pa.types.is_duration(values.type):
        seconds = values.cast(pa.int64()).to_numpy(False) / _SECONDS[values.type.unit]
        return Style(duration="padded_clock", places=6 * bool((seconds % 1).any())).write(seconds)
    try:
        return [text or "" for text in values.cast(pa.string()).to_pylist()]
    except pa.ArrowInvalid:  # bytes that are not text
        return [f"0x{value.hex()}" if value else "" for value in values.to_pylist()]


def _pandas_metadata(schema: Any) -> str | None:
    """Keeps only what describes the columns. The rest may tell of the data."""
    found = schema.pandas_metadata or {}
    kept = {key: found.get(key, []) for key in ("index_columns", "column_indexes", "columns")}
    kept["index_columns"] = [name for name in kept["index_columns"] if isinstance(name, str)]
    return json.dumps(kept) if found else None


def _pandas_metadata_for(table: TableEncoding, fields: list[Any]) -> dict[str, str] | None:
    if not table.dialect.pandas:
        return None
    pairs = list(zip(table.columns, fields, strict=True))
    names = {new.name for old, new in pairs if old.arrow_field and _stored(old).type == new.type}
    found = json.loads(table.dialect.pandas)
    found["index_columns"] = [name for name in found["index_columns"] if name in names]
    found["columns"] = [column for column in found["columns"] if column.get("field_name") in names]
    return {"pandas": json.dumps(found)}


def _stored(column: Column) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(column.arrow_field or "")))[0]


def _field_of(column: Column) -> Any:
    """Returns the input's own field, or else the plainest that holds the column's values."""
    if column.arrow_field:
        field = _stored(column).remove_metadata().with_nullable(True)
        kind = _value_type(field.type)
        if column.type != "id":
            is_converted = (
                (_is_bytes(kind) and column.type != "categorical")
                or (pa.types.is_duration(kind) and column.type == "categorical")
                or (
                    column.type.startswith("date")
                    and not _is_text(kind)
                    and not _holds_dates(column, kind)
                )
            )
            if not is_converted:
                return field.with_type(getattr(field.type, "storage_type", field.type))
        elif column.fake and (_is_text(kind) or _is_bytes(kind)):
            return field.with_type(kind)
        elif column.fake and column.fake.is_number and pa.types.is_integer(kind):
            return field.with_type(kind if kind.bit_width >= 32 else pa.int64())
    if column.type == "id":
        is_text = column.fake and not (column.fake.serial and column.fake.is_number)
        return pa.field(column.name, pa.string() if is_text else pa.int64())
    if column.type == "categorical":
        spellings = {str(value).lower() for value in column.values} - {""}
        return pa.field(column.name, pa.bool_() if spellings == {"true", "false"} else pa.string())
    kind = _PLAIN_TYPES[column.type]
    if column.type == "datetime" and column.style and (column.style.zone or column.decimals):
        ahead = column.style.zone_seconds
        zone = f"{'-' if ahead < 0 else '+'}{abs(ahead) // 3600:02}:{abs(ahead) // 60 % 60:02}"
        kind = pa.timestamp("us", zone if column.style.zone else None)
    elif column.type == "integer" and np.abs(column.values or [0]).max() >= 2.0**63:
        kind = pa.float64()
    return pa.field(column.name, kind)


def _holds_dates(column: Column, kind: Any) -> bool:
    is_compact = column.style and column.style.pattern == COMPACT_DATE
    return bool(is_compact or pa.types.is_temporal(kind))


def _as_arrow(column: Column, cells: Array, kind: Any) -> Any:
    try:
        found = _as_values(column, cells, _value_type(kind))
        if not pa.types.is_dictionary(kind):
            return found
        if column.type != "categorical":
            return pc.dictionary_encode(found).cast(kind)
        # Every chunk then has the same categories, whichever of them it happens to use.
        known = _as_values(column, _categories(column), _value_type(kind))
        every = pc.unique(pa.concat_arrays([known, found.drop_null()]))
        return pa.DictionaryArray.from_arrays(pc.index_in(found, every), every).cast(kind)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"The samples of column `{column.name}` do not fit its type in the input, {kind} "
            f"({error!s:.100}). Write a CSV file instead."
        ) from None


def _as_values(column: Column, cells: Array, kind: Any) -> Any:
    if pa.types.is_null(kind):
        return pa.nulls(len(cells))
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if cells.dtype != object and (
        _is_text(kind) or (is_number and column.type in ("date", "datetime"))
    ):
        style = (column.style or Style()).model_copy(update={"missing": ""})
        cells = np.array(style.write(cells), object)
    if cells.dtype == object:
        if _is_bytes(kind):
            return pa.array(map(_as_bytes, cells), kind, size=len(cells))
        return pa.array(cells, pa.string(), mask=cells == "").cast(kind)
    is_missing, known = np.isnan(cells), np.nan_to_num(cells)
    if pa.types.is_temporal(kind):
        if pa.types.is_date(kind):
            days = np.floor(known / DAY_SECONDS).astype(np.int32)
            return pa.array(days, pa.date32(), mask=is_missing).cast(kind)
        units, ticks = _SECONDS[kind.unit], np.rint(known * 1e6).astype(np.int64)
        ticks = ticks * 1000 if units > 10**6 else ticks // (10**6 // units)
        return pa.array(ticks.astype(f"int{kind.bit_width}"), kind, mask=is_missing)
    if pa.types.is_decimal(kind):
        texts = [f"{value:.{min(kind.scale, column.decimals or 12)}f}" for value in known.tolist()]
        return pa.array(texts, pa.string(), mask=is_missing).cast(kind)
    if pa.types.is_integer(kind):
        # As a float, the largest integer of 64 bits is one too large.
        limits = np.iinfo(np.uint64 if kind == pa.uint64() else np.int64)
        whole = np.rint(known).clip(limits.min, np.nextafter(float(limits.max), 0))
        return pa.array(whole.astype(limits.dtype), mask=is_missing).cast(kind)
    return pa.array(known.astype(kind.to_pandas_dtype()), mask=is_missing)


def _as_bytes(text: str) -> bytes | None:
    return bytes.fromhex(text[2:]) if text.startswith("0x") else text.encode() or None
