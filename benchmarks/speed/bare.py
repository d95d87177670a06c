"""Gradrail's trainer with no worker or server.

Its arguments are a workload, a precision and any hand tunings to switch off. After each block it
prints the step reached and the time.
"""

import os
import shutil
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from gradrail._protocol import Assignment
from gradrail._spec import parse_spec
from gradrail._spec.uploads import DATASET_FILE
from gradrail.resources import Dataset
from tests.support.cluster import ENGINE

from .works import BETAS, CRITIC_STEPS, LEARNING_RATE, PENALTY_WEIGHT, WORKS


def spec_of(name, precision, folder):
    """The demo is itself. Clipping, the guard, evaluation and checkpoints are the defaults."""
    work, spec = WORKS[name], {"task": "wgan", "steps": 10**9, "precision": precision}
    if name == "digits":
        return {**spec, "data": {"builtin": "digits"}}
    np.save(path := Path(folder, f"{name}.npy"), work.data())
    is_mlp = work.architecture == "mlp"
    return spec | {
        "data": {"path": str(path), "kind": "points" if is_mlp else "images"},
        "model": {
            "architecture": work.architecture,
            "width": work.width,
            "latent": work.latent,
            "depth": 3 if is_mlp else 2,
        },
        "batch_size": work.batch,
        "critic_steps": CRITIC_STEPS,
        "lipschitz": {"weight": PENALTY_WEIGHT},
        "optimizer": {"learning_rate": LEARNING_RATE, "beta1": BETAS[0], "beta2": BETAS[1]},
    }


def switch_off(name):
    from gradrail.trainer.core import packing

    tuning = import_module(f"gradrail.trainer.engines.{ENGINE}.tuning")
    match name:
        case "patches":
            tuning.convolutions._MAX_VALUES = 0
        case "barriers":
            del tuning._ON_CPU["xla_disable_hlo_passes"]
        case "small":
            tuning._SMALL_PASS = 0
        case "huge_pages":
            pass  # `without_the_service` leaves them out
        case "convolutions":
            tuning._CALLS["onednn"].clear()
        case "leaky_relu":
            tuning._leaky_relu = tuning.LeakyReLU.call
        case "packing":
            packing.MAX_PACKED_WEIGHTS = 0
        case _:
            sys.exit(f"There is no tuning `{name}`.")


def steps_trained(spec, folder):
    """Yields the step reached after each block."""
    from gradrail.trainer.loop.train import train

    uploads = {}
    if path := spec["data"].get("path"):
        Path(folder, DATASET_FILE).symlink_to(path)
        uploads[DATASET_FILE] = Dataset(id="0", filename="data.npy", size=0, kind="", created_at=0)
        spec = {**spec, "data": {"dataset": "0", "kind": spec["data"]["kind"]}}
    job = Assignment(spec=parse_spec(spec).model_dump(mode="json"), datasets=uploads)
    job.accelerator = os.environ.get("ACCELERATOR", "cpu")
    for message in train(job, Path(folder)):
        if message.type == "block":
            yield message.last_step
        elif message.type == "saved":
            shutil.rmtree(Path(folder, str(message.step)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        answers, sys.stdout = sys.stdout, sys.stderr
        for tuning in sys.argv[3:]:
            switch_off(tuning)
        for step in steps_trained(spec_of(*sys.argv[1:3], scratch), scratch):
            print(step, time.perf_counter(), file=answers, flush=True)
