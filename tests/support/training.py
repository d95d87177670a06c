"""Drives the trainer as a library."""

import shutil

import numpy as np

from gradrail._protocol import STATE_FILE, Assignment, Commands, Start
from gradrail.service.storage import blocks
from gradrail.trainer.devices import split_cpu
from gradrail.trainer.loop import BLOCK_SECONDS, train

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
        **assignment,
    ):
        """`after` is a run and a step of it to start from, and `inherited` makes that a fork."""
        self.folder, start = folder, None
        folder.mkdir(parents=True, exist_ok=True)
        if after:
            (run, step), inherited = after, assignment.pop("inherited", False)
            shutil.copy(run.folder / str(step) / STATE_FILE, folder)
            state = run.saved[step].files[STATE_FILE]
            start = Start(step=0 if inherited else step, state=state, inherited=inherited)
        job = Assignment(spec=spec, start=start, **assignment)
        self.messages = list(train(job, folder, commands, block_seconds))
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


def read_arrays(file):
    with np.load(file) as arrays:
        return {name: arrays[name] for name in arrays if name != "record"}
