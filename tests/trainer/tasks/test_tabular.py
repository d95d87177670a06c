"""`task: tabular` from a file to its samples and its report."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

from gradrail._orders import SampleOrder
from gradrail.trainer.models.any_order import SlotCoding
from gradrail.trainer.results.any_order import AnyOrderSampler
from gradrail.trainer.results.files import ENCODING
from gradrail.trainer.results.orders import run_order
from tests.support.customers import PERSONAL, assert_keeps_the_rules, customers
from tests.support.specs import AGREEMENT, tiny, tiny_tabular, untimed
from tests.support.training import Run, assert_runs_agree

pytestmark = pytest.mark.xdist_group("tabular")
REAL = customers().rename(columns={"region": "<b>region"})
ONE_EVALUATION = {"eval": {"every": 10**6}}


def saved(folder, frame):
    frame.to_csv(path := folder / "real.csv", index=False)
    return path


def result_of(run):
    return min((it for it in run.saved.values() if it.score), key=lambda it: it.score)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tabular")
    spec = tiny_tabular(steps=5000, batch_size=128, model={"width": 64}, name="<script>")
    spec |= {"eval": {"every": 1600, "samples": 500}, "early_stopping": {"patience": 1}}
    return Run(spec, folder / "run", upload=saved(folder, REAL))


@pytest.fixture
def result(trained):
    return trained.folder / str(result_of(trained).step)


def drawn(run, folder, count, *where, seed=0):
    order = SampleOrder(
        folder=folder, out=folder.parent / "rows.csv", spec=run.spec, count=count, seed=seed
    )
    run_order(order.model_copy(update={"where": where}))
    return pd.read_csv(order.out).rename(columns={"<b>region": "region"})


def test_it_stops_once_the_held_out_loss_rises_with_a_good_model_saved(trained):
    losses = {step["step"]: step["eval/loss"] for step in trained.steps if "eval/loss" in step}
    *_, best, last = losses
    assert [*losses] == [100, 200, 300, 400, 600, 800, 1200, 1600, 2400][: len(losses)]
    assert (trained.ending.outcome, len(trained.steps)) == ("stopped_early", last)
    assert (result_of(trained).step, result_of(trained).verdict.status) == (best, "good")
    assert losses[best] < result_of(trained).verdict.figures["trivial/loss"]
    assert not trained.alerts


def test_samples_keep_the_rules_and_what_goes_with_what(trained, result):
    rows = drawn(trained, result, 10_000)
    assert_keeps_the_rules(rows, REAL)
    north = (rows.region == "north").groupby(rows.age > 50).mean()
    assert north[False] < 0.3 < 0.7 < north[True]
    assert abs(rows.price.corr(rows.quantity)) < 0.2  # they are tied only through `total`
    assert rows.equals(drawn(trained, result, 10_000))
    assert not rows.age.equals(drawn(trained, result, 10_000, seed=1).age)


def test_a_segment_is_distributed_as_that_part_of_all_rows_is(trained, result):
    # Conditions that every row meets give the same order of drawing, and so the same model.
    everyone = "<b>region=south", "<b>region=north", "age>=0"
    part = drawn(trained, result, 30_000, *everyone).query("region == 'south' and age >= 45")
    segment = drawn(trained, result, 5000, "<b>region=south", "age>=45")
    assert len(segment.query("region == 'south' and age >= 45")) == 5000
    assert segment.age.mean() == pytest.approx(part.age.mean(), abs=1)
    assert segment.price.mean() == pytest.approx(part.price.mean(), rel=0.05)
    assert set(drawn(trained, result, 100, "price=19.99", "zip=10937").price) == {19.99}


def test_the_sampler_has_the_networks_own_probabilities(result):
    table = ENCODING.validate_json((result / "data.json").read_bytes())
    model, coding = keras.saving.load_model(result / "model.keras"), SlotCoding(table)
    slots = table.trial_batch(20, np.random.default_rng(0))["examples"]
    is_shown = np.broadcast_to(np.arange(slots.shape[1]) % 2 == 0, slots.shape)
    losses = np.asarray(coding.losses(model(coding.inputs(slots, is_shown)), slots))
    sampler, slots = AnyOrderSampler(model.get_weights(), table), slots.astype(int)
    sums = sampler._start + sum(sampler._terms[n][slots[:, n]] for n in np.flatnonzero(is_shown[0]))
    for place in np.flatnonzero(~is_shown[0]):
        chances = sampler.chances(sums, place)
        own = chances[np.arange(20), slots[:, place]] / chances.sum(axis=1)
        np.testing.assert_allclose(-np.log(own), losses[:, place], atol=1e-4)


def test_the_report_covers_everything_and_no_result_file_names_anyone(result):
    report, page = (
        json.loads((result / "report.json").read_bytes()),
        (result / "report.html").read_text(),
    )
    assert report["passed"]
    assert [test["name"] for test in report["privacy_tests"]] == [
        "exact_copies", "near_copies", "closest_record", "membership"
    ]  # fmt: skip
    assert [it["name"] for it in report["columns"] if it["is_made_up"]] == PERSONAL
    assert len(report["pairs"]) == 45
    assert {rule["share_kept"] for rule in report["rules"]} == {1}
    assert report["usefulness"]["synthetic"] > report["usefulness"]["real"] - 0.1 > 0.6
    assert not [it for it in ("<script", "<b>", "http", " src=") if it in page]
    assert "&lt;b&gt;region" in page
    assert page.rstrip().endswith("as many real rows.</p>\n</html>")
    everything = b"".join(path.read_bytes() for path in result.iterdir())
    assert not [it for it in REAL[PERSONAL].to_numpy().ravel() if it and it.encode() in everything]


def test_a_model_that_learns_its_rows_by_heart_fails_the_report_and_is_ruined(tmp_path):
    real = pd.DataFrame(np.random.default_rng(0).integers(8, size=(100, 8))).add_prefix("x")
    spec = tiny_tabular(steps=1500, model={"width": 128, "dropout": 0}, **ONE_EVALUATION)
    run = Run(
        spec | {"checkpoints": {"every": 10**6}}, tmp_path / "run", upload=saved(tmp_path, real)
    )
    report = json.loads((run.folder / "1500/report.json").read_bytes())
    assert (report["passed"], run.saved[1500].verdict.status) == (False, "ruined")
    assert report["conclusion"][0].startswith("Do not share these rows")
    assert "It copies its training data" in run.saved[1500].verdict.message


@pytest.mark.long
def test_replicas_and_a_resume_change_nothing(tmp_path):
    spec = tiny_tabular(**AGREEMENT | ONE_EVALUATION, checkpoints={"every": 5})
    upload = saved(tmp_path, REAL[:200])
    alone = Run(spec, tmp_path / "one", upload=upload)
    assert_runs_agree(Run(spec, tmp_path / "three", upload=upload, replicas=3), alone)
    resumed = Run(spec, tmp_path / "resumed", upload=upload, after=(alone, 5))
    assert untimed(resumed.steps) == untimed(alone.steps[5:])


@pytest.mark.long
def test_a_wgan_gets_the_same_rules_segments_and_report(tmp_path):
    spec = tiny(data={"builtin": None, "dataset": "0", "kind": "table"}, steps=10)
    run = Run(spec, tmp_path / "run", upload=saved(tmp_path, REAL))
    rows = drawn(run, run.folder / "10", 500, "city=Dale", "age>=65")
    assert len(rows.query("city == 'Dale' and age >= 65")) == 500
    assert_keeps_the_rules(rows, REAL)
    assert len(json.loads((run.folder / "10/report.json").read_bytes())["privacy_tests"]) == 4


@pytest.mark.long
def test_a_private_job_learns_and_its_report_shows_nothing_real(tmp_path):
    random = np.random.default_rng(0)
    age = random.integers(18, 80, 6000)
    real = pd.DataFrame({"age": age, "plan": np.where(age > 50, "pro", "free")})
    spec = tiny_tabular(privacy={"epsilon": 8, "examples": 6000}, steps=200, batch_size=256)
    run = Run(spec, tmp_path / "run", upload=saved(tmp_path, real))
    rows = drawn(run, run.folder / "200", 2000)
    assert ((rows.age > 50) == (rows.plan == "pro")).mean() > 0.8
    assert run.column("privacy/epsilon")[-1] <= 8
    assert not [name for name in run.steps[-1] if name.startswith("eval/")]
    report = json.loads((run.folder / "200/report.json").read_bytes())
    assert (report["guarantee"]["epsilon"], report["real_rows"], report["pairs"]) == (8, None, [])
    assert {bar["real"] for column in report["columns"] for bar in column["bars"]} == {None}
