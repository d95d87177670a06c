"""A job's page."""

import io
import json
import math
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gradrail._protocol import Diagnosed, Raised, RequestClaim, RequestReport
from gradrail.resources import Alert, Diagnosis, ExampleGradient, Verdict
from gradrail.service.queue import steering
from gradrail.service.requests import claims
from tests.support.browser import MARKUP, press
from tests.support.specs import tiny_classifier, tiny_tabular
from tests.support.stand_in import StandIn
from tests.support.waiting import eventually


def slide(page, *keys):
    for key in keys:
        page.get_by_role("slider", name="Checkpoint").press(key)


def downloaded(page, button):
    with page.expect_download() as download:
        press(page, button)
    return Path(download.value.path()).read_bytes()


def test_markup_in_a_name_a_log_an_alert_or_a_column_stays_text(submit, worker, page):
    job, other = submit(name=MARKUP, priority=1), submit(name=MARKUP, seed=1)
    worker.claim()
    column, alert = (
        f"eval/{MARKUP}/loss",
        Alert(kind="nan", severity="info", step=1, message=MARKUP),
    )
    worker.train(2, **{column: 1.0, "critic/loss": 2.0})
    worker.report(Raised(alert=alert), log=[MARKUP])
    expect(page.get_by_role("link", name=MARKUP)).to_have_count(2)
    page.visit(f"/compare?jobs={job},{other}")
    page.get_by_label("Rank by").select_option(column)
    expect(page.get_by_role("heading", name=column)).to_be_visible()
    page.visit(f"/jobs/{job}")
    for place in ("h1", "td", "pre", ".legendtext"):
        expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
    page.locator(".chart .point").first.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text("<img src=x")
    assert page.locator("main img, main a[href^=http]").count() == 0


def test_a_poor_table_model_shows_its_scores_its_rows_and_its_columns(
    service, client, worker, page, tmp_path
):
    (tmp_path / "a.csv").write_text("a\n1\n")
    job = client.submit(tiny_tabular(data={"dataset": None, "path": str(tmp_path / "a.csv")}))
    bars = [{"label": MARKUP, "real": 0.9, "synthetic": 0.3}]
    column = {"name": "年齢", "bars": bars, "comparison": {"distance": 0.6, "chance": 0.01}}
    report = {"columns": [column], "first_rows": [[MARKUP]], "real_rows": 9, "conclusion": []}
    figures = {"eval/detection": 0.93, "trivial/detection": 0.99}
    verdict = Verdict(status="good", message="It has learnt.", step=20, figures=figures)
    worker.claim()
    worker.train(20)
    saved = worker.upload(**{"report.json": json.dumps(report).encode()})
    worker.report(saved.model_copy(update={"verdict": verdict}))
    steering.cancel(service, job.id)
    page.visit(f"/jobs/{job.id}")
    expect(page.locator("#verdict.doubtful")).to_contain_text("its detection is poor: 0.93")
    expect(page.locator("#scores tbody td").last).to_have_text("0.99")
    expect(page.locator("#scores")).to_contain_text("near 0.5")
    expect(page.locator("#rows").get_by_role("cell", name=MARKUP)).to_be_visible()
    for text in ("年齢", "real", "synthetic"):
        expect(page.locator("#histograms").get_by_text(text, exact=True)).to_be_visible()
    expect(page.get_by_role("img", name="real 90%, synthetic 30%")).to_be_visible()

    def take():
        return eventually(
            lambda: claims.claim(service, RequestClaim(worker_id=worker.info.id, key="k"))
        )

    page.get_by_label("How many").fill("2500")
    page.get_by_label("Only where").fill("a>=1; b=2")
    press(page, "Get 2,500 rows")
    claims.receive(service, take().id, "k", RequestReport(failure="No `b`.", is_refusal=True))
    expect(page.get_by_role("alert").filter(has_text="No b.")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Get 2,500 rows")
        claims.store_result(service, (given := take()).id, "k", io.BytesIO(b"a\n7\n"))
    assert (given.order["count"], given.order["where"]) == (2500, ["a>=1", " b=2"])
    assert Path(download.value.path()).read_bytes() == b"a\n7\n"
    assert job._repr_html_().count("&lt;img") == 1


def test_every_button_goes_by_the_slider_and_warns_of_what_it_deletes(submit, worker, show, page):
    job = submit(checkpoints={"keep": 9})
    worker.claim()
    for score in (3, 2, 0, 1):
        worker.train(10)
        worker.report(worker.upload().model_copy(update={"score": score}))
    page.visit(f"/jobs/{job}")
    slide(page, "ArrowLeft", "ArrowLeft")
    page.reload()
    expect(page.locator("#checkpoint")).to_have_text("Step 20")
    press(page, "Download")
    assert downloaded(page, "Download") == b"model.keras 1-20"

    press(page, "Fork")
    page.get_by_label("Other changes").fill("model: {width: 99}")
    press(page, "Fork")
    expect(page.get_by_role("dialog")).to_contain_text("model.width: is 99")
    page.get_by_label("steps", exact=True).fill("77")
    page.get_by_label("Other changes").fill("optimizer.learning_rate: 1e-4")
    press(page, "Fork")
    expect(page.get_by_text(f"{job} at step 20")).to_be_visible()
    expect(page.get_by_text("optimizer.learning_rate=0.0001, steps=77")).to_be_visible()

    page.go_back()
    press(page, "Roll back")
    expect(page.get_by_role("dialog")).to_contain_text("step 30 (best), step 40. The best")
    press(page, "Roll back")
    expect(page.get_by_role("slider")).to_have_attribute("max", "1")
    slide(page, "Home")
    press(page, "Cancel")
    expect(page.get_by_role("dialog")).to_contain_text(
        "deletes the later checkpoints for good: step 20"
    )
    press(page, "Cancel the job")
    assert eventually(lambda: show(job).result).step == 10


@pytest.mark.long
def test_tune_refuses_an_emptied_field_and_shows_what_is_in_force(submit, worker, show, page):
    job = submit(clipping={"method": "global_norm", "threshold": 4})
    worker.claim()
    worker.train_and_save(10)
    worker.end("diverged")
    page.visit(f"/jobs/{job}")
    expect(page.get_by_text("0.5 × the spec's, after 1 rollback")).to_be_visible()  # noqa: RUF001
    press(page, "Tune")
    (threshold := page.get_by_label("clipping.threshold")).fill("")
    press(page, "Apply")
    assert threshold.evaluate("input => input.validity.valueMissing")
    threshold.fill("5")
    expect(page.get_by_role("dialog")).to_contain_text("2.5 in force")
    press(page, "Apply")
    assert [it.patch for it in eventually(lambda: show(job).tunings)] == [
        {"clipping": {"threshold": 5}}
    ]


@pytest.mark.long
def test_a_diagnosis_has_a_button_that_excludes_its_culprits(submit, worker, show, page):
    job = submit(data={"exclude": [3]})
    worker.claim()
    worker.train(2)
    culprits = [ExampleGradient(index=777, source=MARKUP, grad_norm=4e6)]
    found = Diagnosis(step=2, network="critic", cause="data", examples=culprits, message="Odd.")
    worker.report(Diagnosed(diagnosis=found))
    page.visit(f"/jobs/{job}")
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    press(page, "Train on without these examples")
    expect(page.get_by_role("button", name="Train on without")).to_have_count(0)
    assert show(job).spec["data"]["exclude"] == [3, 777]


@pytest.mark.long
def test_a_gangs_page_names_its_workers_and_has_all_their_logs(service, submit, page):
    gang = [StandIn(service, address=f"host:{port}") for port in (1, 2)]
    assert not any(member.claim() for member in gang)
    job = submit(name="pair", resources={"hosts": 2})
    for member in gang:
        member.claim()
    gang[0].train_and_save(10)
    gang[1].report(log=["From the follower."])
    page.visit(f"/jobs/{job}")
    expect(page.get_by_role("region", name="Log")).to_contain_text("From the follower.")
    expect(page.locator("dl div", has_text="Hosts")).to_have_text("Hosts2")
    page.get_by_role("link", name=f"{gang[0].info.id}, {gang[1].info.id}").click()
    expect(page.get_by_role("link", name="pair")).to_have_count(2)
    expect(page.get_by_role("columnheader", name="Last seen")).to_be_visible()
    expect(page.locator("time").first).to_contain_text("s ago")


@pytest.mark.long
@pytest.mark.xdist_group("privacy")
def test_a_private_jobs_page_shows_its_budget_and_offers_no_replay(client, worker, page):
    job = client.submit(tiny_classifier(privacy={"epsilon": 3}, steps=100))
    worker.claim()
    worker.train(10, **{"privacy/epsilon": 1.25, "model/clip_rate": 0, "model/grad_norm": math.pi})
    worker.save()
    page.visit(f"/jobs/{job.id}")
    expect(page.get_by_text("1.25 of 3, at δ 1e-5")).to_be_visible()
    expect(page.get_by_role("img", name="Chart: Privacy spent")).to_be_visible()
    expect(page.get_by_role("button", name="Get predictions")).to_be_visible()
    expect(page.get_by_text("no step can be replayed")).to_be_visible()
    assert page.get_by_role("img", name="Chart: Clip rate").count() == 0
    assert page.get_by_role("button", name="Explain").count() == 0
    press(page, "Tune")
    expect(page.get_by_label("privacy.clip")).to_have_value("1")


def test_a_job_is_cancelled_by_keyboard_alone_and_unsaved_steps_are_mentioned(
    submit, client, worker, page
):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText") == name:
                return page.keyboard.press("Enter")
        pytest.fail(f"The keyboard does not reach {name}.")

    job = submit(name="mine")
    worker.claim()
    worker.save()
    worker.train(7)
    page.reload()
    expect(page.get_by_role("link", name="mine")).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Gradrail")).to_be_focused()
    tab_to("mine")
    expect(page.get_by_role("slider", name="Checkpoint")).to_be_visible()
    tab_to("Cancel")
    expect(page.get_by_role("dialog")).to_contain_text("newest healthy one (now step 0)")
    expect(page.get_by_role("dialog")).to_contain_text("The steps after 0 are not saved yet.")
    tab_to("Cancel the job")
    eventually(lambda: client.show(job).state == "cancelling")
