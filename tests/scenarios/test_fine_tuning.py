"""From a file of chats to answers, with a real server, worker and browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from gradrail.errors import ApiError
from tests.support import pretrained as tiny
from tests.support.browser import MARKUP, open_page, press
from tests.support.cluster import trainers
from tests.support.specs import tiny_fine_tuning


def test_a_folder_s_model_survives_a_kill_and_answers_everywhere(cluster, tmp_path):
    base = tiny.write_model(tmp_path / "tiny", shards=2)
    (base / "pytorch_model.bin").write_bytes(b"\0" * 2**20)
    spec = tiny_fine_tuning(steps=400, checkpoints={"every": 20}, eval={"prompts": [MARKUP]})
    spec["data"] = {"path": str(tiny.write_lines(tmp_path / "a.jsonl", tiny.some_chats()))}
    spec["model"]["pretrained"] = {"path": str(base)}
    client, worker = cluster.start_server(), cluster.start_worker("--allow-model", "uploads")
    cluster.reach(job := client.submit(spec), 30)
    trainers(worker)[0].kill()
    job = client.wait(job)
    assert (job.state, job.attempt, job.verdict.status) == ("succeeded", 2, "good")
    assert client.dataset(job.spec["model"]["pretrained"]["dataset"]).size < 2**20

    said = cluster.command("sample", job.id, "--prompt", "Say oak", "--temperature", 0, "-n", 9)
    assert said.stdout.startswith("Aye"), said.stderr
    assert client.sample(job, 9, prompt="Say oak", temperature=0) == said.stdout.strip()
    assert cluster.command("download", job.id, "--merged", "--out", "whole").returncode == 0
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= {
        it.name for it in (tmp_path / "whole").iterdir()
    }
    assert "is left alone" in cluster.command("download", job.id, "--merged", "--out", base).stderr
    assert "Use `--merged`" in cluster.command("download", job.id, "--format", "onnx").stderr
    with pytest.raises(ApiError, match="no worker may load"):
        client.submit(spec | {"model": {"pretrained": tiny.GPT2}})

    with open_page(cluster.url) as page:
        page.goto(f"{cluster.url}/#/jobs/{job.id}")
        expect(page.locator("#answers h3")).to_have_text(MARKUP)
        expect(page.locator("#scores")).to_contain_text("Base model")
        page.get_by_label("Prompt").fill("Say oak")
        page.get_by_label("Temperature").fill("0")
        press(page, "Ask")
        expect(page.locator("#get-samples pre")).to_contain_text("Aye", timeout=60_000)
        assert page.errors == []


def test_a_model_from_the_hub_is_pinned_and_learns(cluster, tmp_path):
    tiny.write_lines(tmp_path / "chats.jsonl", tiny.some_chats(40))
    assert cluster.command("init", "chats.jsonl", "--pretrained", tiny.GPT2).returncode == 0
    client = cluster.start_server("up")
    short = ["steps=8", "batch_size=2", "model.sequence_length=32", "optimizer.learning_rate=0.002"]
    done = cluster.command("submit", "job.yaml", *(f"--set={it}" for it in short))
    job = client.wait(done.stdout.strip())
    assert (job.state, job.verdict.status) == ("succeeded", "good"), job.reason
    assert re.fullmatch("[0-9a-f]{40}", commit := job.spec["model"]["revision"])
    names = {it.name for it in client.download(job, tmp_path / "out")}
    assert {"adapter_model.safetensors", "chat_template.jinja", "samples.txt"} <= names
    config = json.loads((tmp_path / "out/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (tiny.GPT2, commit)
