"""Searching, and training on."""

from playwright.sync_api import expect

from gradrail._spec.documents import load_document
from tests.support.browser import MARKUP, curve, press
from tests.support.searching import RATE, SPEC, play
from tests.support.waiting import eventually


def test_a_search_is_started_followed_and_cancelled_and_its_best_extended(page, client, worker):
    page.visit("/new")
    press(page, "YAML")
    page.get_by_label("Spec").fill(str({**SPEC, "name": MARKUP}))
    press(page, "Search for settings")
    expect(page.get_by_label("Setting").first).to_have_value(RATE)
    page.get_by_label("From, to").first.fill("1, 0.00001")
    expect(page.get_by_text("lower end and then the higher")).to_be_visible()
    page.get_by_label("From, to").first.fill("0.00001, 10")
    page.get_by_label("Trials").fill("12")
    press(page, "Start the search")
    for _ in range(8):
        eventually(worker.claim)
        play(worker)
    expect(page.get_by_text("8 / 12")).to_be_visible()
    expect(page.locator(".bar-label", has_text=RATE)).to_be_visible()

    group = client.group(page.url.rpartition("/")[2])
    best = client.show(group.best)
    eventually(lambda: curve(page, RATE, "best")["x"] == [best.overrides[RATE]])
    shown = load_document(page.locator("#best-spec").inner_text().encode(), is_json=False)
    assert (shown, page.locator("main img").count()) == (group.search.best_spec, 0)
    press(page, "Cancel")
    press(page, "Cancel the search")
    expect(page.get_by_text("It was cancelled.")).to_be_visible()

    page.get_by_role("link", name=f"Trial {best.trial}").click()
    press(page, "Extend")
    page.get_by_label("Steps to add").fill("7")
    press(page, "Extend")
    expect(page.get_by_text("100 / 107")).to_be_visible()
