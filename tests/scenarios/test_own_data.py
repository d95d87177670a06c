"""A user's own files, through a real server and worker."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.browser import open_page, press
from tests.support.cluster import Cluster, upload_peaks
from tests.support.customers import assert_keeps_the_rules, customers
from tests.support.data import light_and_dark, people, verses, write_folder
from tests.support.specs import tiny, tiny_classifier, tiny_language_model

EXAMPLES = Path(__file__).parents[2] / "examples/own-data"
pytestmark = pytest.mark.xdist_group("own data")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    write_folder(folder / "shared/pets", light_and_dark())
    with Cluster(folder) as cluster:
        cluster.start_server()
        cluster.start_worker("--plugin", EXAMPLES / "normalised.py", GRADRAIL_ALLOW_URI="shared")
        yield cluster


def spec_for(**data):
    return tiny(data={"builtin": None, **data}, steps=20, checkpoints={"every": 10})


def test_a_table_goes_in_by_its_path_and_rows_come_back_by_label_and_step(cluster):
    (project := cluster.folder / "project").mkdir()
    with (project / "people.csv").open("w", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["Our people"], *people()])
    spec = spec_for(path="people.csv", label="plan", conditional=True)
    (project / "job.json").write_text(json.dumps(spec))
    submitted = cluster.command("submit", "project/job.json")
    assert "Uploaded" in submitted.stderr
    job = cluster.client.wait(submitted.stdout.strip())
    assert job.state == "succeeded", job.reason
    assert {"eval/detection", "eval/critic_gap", "eval/column/age"} <= job.latest.keys()
    assert "samples.csv" in job.result.files
    assert [path.name for path in (cluster.folder / "gradrail").glob("dataset-*")] == [
        f"dataset-{job.spec['data']['dataset']}"
    ]

    options = ("-n", 777, "--out", "rows/new.csv", "--label", "pro", "--step", 10)
    done = cluster.command("sample", job.id, *options)
    assert (done.returncode, done.stdout, done.stderr) == (0, "rows/new.csv\n", "")
    [path] = (cluster.folder / "rows").iterdir()
    assert [row["plan"] for row in csv.DictReader(path.read_text("utf-8").splitlines())] == [
        "pro"
    ] * 777


def test_a_customer_table_goes_from_init_to_a_segment_in_its_own_format(cluster):
    (real := customers(300)).to_csv(cluster.folder / "c.csv", sep=";", decimal=",", index=False)
    listed = cluster.command("init", "c.csv", "--out", "c.yaml").stdout
    assert "e-mail addresses, by their form" in listed
    assert "Rule found: total == price * quantity" in listed
    submitted = cluster.command("submit", "c.yaml", "--set", "steps=30", "--set", "model.width=16")
    job = cluster.client.wait(submitted.stdout.strip())
    assert {"report.html", "report.json", "samples.csv"} <= set(job.result.files), job.reason

    where = "--where", "region=north", "--where", "age>=65"
    done = cluster.command("sample", job.id, "-n", 500, *where, "--out", "north.csv")
    assert (done.returncode, done.stderr) == (0, "")
    rows = pd.read_csv(cluster.folder / "north.csv", sep=";", decimal=",")
    assert len(rows.query("region == 'north' and age >= 65")) == 500
    assert_keeps_the_rules(rows, real)
    assert not set(rows.who) & set(real.who)

    with open_page(cluster.client.url) as page:
        page.goto(f"{cluster.client.url}/#/jobs/{job.id}")
        with page.expect_download() as download:
            press(page, "Download the report")
        assert "In plain words" in download.value.path().read_text("utf-8")


def test_a_bad_file_fails_the_job_before_any_step_and_is_named(cluster):
    folder = write_folder(cluster.folder / "bad", {**light_and_dark(), "dark/07.png": b"\x89PNG"})
    job = cluster.client.wait(cluster.client.submit(spec_for(path=str(folder))))
    assert (job.state, job.reason_code, job.step) == ("failed", "bad_input", 0)
    assert job.reason.startswith("dark/07.png is not a PNG")


def test_the_operators_networks_train_on_a_stream_that_the_operator_allows(cluster):
    spec = spec_for(uri=f"file://{cluster.folder}/shared/pets")
    spec["model"] = {"architecture": "custom", "name": "normalised", "options": {"width": 8}}
    job = cluster.client.wait(cluster.client.submit(spec))
    assert job.state == "succeeded", job.reason
    samples = np.load(cluster.client.sample(job, 3, cluster.folder / "a.npy", step="best"))
    assert samples.shape == (3, 8, 8, 1)


def test_run_says_at_once_what_its_worker_lacks(cluster):
    shutil.copy(EXAMPLES / "custom.yaml", cluster.folder)
    done = cluster.command("run", "custom.yaml")
    assert (done.returncode, "Add them with --plugin FILE" in done.stderr) == (2, True)


def test_a_tenfold_upload_does_not_raise_the_servers_peak_memory(tmp_path):
    small, large = upload_peaks(tmp_path, 20 * 2**20, 200 * 2**20)
    assert large - small < 8 * 2**20


def test_a_language_model_goes_on_from_a_prompt(cluster):
    (cluster.folder / "verses.txt").write_text(verses(), "utf-8")
    spec = tiny_language_model(data={"dataset": None, "path": cluster.folder / "verses.txt"})
    job = cluster.client.wait(cluster.client.submit(spec))
    assert job.result.files == ["data.json", "model.keras", "samples.txt"], job.reason
    done = cluster.command("sample", job.id, "-n", 40, "--prompt", "猫が", "--out", "more.txt")
    assert (done.returncode, done.stderr) == (0, "")
    text = (cluster.folder / "more.txt").read_text("utf-8")
    assert (text[:2], len(text)) == ("猫が", 42)


def test_a_private_classifier_pays_for_the_steps_that_it_rolls_back(cluster):
    for name, count in (("secret", 400), ("public", 20)):
        write_folder(cluster.folder / name, light_and_dark(count))
    data = {"builtin": None, "path": cluster.folder / "secret", "classes": ["dark", "light"]}
    spec = tiny_classifier(
        data={**data, "size": 8, "channels": 1},
        eval={"data": {"path": cluster.folder / "public"}},
        privacy={"epsilon": 3},
        optimizer={"learning_rate": 0.2},
        steps=60,
        checkpoints={"every": 20},
        drill={"nan_steps": [31, 32, 33, 34, 35]},
    )
    job = cluster.client.wait(cluster.client.submit(spec))
    assert (job.state, job.reason_code, job.result.step) == ("succeeded", "budget_spent", 45)
    spent = [step["privacy/epsilon"] for step in cluster.client.metrics(job, superseded=True)]
    assert (len(spent), spent) == (60, sorted(spent))
    assert 2.98 < spent[-1] == job.epsilon_spent <= 3
    assert job.latest["eval/accuracy"] == 1
    assert cluster.command("predict", job.id, "public", "--out", "p.csv").returncode == 0
    assert "\nlight/00.png,light," in (cluster.folder / "p.csv").read_text()
