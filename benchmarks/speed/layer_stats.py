"""What the layers' statistics cost a step: `python -m benchmarks.speed.layer_stats [PART]`.

Two engines in one process take turns of 50 steps, which resolves a percent where two processes do
not. Each part needs a process of its own, because a process's thread count is set once.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from gradrail._protocol import Assignment, WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.uploads import DATASET_FILE
from gradrail.resources import Dataset

from . import ratios
from .bare import spec_of

ROUNDS = {"mlp": 9, "dcgan": 5, "digits": 61, "classifier": 201}
STEPS = 50


def runner(name, every, folder):
    from gradrail.trainer.loop.runner import StepRunner
    from gradrail.trainer.loop.schedule import HyperparameterSchedule

    folder.mkdir()
    spec, uploads = {"task": "classifier", "data": {"builtin": "digits"}, "steps": 10**9}, {}
    spec = spec if name == "classifier" else spec_of(name, "float32", folder)
    if path := spec["data"].pop("path", None):
        (folder / DATASET_FILE).symlink_to(path)
        uploads[DATASET_FILE] = Dataset(id="0", filename="data.npy", size=0, kind="", created_at=0)
        spec["data"]["dataset"] = "0"
    spec = parse_spec(spec | {"guard": {"layer_stats_every": every}}).model_dump(mode="json")
    job = Assignment(spec=spec, datasets=uploads)
    return StepRunner(job, HyperparameterSchedule(job), folder, WorkerConfig())


def train(runner):
    last = runner.step + STEPS
    while runner.step < last:
        runner.train_block(last - runner.step)


def measure(name):
    with tempfile.TemporaryDirectory() as folder:
        turns = {n: partial(train, runner(name, n, Path(folder, str(n)))) for n in (STEPS, 0)}
        timed = {every: partial(ratios.seconds, turn) for every, turn in turns.items()}
        ratios.take_turns(timed, 1)  # compiles
        found = ratios.take_turns(timed, ROUNDS[name])
    ratios.ratio(f"{name}, a step's time with / without", found[STEPS], found[0], most=1.03)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
        sys.exit(bool(ratios.missed))
    command = [sys.executable, "-m", __spec__.name]
    sys.exit(max([subprocess.run([*command, name]).returncode for name in ROUNDS]))
