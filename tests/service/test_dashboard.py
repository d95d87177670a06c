"""The pages in Chromium, with the worker played by the test."""

import math

import pytest
from playwright.sync_api import expect

from gradrail._protocol import Block, Diagnosed, Raised
from gradrail.resources import Alert, Diagnosis, ExampleGradient
from gradrail.service.queue import steering, submission
from gradrail.service.server import serving
from tests.support.browser import curve, open_page, press, traces
from tests.support.specs import ENDLESS, tiny
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
MARKUP = '<img src=x onerror=alert(1)><a href="http://127.0.0.1:1/">[red]x[/red]</a>'


def test_markup_in_a_name_a_log_an_alert_or_a_column_stays_text(submit, worker, url):
    job, other = submit(name=MARKUP, priority=1), submit(name=MARKUP, seed=1)
    worker.claim()
    column, alert = (
        f"eval/{MARKUP}/loss",
        Alert(kind="nan", severity="info", step=1, message=MARKUP),
    )
    worker.train(2, **{column: 1.0, "critic/loss": 2.0})
    worker.report(Raised(alert=alert), log=[MARKUP])
    with open_page(url) as page:
        expect(page.get_by_role("link", name=MARKUP)).to_have_count(2)
        page.goto(f"{url}/#/compare?jobs={job},{other}")
        page.get_by_label("Rank by").select_option(column)
        expect(page.get_by_role("heading", name=column)).to_be_visible()
        page.goto(f"{url}/#/jobs/{job}")
        for place in ("h1", "td", "pre", ".legendtext"):
            expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        page.locator(".chart .point").first.hover(force=True)
        expect(page.locator(".hovertext")).to_contain_text("<img src=x")
        assert page.locator("main img, main a").count() == 0
        assert (page.errors, page.strays) == ([], [])


def test_zooming_loads_detail_and_superseded_steps_are_grey(service, submit, worker, url):
    job = submit(steps=ENDLESS)
    worker.claim()
    values = [1e4 if n == 12_345 else math.nan if n == 777 else 1.0 for n in range(1, 20_001)]
    blocks = [
        Block(first_step=n + 1, columns={"critic/loss": values[n : n + 200]})
        for n in range(0, 20_000, 200)
    ]
    worker.report(*blocks[:90])
    worker.step = 18_000
    worker.save()
    worker.report(*blocks[90:])
    steering.roll_back(service, job)
    with open_page(url) as page:
        page.goto(f"{url}/#/jobs/{job}")
        grey = eventually(lambda: curve(page, "Loss", "critic/loss (superseded)")["x"])
        assert 18_000 < grey[0] < grey[-1] <= 20_000
        assert max(y for t in traces(page, "Loss") for y in t["y"]) == 1e4
        assert max(curve(page, "Loss", "critic/loss")["y"]) < 1e3
        assert "critic/loss: NaN" in str(traces(page, "Loss"))
        page.locator(".nsewdrag").first.scroll_into_view_if_needed()
        box = page.locator(".nsewdrag").first.bounding_box()
        page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 50, steps=3)
        page.mouse.up()
        eventually(lambda: curve(page, "Loss", "critic/loss")["x"][0] > 5000)
        for label, step in (("Steps", "12300"), ("to", "12400")):
            page.get_by_role("spinbutton", name=label, exact=True).fill(step)
        page.keyboard.press("Enter")
        eventually(lambda: curve(page, "Loss", "critic/loss")["x"] == [*range(12_300, 12_401)])
        assert curve(page, "Loss", "critic/loss")["y"][45] == 1e4
        page.set_viewport_size({"width": 360, "height": 700})
        eventually(lambda: page.evaluate("document.documentElement.scrollWidth") == 360)
        assert page.errors == []


def test_steering_forking_and_comparing_go_on_after_a_restart(service, worker, show):
    group, _ = submission.submit_grid(service, tiny(), {"lipschitz.weight": [1, 5]})
    job = worker.claim().job_id
    worker.train_and_save(10)
    worker.end("stopped")
    first = serving(service, "127.0.0.1", 0)
    with open_page(url := first.__enter__()) as page:
        page.goto(f"{url}/#/jobs/{job}")
        press(page, "Pause")
        expect(page.get_by_text("Paused at step 10.")).to_be_visible()
        first.__exit__(None, None, None)
        expect(page.get_by_text("The server does not answer. Trying")).to_be_visible()
        with serving(service, "127.0.0.1", int(url.rpartition(":")[2])):
            expect(page.get_by_text("The server does not answer. Trying")).to_be_hidden()
            press(page, "Resume")
            eventually(lambda: show(job).state == "queued")
            press(page, "Fork")
            page.get_by_label("Changes").fill("model: {width: 99}")
            press(page, "Fork")
            expect(page.get_by_role("dialog")).to_contain_text("model.width: is 99")
            page.get_by_label("Changes").fill("steps: 77")
            press(page, "Fork")
            expect(page.get_by_text("0 / 77")).to_be_visible()
            page.get_by_role("link", name=job).click()
            page.get_by_role("link", name=group).click()
            expect(page.get_by_role("columnheader", name="lipschitz.weight")).to_be_visible()
            press(page, "Dark")
            expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")


def test_a_diagnosis_has_a_button_that_excludes_its_culprits(submit, worker, show, url):
    job = submit(data={"exclude": [3]})
    worker.claim()
    worker.train(2)
    culprits = [ExampleGradient(index=777, source=MARKUP, grad_norm=4e6)]
    found = Diagnosis(step=2, network="critic", cause="data", examples=culprits, message="Odd.")
    worker.report(Diagnosed(diagnosis=found))
    with open_page(url) as page:
        page.goto(f"{url}/#/jobs/{job}")
        expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
        press(page, "Train on without these examples")
        expect(page.get_by_role("button", name="Train on without")).to_have_count(0)
        assert show(job).spec["data"]["exclude"] == [3, 777]
        assert (page.errors, page.strays) == ([], [])
