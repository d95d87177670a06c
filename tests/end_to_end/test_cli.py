import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.cluster import GRADRAIL, environment, is_gone, trainers
from tests.support.specs import ENDLESS, tiny


@pytest.fixture(autouse=True)
def _spec_file(tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(tiny()))


def test_run_prints_plain_lines_without_tensorflows_noise_and_saves_the_result(cluster, tmp_path):
    done = cluster.command("run", "job.json", "--out", "out", "--set", "drill.nan_steps=[7]")
    assert (done.returncode, done.stderr) == (0, "")
    for words in (
        "step 100/100  critic/loss",
        "clip rate",
        "ALERT nan (critical), step 7",
        "succeeded",
    ):
        assert words in done.stdout
    assert "\x1b" not in done.stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "data.json",
        "model.keras",
        "nearest.png",
        "progress.png",
        "samples.npy",
        "samples.png",
    }


@pytest.mark.long
def test_on_a_terminal_run_draws_a_bar_and_ctrl_c_keeps_a_checkpoint(tmp_path):
    screen, terminal = pty.openpty()
    command = [*GRADRAIL, "run", "job.json", "--out", "out", "--set", f"steps={ENDLESS}"]
    variables = environment(TERM="xterm", COLUMNS="80")
    with subprocess.Popen(
        command, stdout=terminal, stderr=terminal, cwd=tmp_path, env=variables
    ) as run:
        os.close(terminal)
        shown = b""
        try:
            while b"step 1000/" not in shown:
                shown += os.read(screen, 65536)
            children = trainers(run)
        finally:
            run.send_signal(signal.SIGINT)
            with suppress(OSError):  # how a terminal says that its program has gone
                while chunk := os.read(screen, 65536):
                    shown += chunk
    assert run.returncode == 1
    assert all(
        words in shown.decode()
        for words in ("━", "critic/loss", "clip rate", "ms/step", "cancelled")
    )
    assert (tmp_path / "out/model.keras").exists()
    assert all(map(is_gone, children))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            ["run", "job.json", "--set", "stepz=1"],
            2,
            "stepz: is not a field here. Did you mean `steps`?",
        ),
        (["run", "missing.yaml"], 2, "Cannot read missing.yaml"),
        (["preview", "sales.CSV"], 2, "`gradrail init sales.CSV` writes one"),
        (["run", "job.json", "--out", "job.json"], 1, "job.json"),
        (["run", "job.json", "--set", "resources.accelerator=tpu"], 1, "has no TPU"),
        (["list", "--url", "localhost:8470"], 1, "http://127.0.0.1:8470"),
        (["serve", "--home", "job.json/home"], 1, "job.json"),
    ],
)
def test_a_mistake_is_one_clear_line_and_leaves_nothing_behind(
    cluster, tmp_path, arguments, status, message
):
    done = cluster.command(*arguments)
    assert done.returncode == status
    [line] = done.stderr.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["job.json"]
