import csv
import gzip
import io
import re
from datetime import UTC, date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gradrail.trainer.data.tables import layout
from gradrail.trainer.data.tables.writing import as_text, write_csv
from gradrail.trainer.errors import InputError
from gradrail.trainer.results.rows import with_made_up, write_rows
from tests.support.data import people, read, write_zip

ROWS = people()
RANDOM = np.random.default_rng(0)


def text_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def changed(column, change):
    return [
        ROWS[0],
        *([*row[:column], change(row[column]), *row[column + 1 :]] for row in ROWS[1:]),
    ]


@pytest.fixture
def table(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, **options)

    return read_text


@pytest.fixture
def column(table):
    """The type and cells that a column of these texts, four times over, is read as."""

    def read_column(texts, separator=";", **wanted):
        rows = [["n", "x"], *(["a", text] for text in texts * 4)]
        options = {"decimal": wanted.pop("decimal", None), "columns": {"x": wanted}}
        data = table(text_of(rows, delimiter=separator), **options)
        found = data.encoding.columns[1]
        return found.type, as_text(found, found.cells(data.examples[: len(texts), 1]))

    return read_column


def assert_same(data, clean):
    as_written = {"dialect": True, "columns": {"__all__": {"style", "why", "arrow_field"}}}
    found, expected = (it.encoding.model_dump(exclude=as_written) for it in (data, clean))
    assert found == expected
    np.testing.assert_array_equal(data.examples, clean.examples)


def test_each_columns_type_is_told_from_its_cells(table):
    columns = table(text_of(ROWS)).encoding.columns
    assert [(c.type, c.ranked, c.has_missing) for c in columns] == [
        ("integer", True, False),
        ("numeric", True, False),
        ("date", True, False),
        ("categorical", False, False),
        ("categorical", False, False),
        ("integer", False, True),
    ]
    assert columns[4].values == ["", "=1+1", "@home", "NA", "Zürich, CH"]


COMMAS = changed(1, lambda cell: cell.replace(".", ","))
SAVED_AS = {
    "semicolons and decimal commas": text_of(COMMAS, delimiter=";"),
    "quoted decimal commas": text_of(COMMAS),
    "thousands points": text_of(
        changed(1, lambda c: f"{float(c):,.2f}".translate(str.maketrans(",.", ".,"))), delimiter=";"
    ),
    "dollars": text_of(changed(1, lambda cell: f"${float(cell):,.2f}")),
    "tabs": text_of(ROWS, delimiter="\t"),
    "a byte-order mark": "\ufeff" + text_of(ROWS, quoting=csv.QUOTE_ALL),
    "CRLF": text_of(ROWS, lineterminator="\r\n"),
    "CR": text_of(ROWS, lineterminator="\r"),
    "empty rows": text_of([[], *ROWS[:5], [], [""] * 6, ["  "], *ROWS[5:], [""] * 6]),
    "a title": "Customers, 2024; all plans\n\n" + text_of(ROWS),
    "a title in a sheet": text_of([["Customers"] + [""] * 5, ["Made", "2024"] + [""] * 4, *ROWS]),
    "everything at once": "\ufeffKunden\r\n;;;;;\r\n"
    + text_of(COMMAS, delimiter=";", lineterminator="\r\n\r\n"),
    "a separator line": "sep=|\n" + text_of(ROWS, delimiter="|"),
    "spaces": text_of([[f" {cell} " for cell in row] for row in ROWS]),
    "a trailing separator": text_of([[*row, ""] for row in ROWS]),
    "a row index": text_of([[n or "", *row] for n, row in enumerate(ROWS)]),
    "totals": text_of([*ROWS, ["Total", "123456.78", "", "", "", ""]]),
    "another letter case": text_of(
        [*ROWS[:-1], [c.upper() if c in ("free", "pro") else c for c in ROWS[-1]]]
    ),
    "days first": text_of(changed(2, lambda cell: "/".join(reversed(cell.split("-"))))),
    "other marks for missing": text_of(changed(5, lambda cell: cell or "N/A")),
    "gzip": gzip.compress(text_of(ROWS).encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(table, form):
    assert_same(table(SAVED_AS[form]), table(text_of(ROWS)))


def test_xlsx_parquet_zip_and_another_encoding_read_as_the_csv_does(table, tmp_path):
    clean, book = table(text_of(ROWS)), openpyxl.Workbook()
    kinds = (int, float, date.fromisoformat, str, str, int)
    typed = [
        [kind(c) if c else None for kind, c in zip(kinds, row, strict=True)] for row in ROWS[1:]
    ]
    book.active["A1"], sheet = "Read me first", book.create_sheet("Data")
    for row in (["Customers"], [], ROWS[0], *typed):
        sheet.append(row)
    for cell in sheet["E"]:
        cell.data_type = "s"
    book.save(tmp_path / "t.XLSX")
    columns = map(list, zip(*typed, strict=True))
    pq.write_table(
        pa.table(dict(zip(ROWS[0], columns, strict=True))),
        tmp_path / "t.parquet",
        row_group_size=70,
    )
    write_zip(tmp_path / "t.zip", {"export/t.csv": text_of(ROWS), "README.md": "About"})
    for name in ("t.XLSX", "t.parquet", "t.zip"):
        assert_same(read(tmp_path / name), clean)
    assert_same(table(text_of(ROWS).encode("cp1252"), encoding="cp1252"), clean)


def test_parquet_keeps_the_types_that_it_declares(tmp_path):
    frame = pd.DataFrame(
        {
            "code": ["12", "7"] * 4,
            "real": np.float32([1, 2] * 4),
            "tenth": np.float32([0.1, np.nan] * 4),
            "yes": [True, False] * 4,
            "at": [datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)] * 8,
            "kind": pd.Categorical(["a", None] * 4),
            "nothing": [None] * 8,
        },
        index=list("abcdefgh"),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    assert [(c.type, c.values) for c in read(tmp_path / "t.parquet").encoding.columns] == [
        ("categorical", ["12", "7"]),
        ("numeric", [1, 2]),
        ("numeric", [0.1]),
        ("categorical", ["false", "true"]),
        ("datetime", [1704164645]),
        ("categorical", ["", "a"]),
        ("categorical", [""]),
    ]


@pytest.mark.parametrize(
    ("texts", "wanted", "kind", "cells"),
    [
        (["1.234", "2.5"], {}, "numeric", ["1.234", "2.5"]),
        (["1.234", "2.500"], {"separator": ","}, "numeric", ["1.234", "2.5"]),
        (["1.234", "2.500"], {"decimal": ","}, "integer", ["1234", "2500"]),
        (["1,234", "1,000,000"], {}, "integer", ["1234", "1000000"]),
        (
            ["1\u00a0234,5", "(2)", "\u22123", "4-"],
            {},
            "numeric",
            ["1234.5", "-2.0", "-3.0", "-4.0"],
        ),
        (["1e-3", "?", ".5"], {}, "numeric", ["0.001", "", "0.5"]),
        (["5 kg", "12 kg"], {}, "integer", ["5", "12"]),
        (["5 kg", "12 g"], {}, "categorical", ["5 kg", "12 g"]),
        (["01234", "99501"], {}, "categorical", ["01234", "99501"]),
        (["1", "2"], {"type": "categorical"}, "categorical", ["1", "2"]),
        (["1", "2"], {"type": "numeric"}, "numeric", ["1.0", "2.0"]),
        (["5", "-999.0", "none yet"], {"missing": [-999, "None yet"]}, "integer", ["5", "", ""]),
        (["-4", "5", "600"], {"min": 0, "max": 99}, "integer", ["0", "5", "99"]),
        (["", "?"], {"type": "integer"}, "integer", ["", ""]),
        (["a", "A", "?"], {}, "categorical", ["a", "A", "?"]),
        (["1/31/2024", "2/3/2024"], {}, "date", ["2024-01-31", "2024-02-03"]),
        (["1/2/2024", ""], {"format": "%d/%m/%Y"}, "date", ["2024-02-01", ""]),
        (["3 Feb 1024", "9 Mar 9999"], {}, "date", ["1024-02-03", "9999-03-09"]),
        (
            ["2024-01-31T10:00+02:00", "2024-02-01"],
            {},
            "datetime",
            ["2024-01-31T08:00:00", "2024-02-01T00:00:00"],
        ),
    ],
)
def test_cells_are_read_as_they_were_meant(column, texts, wanted, kind, cells):
    assert column(texts, **wanted) == (kind, cells)


@pytest.mark.parametrize(
    ("texts", "wanted", "message"),
    [
        (
            ["12", "1.234"],
            {},
            "row 3, column `x`: '1.234' can be read in two ways. Set `data.decimal`",
        ),
        (["12", "1,234"], {"separator": ","}, "'1,234' can be read in two ways"),
        (["1/1/2024", "1/2/2024"], {}, "row 3, column `x`: '1/2/2024' can be read in two ways"),
        (["1", "2", "about 3"], {}, "row 4, column `x`: 'about 3' is not a number"),
        (["1", "2", "inf"], {}, "'inf' is not a finite number"),
        (["1", "1e999"], {}, "'1e999' is not a finite number"),
        (["1", "2.5"], {"type": "integer"}, "'2.5' is not a whole number"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], {}, "'2024-02-30' is not a date"),
        (["a", "b"], {"format": "%Q"}, "data.columns.x.format"),
    ],
)
def test_a_doubtful_cell_is_named_with_its_row_and_column(column, texts, wanted, message):
    with pytest.raises(InputError, match=re.escape(message)):
        column(texts, **wanted)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            text_of([*ROWS[:6], ROWS[6][:4], *ROWS[7:]]),
            {},
            "t.csv, row 7 has 4 cells, but the header names 6",
        ),
        (text_of([["Title"], *ROWS[:6], [*ROWS[6], "x"]]), {}, "t.csv, row 8 has 7 cells"),
        (text_of(ROWS[:9]) + '1,"2\n3,4', {}, "row 10: the cells cannot be told apart"),
        ("\n ,, \n", {}, "t.csv is empty"),
        (text_of(ROWS[:1]), {}, "a header and no rows"),
        (text_of(ROWS[1:]), {}, "row 1 should be the header, but looks like data"),
        (text_of([["a", "b", "a"], *[["x", "y", "z"]] * 9]), {}, "2 columns named `a`"),
        (text_of([["a", "", "c", "d"], *[["w", "x", "y", "z"]] * 9]), {}, "column 2 has no name"),
        (text_of(ROWS).encode("cp1252"), {}, "Save it as UTF-8"),
        (text_of(ROWS), {"columns": {"aeg": "id"}}, "no column `aeg`. Did you mean `age`?"),
        (text_of(ROWS), {"label": "plans"}, "data.label: t.csv has no column `plans`"),
        (
            text_of([["who"], *([f"n{n}"] for n in range(1001))]),
            {},
            "no column left to learn. `who` is not learnt: identifiers",
        ),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value)[:24],
)
def test_a_bad_table_is_refused_with_the_place_and_the_cause(table, text, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        table(text, **options)


def test_the_log_lists_the_columns_and_their_types(table, capsys):
    table(text_of([["size", "kind"], *([n / 7, "ab"[n % 2]] for n in range(50))]))
    assert "Columns: size (numeric), kind (categorical)" in capsys.readouterr().out.splitlines()


def test_a_table_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(layout, "MAX_CELLS", 1000)
    with pytest.raises(InputError, match="1,000 cells"):
        table(text_of(ROWS))


def test_a_table_with_no_header_can_say_so(table):
    data = table(text_of(ROWS[1:]), header_row=0)
    assert data.encoding.columns[5].name == "column_6"
    np.testing.assert_array_equal(data.examples, table(text_of(ROWS)).examples)


def perfect_samples(data):
    """What a generator would give that had learnt the data exactly."""
    vectors = data.encoding.encode(data.examples, RANDOM)
    for column, part in data.encoding.parts():
        vectors[:, part.start + column.ranked : part.stop] *= 100
    return data.encoding.decode(vectors, data.labels, RANDOM)


def test_decoding_undoes_encoding_and_repeated_values_come_back_exactly(table):
    data = table(text_of(ROWS))
    samples = perfect_samples(data)
    assert (data.encoding.as_examples(samples) == data.examples).mean() > 0.97
    np.testing.assert_array_equal(samples["spent"] == 0, [row[1] == "0" for row in ROWS[1:]])
    np.testing.assert_array_equal(samples["spent"], samples["spent"].round(2))
    assert len(set(samples["spent"]) - {float(row[1]) for row in ROWS[1:]}) > 100


def test_a_long_column_keeps_its_distribution_its_ends_and_its_gaps(table):
    values = np.append(RANDOM.lognormal(size=5000).round(4), [np.nan] * 500)
    data = table(text_of([["x", "y"], *([value, "a"] for value in values)]))
    found = perfect_samples(data)["x"]
    np.testing.assert_array_equal(np.isnan(found), np.isnan(values))
    shares = [0.01, 0.25, 0.5, 0.75, 0.99]
    np.testing.assert_allclose(
        np.nanquantile(found, shares), np.nanquantile(values, shares), rtol=0.03
    )


def test_any_outputs_are_written_with_the_same_columns_types_categories_and_ranges(table, tmp_path):
    rows = [[f"u{n}" if n else "user", "x", *row] for n, row in enumerate(ROWS)]
    rows[0][1] = "secret"
    data = table(
        text_of(rows),
        columns={"USER": "id", "secret": "ignore"},
        label="Plan",
        conditional=True,
    )
    assert data.encoding.classes.keys() == {"free", "pro"}
    wild = RANDOM.normal(0, 4, (2, 500, *data.shape))
    chunks = [data.encoding.decode(part, np.arange(500) % 2, RANDOM) for part in wild]
    for name in ("s.csv", "s.parquet"):
        write_rows(tmp_path / name, data.encoding, with_made_up(data.encoding, chunks, 0))

    header, *found = csv.reader((tmp_path / "s.csv").read_text("utf-8").splitlines())
    users, ages, spent, joined, plans, notes, kids = zip(*found, strict=True)
    real = list(zip(*ROWS[1:], strict=True))
    assert header == ["user", "age", "spent", "joined", "plan", "'=note", "kids"]
    assert users == tuple(str(n) for n in range(1, 1001))
    assert (min(ages), max(ages)) == (min(real[0]), max(real[0]))
    assert all(re.fullmatch(r"\d+", age) for age in ages)
    assert 0 == min(map(float, spent)) < 1990 < max(map(float, spent)) <= max(map(float, real[1]))
    assert min(real[2]) <= min(joined) < max(joined) <= max(real[2])
    assert plans == ("free", "pro") * 500
    assert set(notes) == {"'=1+1", "'@home", "Zürich, CH", "NA", ""}
    assert set(kids) == set(real[5])

    exact = pq.read_table(tmp_path / "s.parquet")
    assert list(map(str, exact.schema.types)) == [
        "int64", "int64", "double", "date32[day]", "string", "string", "int64"
    ]  # fmt: skip
    assert set(exact["=note"].to_pylist()) == {"=1+1", "@home", "Zürich, CH", "NA", None}


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("-2+3", "'-2+3"),
        ("+cmd|x", "'+cmd|x"),
        ("-1", "-1"),
        ("-", "-"),
        ("A+", "A+"),
        ("<=50K", "<=50K"),
    ],
)
def test_only_what_a_spreadsheet_would_run_is_marked_as_text(table, tmp_path, text, written):
    data = table(text_of([["x", "y"], *[[text, "a"]] * 8]), columns={"x": "categorical"})
    write_csv(tmp_path / "s.csv", data.encoding, [perfect_samples(data)])
    assert (tmp_path / "s.csv").read_text().splitlines()[1] == f"{written},a"
