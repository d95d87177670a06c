"""Rules are found or declared, and hold in every sampled row, however poor the model is."""

import re

import numpy as np
import pandas as pd
import pytest

from gradrail import SpecError
from gradrail.trainer.errors import InputError
from tests.support.customers import assert_keeps_the_rules, customers
from tests.support.tables import load, sample

REAL = customers()
RANDOM = np.random.default_rng(0)


def found(table, **options):
    rules = load(table, **options).encoding.rules
    return [rule.text for rule in rules if rule.was_found and rule.kind != "unique"]


@pytest.mark.parametrize("task", ["tabular", "wgan"])
def test_the_datas_rules_are_found_and_kept(task):
    table = load(REAL, task).encoding
    assert [rule.text for rule in table.rules] == [
        "total == price * quantity",
        "signup <= last_order",
        "last_order <= delivered",
        "together: [zip, city]",
        *(f"unique: [{name}]" for name in ("customer", "contact", "number")),
    ]
    assert_keeps_the_rules(rows := sample(table, 5000), REAL)
    waits = pd.to_datetime(rows.delivered) - pd.to_datetime(rows.last_order)
    assert set(waits.dt.days) == {1, 2, 3, 4}


def test_formulas_of_several_shapes_are_found_through_rounding_and_gaps():
    a, b, c = RANDOM.uniform(1, 100, (3, 300)).round(2)
    start, nights = np.datetime64("2024-01-01") + RANDOM.integers(300, size=300), b.astype(int)
    real = pd.DataFrame({"a": a, "unit b": b, "c": np.where(c > 90, np.nan, c)})
    real = real.assign(net=(a * b - c).round(2), tax=(0.19 * a).round(2), per=(a / b).round(3))
    real = real.assign(start=start, nights=RANDOM.permutation(nights))
    real["end"] = real.start + pd.to_timedelta(real.nights, "D")
    assert {text for text in found(real) if "==" in text} == {
        "net == a * `unit b` - c",
        "tax == 0.19 * a",
        "per == a / `unit b`",
        "end == start + nights",
    }
    rows = sample(load(real).encoding, parse_dates=["start", "end"])
    assert ((rows.end - rows.start).dt.days == rows.nights).all()
    assert (rows.net - rows.a * rows["unit b"] + rows.c).abs().max() < 0.0051
    assert rows.net[rows.c.isna()].notna().all()


def test_nothing_is_found_in_chance_or_in_repeated_rows_or_if_it_is_turned_off():
    noise = pd.DataFrame(RANDOM.integers(60, size=(100, 12)) * np.geomspace(1, 1e6, 12).round())
    noise = noise.add_prefix("x").astype(int)
    assert found(noise + np.arange(12) * 10**8) == []
    assert found(pd.concat([noise.rank().astype(int)] * 5)) == []
    assert load(REAL, find_rules=False).encoding.rules == []


def test_declared_rules_hold_though_the_model_breaks_them_in_most_rows():
    real = pd.DataFrame(np.sort(RANDOM.random((400, 6)) + np.arange(400)[:, None] % 2).round(6))
    real = real.add_prefix("x").assign(one=[*"abcd"] * 100, other=[*"bcda"] * 100)
    real["n"] = RANDOM.choice(5000, 400, replace=False)
    rules = ["x0 < x1 < x2 < X3", "x5 > x4 > x3", "one != other", {"unique": "n"}]
    rows = sample(load(real, rules=rules, find_rules=False).encoding, 2000)
    assert (np.diff(rows.iloc[:, :6]) > 0).all()
    assert (rows.one != rows.other).all()
    assert rows.n.is_unique
    with pytest.raises(InputError, match=r"Only [\d,]+ rows keep the job's rules"):
        sample(load(real, rules=rules[3:], find_rules=False).encoding, 6000)


def test_a_few_rows_that_break_a_rule_are_named():
    real = REAL.copy()
    real.loc[7, "signup"] = "2030-01-01"
    data = load(real, rules=["signup <= last_order"])
    assert "does not hold in 1 of 600 rows, the first at t.csv, line 9" in data.warnings[0]
    assert_keeps_the_rules(sample(data.encoding), real)


def test_all_of_a_tables_problems_are_reported_at_once():
    real = REAL.astype(object).rename(columns={"quantity": "how-many"})
    real.loc[3, "age"], real.loc[5, "signup"] = "old", "2020-02-30"
    rules = ["last_order > delivered", "total >= how-many", "city < price", "who == city"]
    with pytest.raises(InputError, match="has 7 problems") as raised:
        load(real, rules=rules, columns={"prize": "numeric"})
    for part in (
        "no column `prize`. Did you mean `price`?",
        "row 5, column `age`: 'old' is not a number",
        "row 7, column `signup`",
        "does not hold in 600 of 600 rows",
        "Put `how-many` between backticks",
        "computes with `city`",
        "names `who`, which is made up",
    ):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("__import__('os').system('x') > 0", "cannot be read from"),
        ("f(a) > 0", "has more than"),
        ("a ** 2 > b", "is not a rule"),
        ("a + b", "compares nothing"),
        ("a + b == c + d", "needs a column alone"),
        ("1 < 2", "names no column"),
        ("(" * 200 + "a", "limit of 100"),
        ({"together": ["a"]}, "is not a rule"),
    ],
)
def test_a_rule_is_parsed_and_never_run(rule, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        load("", rules=[rule])


@pytest.mark.parametrize("task", ["tabular", pytest.param("wgan", marks=pytest.mark.long)])
def test_tens_of_thousands_of_categories_are_grouped_by_what_they_go_with(task):
    product = np.arange(200_000) % 40_000
    real = pd.DataFrame({"product": [f"p{n}" for n in product], "shelf": product * 7919 % 10})
    data = load(real.assign(sold=RANDOM.integers(50, size=len(real))), task)
    column, shelves = data.encoding.columns[0], data.examples[:, 1]
    assert (column.codes, column.choices) == (40_000, 128)
    assert len({*zip(column.slots[data.examples[:, 0]], shelves, strict=True)}) == 128
    rows = sample(data.encoding, 20_000)
    assert rows["product"].nunique() > 15_000
    assert (rows["product"].str[1:].astype(int) * 7919 % 10 == rows.shelf).all()


@pytest.mark.parametrize(
    ("where", "query"),
    [
        (["region=NORTH", "age >= 65", "age<70"], "region == 'north' and 65 <= age < 70"),
        (["city=Dale", "city='Eden'", "quantity!=1"], "city in ['Dale', 'Eden'] and quantity != 1"),
        (["total>150", "Delivered<2022-06-01"], "total > 150 and delivered < '2022-06-01'"),
    ],
)
def test_where_gives_just_that_segment_and_keeps_the_rules(where, query):
    rows = sample(load(REAL).encoding, 300, where)
    assert len(rows.query(query)) == 300
    assert_keeps_the_rules(rows, REAL)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("regoin=north", "no column 'regoin'. Did you mean `region`?"),
        ("region=nroth", "no category 'nroth'"),
        ("region>north", "use `=` or `!=`"),
        ("age>200", "Samples have values from 18 to 84"),
        ("age=old", "Write a number"),
        ("signup<3/4/2020", "Write a date"),
        ("who=Ann", "is made up anew"),
        ("north", "compares nothing"),
    ],
)
def test_a_condition_that_cannot_hold_is_refused_at_once(where, message):
    with pytest.raises(InputError, match=re.escape(message)):
        sample(load(REAL[:300]).encoding, 1, [where])
