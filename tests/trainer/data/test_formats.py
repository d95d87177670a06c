"""Cells mean what they were meant to, and samples are written as the input was."""

import io
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gradrail._spec.data import Data
from gradrail.trainer.data.sources import Precedent, load_as
from gradrail.trainer.errors import InputError
from tests.support.tables import as_written, load, sample, write_sample

RANDOM = np.random.default_rng(0)


def column_of(texts, task="tabular", name="x", **options):
    real = pd.DataFrame({name: texts * 12, "y": RANDOM.choice([*"ab"], 12 * len(texts))})
    return load(real, task, **options)


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("numeric", ["$1,234.50", "$7.00", "($12.25)", "n/a"]),
        ("numeric", ["1.234,5 €", "-7,0 €"]),
        ("numeric", ["12.5%", "3%"]),
        ("integer", ["+5", "-3", "+1 200"]),
        ("date", ["1/31/2024", "2/3/2024", ""]),
        ("date", ["03-APR-59", "24-JUL-60"]),
        ("date", ["20220302", "20221111", "19991231"]),
        ("datetime", ["31.01.2024 09:05", "01.02.2024 17:30"]),
        ("datetime", ["2024-01-02 03:04:05.120+02", "2024-06-02 23:00:00.007+02"]),
        ("datetime", ["2024-01-02T03:04:05Z", "2024-06-02T00:00:01Z"]),
        ("datetime", ["2024-01-02 03:04:05.123456 UTC", "2024-06-02 00:00:01.000001 UTC"]),
        ("datetime", ["02-JAN-24 03.04.05.250000 PM", "13-FEB-24 11.00.00.000000 AM"]),
        ("time", ["15:05:03", "08:57:09"]),
        ("time", ["3:05 PM", "12:10 AM"]),
        ("duration", ["36:10:05", "00:00:59"]),
        ("duration", ["1 day 02:03:04", "00:39:36", "3 days 00:00:01"]),
        ("duration", ["0 days 00:39:36", "2 days 01:00:00"]),
        ("categorical", ["1", "2", "2-", "3-"]),
        ("categorical", ["3.1", "3.10", "3.2"]),
        ("categorical", ["+44", "+1"]),
        ("categorical", ["123", "456", "789", "12B"]),
        ("categorical", ["9007199254740993", "9007199254740995"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_column_gets_its_type_and_comes_back_as_it_was_written(kind, texts):
    table = column_of(texts).encoding
    assert table.columns[0].type == kind
    assert set(as_written(table, 200).x) == set(texts)


def test_a_tabular_job_keeps_the_dialect_and_a_wgan_only_if_it_asks(tmp_path):
    text = "\ufeffday;price\n" + "31.01.2024;1.234,50\n" * 10

    def written(task, **options):
        table = load(text, task, **options).encoding
        return write_sample(tmp_path / "s.csv", table, 10).read_bytes().decode()

    assert written("tabular") == written("wgan", keep_format=True) == text
    assert written("wgan") == "day,price\r\n" + "2024-01-31,1234.5\r\n" * 10


@pytest.mark.parametrize(
    ("name", "years", "meant"),
    [
        ("x", ["59", "60", "05"], [1959, 1960, 2005]),
        ("x", ["20", "40", "60", "80", "99"], [1920, 1940, 1960, 1980, 1999]),
        ("x", ["24", "31"], [2024, 2031]),
        ("born", ["66", "68"], [1966, 1968]),
    ],
)
def test_two_digit_years_lie_together_and_not_far_in_the_future(name, years, meant):
    table = column_of([f"07/24/{year}" for year in years], "wgan", name).encoding
    assert sorted({int(day[:4]) for day in sample(table)[name]}) == meant


def test_dates_between_compact_ones_are_valid():
    days = pd.date_range("2021-01-01", periods=60, freq="9D").strftime("%Y%m%d")
    rows = as_written(load(pd.DataFrame({"x": days, "y": [*"ab"] * 30}), "wgan").encoding)
    assert pd.to_datetime(rows.x, format="%Y%m%d").between("2021", "2022-06-16").all()


def test_a_heavy_tail_comes_back_no_heavier_than_it_was():
    real = pd.DataFrame({"x": RANDOM.pareto(1.2, 20_000).round(3)})
    found = sample(load(real, "wgan", min_category_rows=1).encoding, 300_000).x
    assert found.mean() == pytest.approx(real.x.mean(), rel=0.15)


def test_a_row_of_units_and_serial_dates_are_pointed_out(capsys):
    rows = [f"{60 + n % 7},{1.5 + n % 3},{45_000 + n % 5}" for n in range(30)]
    data = load("\n".join(["mass,height,start_date", "kg,(m),-", *rows]))
    assert "Left out row 2, which holds units." in capsys.readouterr().out
    assert (len(data.examples), data.encoding.columns[2].has_missing) == (30, False)
    assert "`start_date` looks like a spreadsheet's serial numbers" in data.warnings[0]
    dated = load("\n".join(["mass,height,start_date", *rows]), columns={"start_date": "date"})
    assert min(as_written(dated.encoding).start_date) == "2023-03-15"
    [warning] = load(
        pd.DataFrame(dict.fromkeys(["seen", "pay"], [*range(44_000, 45_000, 9)] * 2))
    ).warnings
    assert "`seen` looks like" in warning


@pytest.mark.parametrize("task", ["tabular", "wgan"])
def test_parquet_types_zones_and_the_index_are_kept(tmp_path, task):
    numbers = RANDOM.permutation(120)
    moments = pd.Timestamp("2022-03-03", tz="Asia/Tokyo") + pd.to_timedelta(numbers * 4001, "s")
    real = pd.DataFrame(
        {
            "wait": [timedelta(seconds=int(n) * 1000) for n in RANDOM.permutation(120)],
            "at": moments,
            "clock": moments.time,
            "huge": np.uint64(2**64 - 1) - (numbers % 3).astype(np.uint64),
            "nanos": 1_700_000_000_000_000_000 + RANDOM.integers(10**15, size=120),
            "small": pd.array([None, 1, 2] * 40, "Int8"),
            "half": RANDOM.random(120).astype(np.float32),
            "price": [Decimal(int(n)) / 100 for n in RANDOM.integers(1, 9999, 120)],
            "yes": True,
            "kind": pd.Categorical([*"ab"] * 60),
            "key": [RANDOM.bytes(16) for _ in numbers],
        },
        index=pd.date_range("2020-01-01", periods=120),
    )
    table = load(parquet(given := pa.Table.from_pandas(real)), task).encoding
    path = write_sample(tmp_path / "s.parquet", table)
    assert pq.read_schema(path).equals(pq.read_schema(io.BytesIO(parquet(given))))
    rows = pd.read_parquet(path)
    assert (rows.dtypes == real.dtypes).all()
    assert set(rows.huge) == set(real.huge)
    assert {*map(len, rows.key)} == {16}
    assert not set(rows.key) & set(real.key)
    for name in ("wait", "at", "clock", "nanos", "price"):
        assert real[name].min() <= rows[name].min() < rows[name].max() <= real[name].max()
    assert real.index[0] <= rows.index.min() < rows.index.max() <= real.index[-1]


@pytest.mark.parametrize(
    "why", [{"precedent": Precedent(as_released=True)}, {"columns": {"Wait": "integer"}}]
)
def test_a_duration_is_still_an_integer_for_a_released_checkpoint_or_spec(why):
    content = parquet(pa.table({"wait": pa.array([0, 100, 2900] * 9, pa.duration("ms"))}))
    [wait] = load(content, "wgan", **why).encoding.columns
    assert (wait.type, wait.values) == ("integer", [0, 100, 2900])


def test_any_valid_parquet_file_is_read_or_names_the_column_to_ignore():
    table = pa.table({"city": ["Rome", "Oslo"] * 10, "tags": [["a"]] * 20, "at": [{"x": 1}] * 20})
    content = parquet(table, use_dictionary=False, column_encoding={"city": "DELTA_BYTE_ARRAY"})
    with pytest.raises(InputError, match=r"(?s)columns.tags` to `ignore`.*columns.at` to `ignore`"):
        load(content)
    [city] = load(content, columns={"tags": "ignore", "at": "ignore"}).encoding.columns
    assert city.values == ["Oslo", "Rome"]


def test_rows_to_predict_keep_their_places_and_are_read_as_in_training(tmp_path):
    table = column_of(["03/04/2022", "23/04/2022", "04/03/2022"], "classifier", label="y").encoding

    def days(text):
        (path := tmp_path / "new.csv").write_text(text)
        data = load_as(table, Data(dataset="0"), path, path.name)
        return [
            str(np.datetime64(int(it), "s"))[5:10]
            for it in table.learnt[0].cells(data.examples[:, 0])
        ]

    assert days("x,z\n03/04/2022,1\n") == ["04-03"]
    assert days("x,z\n04/23/2022,1\n") == ["04-23"]
    assert days("x,z\n\n23/04/2022,1\n,\n04/03/2022,1\n,\n") == ["04-23", "04-03", "03-04"]
