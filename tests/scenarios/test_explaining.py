"""A ruined run and a bad example, from the terminal and in the browser, with a real worker."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.datasets import load_digits

from tests.support.browser import open_page, press
from tests.support.jobs import write_job
from tests.support.specs import ENDLESS, tiny_classifier

MLP = {"architecture": "mlp", "width": 128}


def test_a_rate_that_warms_up_too_far_is_repaired_and_one_that_never_learns_is_not_published(
    cluster, tmp_path
):
    client = cluster.start_server("up")
    shared = {"model": MLP, "steps": 600, "batch_size": 64, "eval": {"every": 100}}
    too_far = {"learning_rate": 0.24, "schedule": {"name": "constant", "warmup_steps": 600}}
    guard = {"backoff": 0.1}
    repaired = client.wait(client.submit(tiny_classifier(**shared, optimizer=too_far, guard=guard)))
    assert (repaired.state, repaired.rollbacks, repaired.verdict.status) == ("succeeded", 1, "good")
    assert repaired.latest["eval/accuracy"] > 0.85
    assert {"regressed", "diverged", "rollback"} <= {it.kind for it in client.alerts(repaired)}
    assert "not exact" not in client.explain(repaired, 590).message

    frozen = tiny_classifier(**shared, optimizer={"learning_rate": 1e-9}, publish_as="digits")
    done = cluster.command("submit", write_job(tmp_path, frozen), "--strict")
    assert (done.returncode, "Verdict: ruined. It has learnt nothing" in done.stdout) == (1, True)
    assert [job.published for job in client.list()] == [False, False]


def test_a_bad_example_is_explained_while_the_only_worker_trains(cluster, tmp_path):
    digits = load_digits()
    digits.images[777, 3, 3] = 1e9
    np.savez(tmp_path / "<b>.npz", x=digits.images, y=digits.target)
    client = cluster.start_server("up")
    spec = tiny_classifier(
        data={"builtin": None, "path": str(tmp_path / "<b>.npz")},
        model=MLP,
        steps=300,
        guard={"on_bad_example": "keep"},
        clipping={"method": "global_norm", "threshold": 1},
    )
    job = client.wait(client.submit(spec))
    cluster.reach(client.submit(spec | {"steps": ENDLESS, "data": {"builtin": "digits"}}), 1)

    incidents = json.loads(cluster.command("explain", job.id, "--json").stdout)
    assert {(it["cause"], it["examples"][0]["index"]) for it in incidents} == {("data", 777)}
    sound = json.loads(cluster.command("explain", job.id, "--step", 299, "--json").stdout)
    recorded = client.metrics(job)[298]["model/grad_norm"]
    norms = [layer["grad_norm"] for layer in sound["layers"]]
    assert np.hypot.reduce(norms) == pytest.approx(recorded, rel=1e-4)
    assert "model/hidden_2" in cluster.command("layers", job.id).stdout
    assert "TRUE \\ PREDICTED" in cluster.command("show", job.id).stdout

    with open_page(f"{cluster.url}") as page:
        page.get_by_role("link", name=job.id).click()
        expect(page.locator("#verdict")).to_have_text(job.verdict.message)
        page.get_by_role("button", name="See the cause").last.click()
        expect(
            page.locator("[data-step='0'] td", has_text="x in <b>.npz, index 777")
        ).to_be_visible()
        layers = page.get_by_role("img", name="Heat map of the layers")
        page.wait_for_function("plot => plot.data", arg=layers.element_handle())
        assert layers.evaluate("plot => plot.data[0].y") == [*client.layers(job)[0].layers]
        expect(page.get_by_text("Held-out examples at step 300")).to_be_visible()
        page.get_by_label("Step", exact=True).fill("298")
        press(page, "Explain")
        expect(page.get_by_text("At step 298 the model's gradient norm")).to_be_visible()
        assert (page.errors, page.strays) == ([], [])


def test_the_guard_excludes_a_stray_and_trains_on_at_the_same_rate(cluster, tmp_path):
    points = np.random.default_rng(0).normal(size=(1000, 2))
    labels, points[777, 0] = points[:, 0] > 0, 1e12
    np.savez(tmp_path / "p.npz", x=points, y=labels)
    client = cluster.start_server("up")
    data = {"builtin": None, "path": str(tmp_path / "p.npz")}
    spec = tiny_classifier(data=data, model=MLP, steps=300, guard={"on_bad_example": "exclude"})
    job = client.wait(client.submit(spec))
    assert (job.spec["data"]["exclude"], job.rollbacks, job.verdict.status) == ([777], 0, "good")
    assert [alert.kind for alert in client.alerts(job)] == ["bad_data", "excluded"]
    assert max(step["model/learning_rate"] for step in client.metrics(job)) == 2e-3
