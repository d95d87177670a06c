"""Drives the trainer as a library."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from gradrail._accounting import open_ledger
from gradrail._protocol import STATE_FILE, Assignment, Commands, Start, WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.uploads import CODE_FILE, DATASET_FILE, EVAL_DATASET_FILE, START_WEIGHTS_FILE
from gradrail.resources import Dataset
from gradrail.service.storage import blocks
from gradrail.trainer.checkpoints import format2
from gradrail.trainer.engines import load_backend
from gradrail.trainer.loop.train import BLOCK_SECONDS, train

from .cluster import ENGINE

# `benchmarks.device` sets this, to run the conformance suite on a GPU or TPU.
ACCELERATOR = os.environ.get("ACCELERATOR", "cpu")
load_backend().split_cpu(8)  # before any test's first operation
tensorflow_only = pytest.mark.skipif(ENGINE != "tensorflow", reason="it is about TensorFlow")


def zipped(folder):
    return Path(shutil.make_archive(folder, "zip", folder))


def require_replicas(count):
    if ACCELERATOR != "cpu" and load_backend().probe(ACCELERATOR, None).count < count:
        pytest.skip(f"it needs {count} devices")


class Run:
    def __init__(
        self,
        spec,
        folder,
        *,
        after=None,
        commands=Commands,
        block_seconds=BLOCK_SECONDS,
        upload=None,
        public=None,
        worker_config=None,
        code=None,
        weights=None,
        base=None,
        **assignment,
    ):
        """`after` is a run and a step of it to start from, and `inherited` makes that a fork."""
        self.spec, self.folder, start = spec, folder, None
        folder.mkdir(parents=True, exist_ok=True)
        if after:
            (run, step), inherited = after, assignment.pop("inherited", False)
            shutil.copy(run.folder / str(step) / STATE_FILE, folder)
            state = run.saved[step].files[STATE_FILE]
            start = Start(
                step=0 if inherited else step, state=state, filename=STATE_FILE, inherited=inherited
            )
        uploads = {DATASET_FILE: upload, EVAL_DATASET_FILE: public}
        uploads |= {CODE_FILE: code, START_WEIGHTS_FILE: weights}
        if base:  # a pretrained model's folder
            uploads[parse_spec(spec).pretrained.file] = zipped(base)
        worker_config = WorkerConfig(allow_code=True) if code else worker_config
        for file, path in uploads.items():
            if path:
                (folder / file).symlink_to(path)
                dataset = Dataset(id="0", filename=path.name, size=0, kind="", created_at=0)
                assignment.setdefault("datasets", {})[file] = dataset
        if spec.get("privacy") and "ledger" not in assignment:
            settled, assignment["ledger"] = open_ledger(parse_spec(spec))
            self.spec = spec = settled.model_dump(mode="json")
        self.ledger = assignment.get("ledger")
        job = Assignment(spec=spec, start=start, **{"accelerator": ACCELERATOR} | assignment)
        require_replicas(job.replicas)
        self.messages = list(train(job, folder, commands, block_seconds, worker_config))
        self.ending = self.messages[-1]
        self.steps = [step for block in self.of("block") for step in blocks.steps(block)]
        self.alerts = [raised.alert for raised in self.of("raised")]
        self.saved = {s.step: s for s in [*self.of("saved"), self.ending.checkpoint] if s}

    def of(self, kind):
        return [message for message in self.messages if message.type == kind]

    def column(self, name):
        return [step[name] for step in self.steps]

    def state(self, step):
        return read_arrays((self.folder / str(step) / STATE_FILE).read_bytes())

    def flat(self, step, group):
        """A group of arrays such as `critic/params`, as one vector in the order of the layers."""
        stored = format2.read(self.folder / str(step) / STATE_FILE)
        weights = stored.metadata.networks[group.partition("/")[0]].weights
        names = [f"{group}/{name}" for name, info in weights.items() if info.kind == "trainable"]
        return np.concatenate([np.ravel(stored.arrays[name]) for name in names])


def assert_runs_agree(run, expected, step=10):
    """In every metric, and in the state at that step, up to rounding."""
    for name in expected.steps[0].keys() - {"step_ms"}:
        np.testing.assert_allclose(
            run.column(name), expected.column(name), rtol=1e-4, atol=1e-6, err_msg=name
        )
    state = run.state(step)
    for name, values in expected.state(step).items():
        if not name.startswith("frames/"):  # PNG files, which one rounded pixel changes
            np.testing.assert_allclose(state[name], values, atol=1e-5, err_msg=name)


def read_arrays(content):
    """Of a state file's bytes, by safetensors' own reader."""
    return safetensors.numpy.load(content)
