"""Drives the trainer as a library."""

import shutil

import numpy as np

from gradrail._protocol import DATASET_FILE, STATE_FILE, Assignment, Commands, Start
from gradrail.resources import Dataset
from gradrail.service.storage import blocks
from gradrail.trainer.devices import split_cpu
from gradrail.trainer.loop import BLOCK_SECONDS, train

from .specs import tiny

split_cpu(8)  # before any test's first TensorFlow operation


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
        site=None,
        **assignment,
    ):
        """`after` is a run and a step of it to start from, and `inherited` makes that a fork."""
        self.spec, self.folder, start = spec, folder, None
        folder.mkdir(parents=True, exist_ok=True)
        if after:
            (run, step), inherited = after, assignment.pop("inherited", False)
            shutil.copy(run.folder / str(step) / STATE_FILE, folder)
            state = run.saved[step].files[STATE_FILE]
            start = Start(step=0 if inherited else step, state=state, inherited=inherited)
        if upload:
            (folder / DATASET_FILE).symlink_to(upload)
            known = {"id": "0", "size": 0, "kind": spec["data"]["kind"], "created_at": 0}
            assignment["dataset"] = Dataset(filename=upload.name, **known)
        job = Assignment(spec=spec, start=start, **assignment)
        self.messages = list(train(job, folder, commands, block_seconds, site))
        self.ending = self.messages[-1]
        self.steps = [step for block in self.of("block") for step in blocks.steps(block)]
        self.alerts = [raised.alert for raised in self.of("raised")]
        self.saved = {s.step: s for s in [*self.of("saved"), self.ending.checkpoint] if s}

    def of(self, kind):
        return [message for message in self.messages if message.type == kind]

    def column(self, name):
        return [step[name] for step in self.steps]

    def state(self, step):
        return read_arrays(self.folder / str(step) / STATE_FILE)


def assert_replicas_agree(folder, counts, given=None, **changes):
    """`given` is for `Run`, and `changes` are to the spec."""
    # 50 examples: 2 replicas divide them, and 3 and 8 do not. The eighth has one and six paddings.
    spec = tiny(
        batch_size=50,
        steps=10,
        optimizer={"name": "sgd", "learning_rate": 0.1, "momentum": 0.5},
        clipping={"method": "global_norm", "threshold": 0.05},
        **changes,
    )
    alone = Run(spec, folder / "1", **given or {})
    assert alone.column("critic/clipped") == alone.column("generator/clipped") == [1.0] * 10
    assert not np.allclose(
        alone.state(0)["critic/weights"], alone.state(10)["critic/weights"], atol=1e-3
    )
    for replicas in counts:
        shared = Run(spec, folder / str(replicas), replicas=replicas, **given or {})
        for name in alone.steps[0].keys() - {"step_ms"}:
            np.testing.assert_allclose(
                shared.column(name), alone.column(name), rtol=1e-4, atol=1e-6, err_msg=name
            )
        for name, values in alone.state(10).items():
            if not name.startswith("frames/"):  # PNG files, which one rounded pixel changes
                np.testing.assert_allclose(shared.state(10)[name], values, atol=1e-5, err_msg=name)
    return alone


def read_arrays(file):
    with np.load(file) as arrays:
        return {name: arrays[name] for name in arrays if name != "record"}
