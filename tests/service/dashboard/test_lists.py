"""The list of jobs, and comparisons."""

import pytest
from playwright.sync_api import expect

from gradrail.service.queue import steering, submission
from tests.support.browser import press, traces
from tests.support.specs import tiny
from tests.support.waiting import eventually


def test_jobs_are_counted_searched_and_paged_through_the_address(service, submit, page):
    oldest = submit(name="needle")
    group, _ = submission.submit_grid(service, tiny(name="hay"), {"seed": [*range(50)]})
    expect(page.locator("#total")).to_have_text("51 jobs")
    expect(page.get_by_text("seed=49")).to_be_visible()
    expect(page.locator("td code", has_text="gradrail worker").first).to_be_visible()
    assert "`" not in page.locator("main").inner_text()
    page.get_by_label("Search").fill(group)
    expect(page.locator("#total")).to_have_text("50 jobs")
    page.get_by_label("Search").fill("")
    page.get_by_label("State").select_option("queued")
    press(page, "Older")
    page.get_by_role("link", name="needle").click()
    page.go_back()
    expect(page.get_by_text("Page 2")).to_be_visible()
    expect(page.get_by_label("State")).to_have_value("queued")
    steering.cancel(service, oldest)
    expect(page.get_by_text("This page is empty now. 50 queued jobs are")).to_be_visible()


@pytest.mark.long
def test_an_update_keeps_a_click_a_selection_and_the_focus(submit, worker, page):
    job = submit(name="busy")
    worker.claim()
    link = page.get_by_role("link", name="busy")
    link.focus()
    page.get_by_text(job).select_text()
    worker.train(5)
    expect(page.get_by_text("5 / 100")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == job
    link.hover()
    page.mouse.down()
    worker.train(5)
    expect(page.get_by_text("10 / 100")).to_be_visible()
    expect(link).to_be_focused()
    page.mouse.up()
    expect(page.get_by_role("heading", name="busy")).to_be_visible()


@pytest.mark.long
def test_a_comparison_has_its_own_colours_a_legend_and_outlives_a_job(service, worker, page):
    submission.submit_grid(service, tiny(), {"seed": [*range(12)]})
    jobs = []
    for seed in range(12):
        jobs.append(worker.claim().job_id)
        worker.finish(**{"eval/frechet_pixels": seed + 1, "eval/diversity": 40 / (seed + 1)})
    page.visit(f"/compare?jobs={','.join(jobs)}")
    winner = page.locator("tbody tr").first
    expect(winner).to_contain_text(jobs[0])

    def colours():
        return {it["line"]["color"] for it in traces(page, "eval/frechet_pixels") if "name" in it}

    eventually(lambda: len(colours()) == 12)
    page.get_by_role("group", name="Legend").get_by_role("button", name="seed=3 ").press("Enter")
    eventually(lambda: len(colours()) == 11)
    page.get_by_label("Rank by").select_option("eval/diversity")
    page.reload()
    expect(page.get_by_role("columnheader", name="(nearest to 1 first)")).to_be_visible()
    expect(winner).to_contain_text(jobs[11])
    steering.delete(service, jobs[11])
    expect(page.get_by_text(f"deleted or not known: {jobs[11]}")).to_be_visible()
    expect(winner).to_contain_text(jobs[10])
