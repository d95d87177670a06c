import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.support.cluster import environment
from tests.support.specs import tiny

ROOT = Path(__file__).parents[2]
FOLDERS = ["gradrail", "service", "worker", "trainer", "migrations"]


def test_the_wheel_holds_every_module_under_gradrail_and_trains_away_from_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "-wn", "-o", tmp_path, source], check=True, cwd=tmp_path
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modules = {name for name in wheel.namelist() if name.endswith((".py", ".js", ".j2"))}
        wheel.extractall(tmp_path / "installed")
    written = (
        path.relative_to(source).as_posix()
        for f in FOLDERS
        for path in (source / f).rglob("*.[pj][ys2]")
    )
    assert modules == {f"gradrail/{name.removeprefix('gradrail/')}" for name in written}

    # A bare environment that borrows the dependencies, but not the hook to the checkout.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    path = f"{tmp_path / 'installed'}:{sysconfig.get_path('purelib')}"
    (tmp_path / "job.json").write_text(json.dumps(tiny(steps=3)))
    command = [tmp_path / "bare/bin/python", "-m", "gradrail", "run", "job.json", "--out", "out"]
    subprocess.run(command, check=True, cwd=tmp_path, env=environment(PYTHONPATH=path))
    assert (tmp_path / "out/model.keras").exists()
