"""Identifiers, personal data and rare values do not reach a table's samples."""

import re

import numpy as np
import pandas as pd
import pytest
from faker import Faker

from gradrail.trainer.data.sources import Precedent
from gradrail.trainer.data.tables.survey import describe
from gradrail.trainer.errors import InputError
from tests.support.customers import PERSONAL, customers
from tests.support.tables import as_written, load


def beside(**columns):
    count = len(next(iter(columns.values())))
    return pd.DataFrame({**columns, "plan": np.random.default_rng(0).choice([*"abc"], count)})


def made(method, count=200, locale="en_US"):
    (faker := Faker(locale)).seed_instance(1)
    return [getattr(faker, method)() for _ in range(count)]


def fake(kind):
    return f"{{type: fake, kind: {kind}}}"


@pytest.mark.parametrize(("task", "count"), [("tabular", 12), ("wgan", 600), ("tabular", 3000)])
def test_no_real_value_of_a_personal_column_is_in_the_encoding_or_in_samples(task, count):
    real = customers(count)
    table = load(real, task).encoding
    rows, stored = as_written(table, 20_000), table.model_dump_json()
    assert [column.name for column in table.columns if column.fake] == PERSONAL
    for name in PERSONAL:
        values = set(real[name]) - {""}
        assert not {text.casefold() for text in values} & set(rows[name].str.casefold())
        assert not [text for text in values if text in stored]
    assert rows.customer.str.fullmatch(r"C-\d{6}").all()
    assert rows.number.str.fullmatch(r"\(\d{3}\) \d{3}-\d{4}").all()
    assert rows.contact.str.fullmatch(r"\w+@example\.\w+").all()
    assert all(rows[name].is_unique for name in ("customer", "contact", "number"))
    assert (rows.remark == "").mean() == pytest.approx((real.remark == "").mean(), abs=0.02)


@pytest.mark.parametrize(
    ("name", "cells", "found"),
    [
        ("x", made("name", 20) * 30, fake("name")),
        ("x", made("name", 4) * 30, fake("name")),
        ("x", ["Royal Blue", "Olive Green", "Ruby Red", "Jet Black"] * 30, "categorical"),
        ("x", made("name", locale="de_DE"), fake("name")),
        ("x", [", ".join(it.split()[::-1]) for it in made("name", 30)] * 9, fake("name")),
        ("x", made("first_name", 40) * 9, fake("first_name")),
        ("Surname", made("last_name", 40, "pl_PL") * 9, fake("last_name")),
        ("x", made("email", 5) * 40, fake("email")),
        ("x", made("phone_number", 30) * 9, fake("phone")),
        ("mobilePhone", [7_000_000_000 + 7919 * n for n in range(40)] * 9, fake("phone")),
        ("x", made("address", 30) * 9, fake("address")),
        ("x", made("ipv4", 30) * 9, fake("ip")),
        ("x", made("ssn", 30) * 9, "id"),
        ("x", made("iban", 30) * 9, "id"),
        ("x", made("uuid4"), "id"),
        ("x", made("name", locale="zh_CN"), fake("text")),
        ("x", range(1000, 1200), "id"),
        ("customer_id", [*range(5, 50)] * 9, "id"),
        ("customer_id", [*np.arange(5.0, 50), np.nan] * 9, "id"),
        ("mobile", [*(7e9 + 7919 * np.arange(40)), np.nan] * 9, fake("phone")),
        ("zip", [*(1e4 + 937 * np.arange(40)), np.nan] * 9, "categorical"),
        ("store_id", [*range(5, 50)] * 9, "categorical"),
        ("name", ["setosa", "virginica", "versicolor"] * 50, "categorical"),
        ("product name", made("color_name", 30) * 9, "categorical"),
        ("city", made("city", 30) * 9, "categorical"),
        ("x", made("job", 30) * 9, "categorical"),
        ("x", made("country", 30) * 9, "categorical"),
        ("phone", ["yes", "no", "unknown"] * 50, "categorical"),
        ("year", range(1800, 2000), "integer"),
        ("x", [1_700_000_000 + 7919 * n for n in range(200)], "integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_is_personal_by_its_content_or_its_name(name, cells, found):
    assert describe(load(beside(**{name: cells})).encoding.columns[0]) == found


def test_serial_ids_count_on_and_a_pattern_that_runs_out_grows():
    codes = [f"{a}{b}-{n}" for a in "XYZ" for b in "PQ" for n in range(10)][::2]
    real = beside(order=[f"O{n:04}" for n in range(9960, 9990)], code=codes)
    rows = as_written(load(real).encoding, 2000)
    assert [*rows.order[9:11]] == ["O9999", "O10000"]
    assert rows.code.is_unique
    assert rows.code.str.fullmatch(r"[XYZ][PQ]-\d+").all()
    assert not set(rows.code) & set(codes)


def test_the_spec_overrules_what_was_found_and_a_wgans_declared_id_is_still_numbered():
    columns = {"customer": "id", "who": "categorical", "region": {"kind": "company"}}
    real = customers(100)
    rows = as_written(load(real, "wgan", columns=columns, locale="de_DE").encoding, 300)
    assert [*rows.customer] == [str(n) for n in range(1, 301)]
    assert set(rows.who) <= set(real.who)
    assert rows.region.str.contains("GmbH").any()
    with pytest.raises(InputError, match="Faker has no `de_XX`"):
        load(real, locale="de_XX")


def test_rare_categories_and_extremes_are_not_copied_out_unless_asked():
    pay = np.random.default_rng(0).lognormal(8, 0.5, 1000).round()
    real = beside(job=["clerk"] * 500 + ["cook"] * 496 + ["astronaut"] * 4, pay=pay)
    table = load(real).encoding
    assert "astronaut" not in table.model_dump_json()
    assert table.columns[0].replaced_rows == 4
    assert max(table.columns[1].values) == np.sort(pay)[-5]
    kept = load(real, min_category_rows=1).encoding
    assert (kept.columns[0].values[0], max(kept.columns[1].values)) == ("astronaut", pay.max())


def test_a_classifier_loses_only_the_columns_whose_texts_nearly_all_differ():
    real = customers(1200).assign(staff=made("name", 12) * 100)
    table = load(real, "classifier", label="region").encoding
    assert [column.name for column in table.columns if column.type == "id"] == PERSONAL[:5]
    assert not re.search("@", table.model_dump_json())


def test_a_checkpoint_of_the_first_release_keeps_the_columns_that_it_was_trained_on():
    real = beside(
        mail=["a@b.de", "c@d.de", "e@f.de"] * 4,
        day=[20220301, 20220302, 20220303] * 4,
        grade=["1", "2-", "2"] * 4,
        clock=["09:00", "10:30", "11:00"] * 4,
    )
    table = load(real, "wgan", precedent=Precedent(as_released=True)).encoding
    assert table.meaning()["columns"] == [
        ["mail", ["a@b.de", "c@d.de", "e@f.de"], 3],
        ["day", [20220301, 20220302, 20220303], 3],
        ["grade", [-2, 1, 2], 3],
        ["clock", ["09:00", "10:30", "11:00"], 3],
        ["plan", ["a", "b", "c"], 3],
    ]


def test_a_fork_that_excludes_rows_keeps_its_parents_encoding():
    parent = load(real := customers()).encoding
    given = Precedent(table=parent.model_dump_json())
    assert load(real, exclude=[*range(50)]).encoding.meaning() != parent.meaning()
    assert load(real, precedent=given, exclude=[*range(50)]).encoding.meaning() == parent.meaning()
    assert load(real[50:], precedent=given).encoding.meaning() != parent.meaning()
