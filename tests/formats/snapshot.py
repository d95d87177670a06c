"""Stores what this checkout writes, for later releases to open: `python -m tests.formats.snapshot`.

Run it whenever a stored format or the API changes, and keep the earlier snapshots. It uses only the
public API, so it also runs on an older checkout.
"""

import json
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import numpy as np

from gradrail import Client
from tests.support.pretrained import some_chats, write_lines, write_model

URL = "http://127.0.0.1:8479"
SMALL = {
    "steps": 6,
    "batch_size": 8,
    "checkpoints": {"every": 3, "keep": 1},
    "eval": {"samples": 20},
}
NETWORKS = {"width": 4, "latent": 2}
TEXT = {"task": "language_model", "data": {"path": "text.txt"}}
PICTURES = {"path": "pictures.npz", "label": "y"}
SPECS = {
    "table": {
        "task": "wgan",
        "data": {"path": "table.csv"},
        "model": NETWORKS,
        "drill": {"nan_steps": [4, 5]},
        "guard": {"patience": 2},
        "publish_as": "table",
    },
    "tabular": {"task": "tabular", "data": {"path": "table.csv"}, "model": {"width": 4}},
    "dcgan": {"task": "wgan", "data": {**PICTURES, "conditional": True}, "model": NETWORKS},
    "resnet": {
        "task": "wgan",
        "data": {"path": "pictures.npz"},
        "model": {**NETWORKS, "architecture": "resnet"},
    },
    "cnn": {"task": "classifier", "data": PICTURES, "model": {"width": 2}},
    "private": {
        "task": "classifier",
        "data": {"builtin": "eight_gaussians"},
        "model": {"width": 4},
        "privacy": {"epsilon": 3, "noise_multiplier": 2},
    },
    "lora": {
        "task": "language_model",
        "data": {"path": "chats.jsonl"},
        "model": {"pretrained": {"path": "base"}, "lora": {"rank": 1}, "sequence_length": 48},
    },
    "lstm": {**TEXT, "model": {"width": 4, "embedding": 2, "sequence_length": 4}},
    "transformer": {
        **TEXT,
        "model": {"architecture": "transformer", "width": 4, "sequence_length": 4},
    },
}


def write_data(folder):
    chance = np.random.default_rng(0)
    rows = [f"{chance.integers(9)},{chance.choice(['a', 'b'])}" for _ in range(60)]
    (folder / "table.csv").write_text("\n".join(["n,kind", *rows]))
    (folder / "text.txt").write_text("to and fro, " * 50)
    write_lines(folder / "chats.jsonl", some_chats(20))
    write_model(folder / "base")
    np.savez(
        folder / "pictures.npz",
        x=chance.integers(256, size=(60, 4, 4), dtype=np.uint8),
        y=np.arange(60) % 2,
    )


def answers(folder):
    """Trains the jobs, and returns what the API then says, by path."""
    client = Client(URL)
    for name, spec in SPECS.items():
        (folder / "job.json").write_text(json.dumps({**SMALL, **spec, "name": name}))
        job = client.wait(client.submit(folder / "job.json"))
        assert job.state == "succeeded", job.reason
    points = {"task": "classifier", "data": {"builtin": "eight_gaussians"}, "model": {"width": 4}}
    search = client.wait_group(client.search({**SMALL, **points, "name": "search"}, trials=2))
    half = client.wait(client.submit({**SMALL, **points, "name": "extended", "steps": 3}))
    client.wait(client.extend(half, 3))
    client.delete(half)
    client.tune(
        client.pause(client.fork(job, {"name": "paused", "resources": {"accelerator": "gpu"}})),
        {"steps": 9},
    )
    paths = ["/datasets", "/models/table", "/openapi.json", f"/groups/{search.id}"]
    for job in client.list():
        parts = ("", "/metrics", "/metrics?superseded=true", "/alerts", "/checkpoints")
        paths += [f"/jobs/{job.id}{part}" for part in parts]
    return {path: httpx2.get(URL + path, trust_env=False).json() for path in paths}


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        write_data(folder := Path(name))
        home = folder / "home"
        command = [sys.executable, "-Pm", "gradrail", "up", "--port", "8479", "--home", home]
        with subprocess.Popen([*command, "--cache", folder / "cache"]) as up:
            try:
                time.sleep(10)
                found = answers(folder)
            finally:
                up.terminate()
        with closing(sqlite3.connect(home / "gradrail.db", isolation_level=None)) as database:
            [revision] = database.execute("SELECT version_num FROM alembic_version").fetchone()
            # TensorFlow's start-up messages, and the workers, tell of the machine.
            database.executescript(
                "DELETE FROM log_lines WHERE text NOT LIKE 'Attempt %'; DELETE FROM workers; VACUUM"
            )
        (home / "answers.json").write_text(json.dumps(found))
        with tarfile.open(Path(__file__).with_name(f"{revision}.tar.xz"), "w:xz") as archive:
            archive.add(home, ".")
