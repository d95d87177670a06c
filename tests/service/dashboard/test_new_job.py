"""From a file to a job. A real model process makes the previews."""

import io
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from gradrail._protocol import WorkerConfig
from gradrail.worker.requests import fulfilling
from tests.support.browser import MARKUP, press
from tests.support.waiting import eventually

SHOP = "\n".join(
    [
        f"age;{MARKUP};rooms;bought".replace('"', ""),
        *(f"{20 + n % 30};{n % 3},5;{n % 4};{'yn'[n % 2]}" for n in range(60)),
    ]
)


@pytest.fixture
def choose(page, url, worker):
    def choose(name, content):
        file = {"name": name, "mimeType": "text/csv", "buffer": content}
        page.get_by_label("Upload a file").set_input_files(file)

    worker.claim()
    page.visit("/new")
    with fulfilling(url, None, worker.info, WorkerConfig()):
        yield choose


def test_an_upload_leads_to_a_form_whose_job_trains_on_it(page, choose, client):
    submit = page.get_by_role("button", name="Submit")
    expect(submit).to_be_disabled()
    for name, content, words in [
        ("none.csv", b"", "none.csv is empty"),
        ("junk.csv", bytes(range(128, 256)) * 9, "junk.csv"),
        ("torn.xlsx", b"PK\x03\x04 and no more", "torn.xlsx"),
    ]:
        choose(name, content)
        expect(page.get_by_role("alert").filter(has_text=words)).to_be_visible()
        expect(submit).to_be_disabled()
    choose("shop.csv", SHOP.encode())
    expect(page.get_by_text("60 rows, 4 columns")).to_be_visible()
    expect(page.get_by_role("cell", name="2,5").first).to_be_visible()
    expect(page.get_by_label("Type of age").locator(":checked")).to_have_text("integer (found)")
    assert page.locator("main img").count() == 0
    page.get_by_label("Type of rooms").select_option("categorical")
    page.get_by_label("Predict a class").check()
    expect(page.get_by_label("Column to predict")).to_have_value("bought")
    page.get_by_label("Learning rate").press_sequentially("0.0005")

    press(page, "YAML")
    text = page.get_by_label("Spec").input_value()
    page.get_by_label("Spec").fill(f"{text}steps 7\nseed: 1")
    expect(page.get_by_text("needs a : and a space")).to_be_visible()
    page.get_by_label("Spec").fill(f"{text}steps: 7")
    press(page, "Form")
    expect(page.get_by_label("Steps")).to_have_value("7")
    press(page, "Submit")
    [job] = eventually(client.list)
    data = {
        "dataset": client.datasets()[0].id,
        "columns": {"rooms": "categorical"},
        "label": "bought",
    }
    own = {"name": "shop", "task": "classifier", "steps": 7, "optimizer": {"learning_rate": 0.0005}}
    assert job.submitted_spec == own | {"data": data}


@pytest.mark.long
def test_a_second_file_replaces_one_on_its_way_and_an_earlier_one_can_be_swept(
    page, choose, client, http
):
    held = []
    page.route("**/datasets?filename=slow.csv", lambda route: held.append(route))
    choose("slow.csv", b"a\n1\n")
    expect(page.get_by_text("Uploading slow.csv")).to_be_visible()
    choose("shop.csv", SHOP.encode())
    expect(page.get_by_text("60 rows")).to_be_visible()
    [shop] = client.datasets()
    held[0].continue_()
    page.wait_for_timeout(500)
    expect(page.locator("#upload")).to_have_text(f"Data: shop.csv {shop.id[:12]}")

    press(page, "Start again")
    page.get_by_label("earlier data").select_option(shop.id)
    press(page, "Try several values")
    page.get_by_label("Values").fill("0.01, -1")
    expect(page.get_by_text("with optimizer.learning_rate=-1")).to_be_visible()
    page.get_by_label("Values").fill("0.01, 1e-3")
    press(page, "Submit 2 jobs")
    expect(page.get_by_role("heading", name="Compare 2 jobs")).to_be_visible()
    found = [(job.spec["data"]["dataset"], *job.overrides.values()) for job in client.list()]
    assert found == [(shop.id, 0.001), (shop.id, 0.01)]
    assert http.post("/datasets?filename=a.csv", content=b"").json()["detail"] == "a.csv is empty."


def test_images_get_the_objective_that_init_writes_and_another_task_drops_it(page, choose):
    np.save(file := io.BytesIO(), np.arange(20 * 64, dtype=np.uint8).reshape(20, 8, 8))
    choose("dots.npy", file.getvalue())
    expect(page.get_by_label("Objective")).to_have_value("relativistic")
    page.get_by_label("Augmentation").select_option("adaptive")
    press(page, "YAML")
    assert "augment: adaptive" in page.get_by_label("Spec").input_value()
    press(page, "Form")
    page.get_by_label("Predict a class").check()
    press(page, "YAML")
    assert not re.search("augment|objective", page.get_by_label("Spec").input_value())
