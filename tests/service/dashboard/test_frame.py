"""Signing in, outages, the theme, and the API's own page."""

import psutil
import pytest
from playwright.sync_api import expect

from gradrail.service import tokens
from gradrail.service.server import serving
from tests.support.browser import open_page, press
from tests.support.waiting import eventually

AWAY = "The server does not answer"


def test_a_token_shows_who_is_signed_in_and_gets_only_its_own_buttons(
    service, submit, worker, page
):
    def sign_in(secret):
        page.get_by_label("Token").fill(secret)
        press(page, "Sign in")

    job = submit(name="mine")
    worker.claim()
    worker.train_and_save(5)
    secrets = {
        it: tokens.create(service, f"a-{it}", it).token for it in ("read", "write", "worker")
    }
    page.set_viewport_size({"width": 320, "height": 600})
    for secret, seen in (("gr_wrong", "not known"), (secrets["worker"], "needs the role read")):
        sign_in(secret)
        expect(page.get_by_role("alert")).to_contain_text(seen)
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    sign_in(secrets["read"])
    expect(page.get_by_text("a-read (read)")).to_be_visible()
    page.visit(f"/jobs/{job}")
    expect(page.get_by_role("button", name="Get 100 images")).to_be_visible()
    offered = set(page.get_by_role("button").all_inner_texts())
    assert offered >= {"Download", "Metrics as CSV"}
    assert not offered & {"Tune", "Pause", "Cancel", "Roll back", "Fork", "Explain"}
    assert page.get_by_role("link", name="New job").count() == 0

    for draft in ("name: secret plan", ""):
        press(page, "Sign out")
        sign_in(secrets["write"])
        page.get_by_role("link", name="New job").click()
        press(page, "YAML")
        expect(page.get_by_label("Spec")).to_have_value("")
        page.get_by_label("Spec").fill(draft)
        page.reload()
        expect(page.get_by_label("Spec")).to_have_value(draft)


@pytest.mark.long
def test_an_outage_is_shown_while_it_lasts_and_no_longer(service, submit, show):
    job, first = submit(), serving(service, "127.0.0.1", 0)
    with open_page(url := first.__enter__()) as page:
        page.goto(f"{url}/#/jobs/{job}")
        press(page, "Pause")
        expect(page.get_by_text("Paused at step 0.")).to_be_visible()
        first.__exit__(None, None, None)
        expect(page.get_by_text(AWAY)).to_be_visible()
        press(page, "Resume")
        expect(page.get_by_text("did not reach the server")).to_be_visible()
        with serving(service, "127.0.0.1", int(url.rpartition(":")[2])):
            for text in (AWAY, "did not reach the server"):
                expect(page.get_by_text(text)).to_have_count(0)
            press(page, "Resume")
            eventually(lambda: show(job).state == "queued")
            press(page, "Dark")
            expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")


@pytest.mark.long
def test_a_frozen_server_is_noticed(cluster):
    cluster.start_server()
    with open_page(cluster.url) as page:
        expect(page.get_by_text("There are no jobs.")).to_be_visible()
        (server := psutil.Process(cluster.server.pid)).suspend()
        expect(page.get_by_text(AWAY)).to_be_visible()
        server.resume()
        expect(page.get_by_text(AWAY)).to_have_count(0)


@pytest.mark.long
def test_the_apis_page_needs_no_internet(page):
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/jobs/{job_id}/samples")).to_be_visible()
    assert page.errors == []
