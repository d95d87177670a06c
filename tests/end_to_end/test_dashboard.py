"""A person's whole visit, in Chromium, with a real worker."""

import hashlib
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import curve, open_page, press, traces
from tests.support.specs import ENDLESS, tiny
from tests.support.waiting import eventually

NORMS = "Critic gradient norm and threshold"


@pytest.mark.long
def test_submitting_watching_tuning_cancelling_and_downloading(cluster):
    client = cluster.start_server()
    spec = tiny(
        steps=ENDLESS,
        batch_size=512,
        drill={"nan_steps": [30]},
        clipping={"method": "global_norm", "threshold": 100},
        checkpoints={"keep": 1000},
    )
    with open_page(cluster.url) as page:
        cluster.start_worker()
        page.get_by_role("link", name="Submit one.").click()
        eventually(client.workers)
        press(page, "YAML")
        page.get_by_label("Spec").fill("task: wgan\ndata: {builtin: digits}\nstepz: 5")
        expect(page.get_by_text("Did you mean steps?")).to_be_visible()
        expect(page.get_by_role("button", name="Submit")).to_be_disabled()
        page.get_by_label("Spec").fill(json.dumps(spec))
        press(page, "Submit")

        first = eventually(lambda: curve(page, "Loss", "critic/loss")["x"])[-1]
        eventually(lambda: curve(page, "Loss", "critic/loss")["x"][-1] > first)
        expect(page.get_by_text("At step 30 the critic's loss was not finite")).to_be_visible()
        eventually(lambda: "critic/loss: NaN" in str(traces(page, "Loss")))
        expect(page.get_by_alt_text("Samples at step")).to_have_js_property("complete", True)

        press(page, "Tune")
        page.get_by_label("clipping.threshold").fill("0.5")
        press(page, "Apply")
        eventually(lambda: curve(page, NORMS, "critic/clip_threshold")["y"][-1] == 0.5)
        eventually(lambda: "clipping.threshold=0.5" in str(traces(page, NORMS)))

        press(page, "Cancel")
        press(page, "Cancel the job")
        expect(page.get_by_text("cancelled", exact=True)).to_be_visible()
        [job] = client.list()
        press(page, "Download")
        with page.expect_download() as download:
            press(page, "Download")
        content = Path(download.value.path()).read_bytes()
        with page.expect_download() as drawn:
            press(page, "Get 100 images")
        assert Path(drawn.value.path()).read_bytes().startswith(b"\x89PNG")
        assert (page.errors, page.strays) == ([], [])
    [result] = [saved for saved in client.checkpoints(job) if saved.step == job.result.step]
    assert hashlib.sha256(content).hexdigest() == result.files["model.keras"].sha256
