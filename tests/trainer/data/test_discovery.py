"""A private table's columns are found within the budget, and tell of no one row."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from gradrail._accounting import Accountant, open_ledger
from gradrail._protocol import Discovery
from gradrail._spec import parse_spec
from gradrail.trainer.data.sources import Precedent
from gradrail.trainer.data.tables import discovery, private
from gradrail.trainer.errors import InputError
from tests.support.customers import PERSONAL, customers
from tests.support.specs import tiny_tabular
from tests.support.tables import load, sample

pytestmark = pytest.mark.xdist_group("privacy")
COUNT = 8000
PRIVACY = {"epsilon": 3, "examples": COUNT, "noise_multiplier": 20}


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    monkeypatch.setattr(discovery.secrets, "randbits", lambda _: 0)


def people():
    random = np.random.default_rng(0)
    real = pd.DataFrame(
        {
            "email": [f"p{n}@firm.com" for n in range(COUNT)],
            "plan": random.choice(["free", "pro"], COUNT, p=[0.7, 0.3]),
            "pay": np.where(
                random.random(COUNT) < 0.4, 0, random.normal(3000, 300, COUNT).round(2)
            ),
            "joined": np.datetime64("2021-01-01") + random.integers(700, size=COUNT),
            "kids": random.choice(["0", "1", "2", ""], COUNT),
        }
    ).astype(str)
    real.loc[0] = ["x", "astronaut", "987654321", "1911-01-01", "many"]
    return real


def test_types_ranges_and_categories_are_found_and_one_odd_row_leaves_no_trace(capsys):
    table = load(people(), privacy=PRIVACY).encoding
    assert [it.type for it in table.columns] == ["id", "categorical", "numeric", "date", "integer"]
    assert not [it for it in ("astronaut", "firm.com", "98765") if it in table.model_dump_json()]
    assert capsys.readouterr().out == "Training privately on at most 8,000 examples.\n"
    rows = sample(table, 5000)
    assert rows.email.str.contains("@example").all()
    assert (rows.plan == "pro").mean() == pytest.approx(0.3, abs=0.03)
    assert (rows.pay == 0).mean() == pytest.approx(0.4, abs=0.03)
    assert rows.pay[rows.pay > 0].mean() == pytest.approx(3000, abs=50)
    assert rows.joined.between("2020-06", "2023-06").mean() > 0.97
    assert rows.kids.isna().mean() == pytest.approx(0.25, abs=0.03)


def test_a_made_up_column_gets_the_kind_that_most_of_its_cells_look_like():
    table = load(customers(2000)[[*PERSONAL[:5], "region"]], privacy=PRIVACY).encoding
    kinds = [column.fake.kind for column in table.columns[:-1]]
    assert kinds == ["id", "name", "email", "phone", "address"]


def test_a_row_moves_all_of_the_histograms_by_at_most_one_in_units_of_the_noise(monkeypatch):
    shares = []

    class Noting(discovery.NoisyCounter):
        def of_known(self, counts, share):
            assert counts.sum() <= COUNT
            shares.append(share / self._noise**2)
            return super().of_known(counts, share)

        def of_unknown(self, keys, share):
            keys = [*keys]
            assert len(keys) == COUNT
            shares.append(share / self._noise**2)
            return super().of_unknown(keys, share)

    monkeypatch.setattr(private, "NoisyCounter", Noting)
    columns = {"email": "ignore", "plan": {"categories": ["free", "pro", "astronaut"]}}
    load(people(), privacy=PRIVACY, columns=columns)
    ledger = open_ledger(parse_spec(tiny_tabular(privacy=PRIVACY)))[1]
    assert sum(shares) == pytest.approx(ledger.discovery.noise_multiplier**-2)


def test_a_lone_value_is_found_as_seldom_as_delta_says_and_counts_have_their_noise():
    counter = discovery.NoisyCounter(Discovery(noise_multiplier=5, delta=0.08), columns=4)
    assert len(counter.of_unknown(range(100_000), 0.5)) == pytest.approx(1000, abs=100)
    assert counter.of_known(np.full(100_000, 1000), 0.25).std() == pytest.approx(20, rel=0.01)


def test_discovery_is_charged_as_a_gaussian_mechanism_within_epsilon_and_delta():
    spec, ledger = open_ledger(parse_spec(tiny_tabular(privacy={"epsilon": 3, "examples": COUNT})))
    assert ledger.delta + ledger.discovery.delta == spec.privacy.delta == 1e-5
    shift, spent = 1 / ledger.discovery.noise_multiplier, ledger.epsilon
    exact = norm.cdf(shift / 2 - spent / shift) - math.exp(spent) * norm.cdf(
        -shift / 2 - spent / shift
    )
    assert 0.9 * ledger.delta < exact <= ledger.delta
    assert 2.97 < Accountant(ledger).epsilon(spec.steps) <= 3


def test_a_later_attempt_takes_the_columns_from_its_checkpoint_and_never_finds_them_again():
    first, ledger = (
        load(people(), privacy=PRIVACY),
        open_ledger(parse_spec(tiny_tabular(privacy=PRIVACY)))[1],
    )
    ledger.may_discover = False
    given = Precedent(first.encoding.model_dump_json(), ledger=ledger)
    again = load(people(), privacy=PRIVACY, precedent=given)
    np.testing.assert_array_equal(again.examples, first.examples)
    with pytest.raises(InputError, match="would spend more than the budget"):
        load(people(), privacy=PRIVACY, precedent=Precedent(ledger=ledger))


def test_declared_dates_need_no_discovery():
    real = pd.DataFrame({"born": ["24/07/59", "01/02/03", "01/02/45"] * 4})
    born = {"min": "1950-01-01", "max": "2010-12-31", "format": "%d/%m/%y"}
    data = load(real, "wgan", PRIVACY, columns={"born": born})
    seconds = data.encoding.columns[0].cells(data.examples[:3, 0]).astype("datetime64[s]")
    assert [str(it)[:4] for it in seconds] == ["1959", "2003", "2010"]
