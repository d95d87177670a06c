"""The charts of a job's page."""

import math

import pytest
from playwright.sync_api import expect

from gradrail._protocol import Applied, Block, Raised
from gradrail.resources import Alert
from gradrail.service.queue import steering
from tests.support.browser import curve, traces
from tests.support.specs import ENDLESS
from tests.support.waiting import eventually


def type_range(page, *ends):
    for label, step in zip(("Steps", "to"), ends, strict=True):
        (field := page.get_by_role("spinbutton", name=label, exact=True)).fill(str(step))
        field.press("Tab")


def chart(page, title):
    return page.get_by_role("img", name=f"Chart: {title}", exact=True)


def test_zooming_loads_detail_and_superseded_steps_are_grey(service, submit, worker, page):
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
    page.visit(f"/jobs/{job}")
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

    def shows(first, last):
        return eventually(
            lambda: curve(page, "Loss", "critic/loss")["x"] == [*range(first, last + 1)]
        )

    for ends in ((100, 200), (12_300, 12_400)):
        type_range(page, *ends)
        shows(*ends)
    assert curve(page, "Loss", "critic/loss")["y"][45] == 1e4
    page.go_back()
    page.reload()
    shows(100, 200)
    page.set_viewport_size({"width": 360, "height": 700})
    eventually(lambda: page.evaluate("document.documentElement.scrollWidth") == 360)


@pytest.mark.long
def test_axes_tell_the_values_and_marks_of_one_step_stand_apart(service, submit, worker, page):
    job = submit(steps=ENDLESS, eval={"every": 200})
    worker.claim()
    for norm in (3, 10, 25, 40, 70):
        own = {"critic/grad_norm": norm, "critic/learning_rate": 0.0002, "critic/loss": 1}
        worker.train(199, **own)
        worker.train(1, **own, **{"eval/frechet_pixels": 1 / norm})
    steering.tune(service, job, {"priority": 1})
    alerts = [Alert(kind=it, severity="warning", step=1000, message=it) for it in ("one", "two")]
    worker.report(Applied(number=1, step=1000), *(Raised(alert=it) for it in alerts))
    worker.save()
    page.visit(f"/jobs/{job}?also=critic/learning_rate")
    ticks = chart(page, "Critic gradient norm and threshold").locator(".ytick")
    expect(ticks).to_have_text(["5", "10", "20", "50"])
    expect(chart(page, "critic/learning_rate").locator(".ytick", has_text="0.0002")).to_be_visible()
    assert curve(page, "Fréchet distance", "eval/frechet_pixels")["x"] == [*range(200, 1001, 200)]
    marks = {it["meta"]: it for it in traces(page, "Loss") if "meta" in it}
    assert [marks[kind]["x"] for kind in ("warning", "tuning", "checkpoint")] == [[1000]] * 3
    assert len({it["y"][0] for it in marks.values()}) == 3
    assert marks["warning"]["hovertext"] == ["one: one<br><br>two: two"]
