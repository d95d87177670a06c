"""A GAN of images, from the terminal and from its page."""

import json
import subprocess
import sys
from pathlib import Path

import httpx2
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gradrail import ApiError, GradrailError, SpecError
from tests.support import dinov2
from tests.support.browser import open_page, press
from tests.support.cluster import environment
from tests.support.specs import tiny, tiny_classifier


def test_it_is_scored_in_features_sampled_as_files_and_shown_beside_its_data(cluster, tmp_path):
    def gradrail(*arguments):
        command = [sys.executable, "-Pm", "gradrail", *arguments, "--url", cluster.url]
        return subprocess.check_output(command, env=environment(), cwd=tmp_path, text=True)

    client, folder = cluster.start_server(), dinov2.write_model(tmp_path / "dino")
    cluster.start_worker()
    features = {"features": {"path": str(folder)}, "feature_size": 28}
    spec = tiny(task="GAN", steps=20, eval=features, data={"conditional": True}, publish_as="mine")
    job = client.wait(client.submit(spec))
    assert (job.state, job.spec["task"], job.scores[0].name) == (
        "succeeded",
        "wgan",
        "eval/fd_dinov2",
    )

    final = json.loads(gradrail("evaluate", job.id, "-n", "70", "--json"))
    assert (final["samples"], final["real_images"], final["extractor"]) == (70, 70, "dino")
    assert final["resizing"].endswith("224 x 224")
    scoring = client.list()[0]
    assert scoring.latest["eval/kd_dinov2"] == final["kd_dinov2"]
    assert client.model("mine").id == job.id
    with pytest.raises(GradrailError, match="has the architecture 'vit'"):
        client.evaluate(job, 10, features=dinov2.write_model(tmp_path / "vit", model_type="vit"))
    long = httpx2.post(
        f"{cluster.url}/jobs/{job.id}/evaluations", json={"n": 10**6}, trust_env=False
    )
    cluster.settle(endless := long.json()["id"], "running")
    client.pause(endless)
    cluster.settle(endless, "paused")
    with pytest.raises(ApiError, match="is no GAN of images"):
        client.evaluate(client.cancel(client.submit(tiny_classifier())))

    gradrail("sample", job.id, "-n", "12", "--seed", "1", "--out", "a.b/", "--on", "worker")
    files, array = sorted((tmp_path / "a.b").iterdir()), client.sample(job, 12, seed=1)
    pictures = np.stack([np.asarray(Image.open(file)) for file in files])
    np.testing.assert_allclose(pictures, array[..., 0] * 255 / 16, atol=0.51)
    with pytest.raises(GradrailError, match="holds other files"):
        client.sample(job, 2, tmp_path / "a.b")
    with pytest.raises(SpecError, match="at least 2"):
        client.sample(job, 1, interpolate=True)

    walk = client.sample(job, 40, seed=1, interpolate=True)
    steps, apart = (np.abs(np.diff(it, axis=0)).mean(axis=(1, 2, 3)) for it in (walk, array))
    assert 0 < steps.min() <= steps.max() < apart.mean() / 2
    spreads = [
        client.sample(job, 50, label=3, truncation=it).std(axis=0).mean() for it in (0, 0.5, 1)
    ]
    assert spreads[0] < 1e-4 < spreads[1] < 0.7 * spreads[2]
    strip = client.sample(job, 8, tmp_path / "strip.png", interpolate=True, on="worker")
    assert Image.open(strip).width == 8 * Image.open(strip).height

    with open_page(cluster.url) as page:
        page.goto(f"{cluster.url}/#/jobs/{job.id}")
        expect(page.locator("#method")).to_contain_text("50 samples were scored against 50 images")
        expect(page.get_by_alt_text("three nearest training images")).to_be_visible()
        page.get_by_label("Walk between latents").check()
        page.get_by_label("Format").select_option("gif")
        page.get_by_label("How many").fill("5")
        with page.expect_download() as download:
            press(page, "Get 5 images")
        assert Image.open(Path(download.value.path())).n_frames == 8
        press(page, "Evaluate")
        page.get_by_role("dialog").get_by_label("Samples").fill("20")
        press(page, "Evaluate")
        expect(page.locator("#method")).to_contain_text("20 samples were scored", timeout=60_000)
        assert (page.errors, page.strays) == ([], [])
