"""Tries what a worker does besides training steps: evaluating, saving, restoring and sampling."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from gradrail._checks import CheckOrder, Rehearsal
from gradrail._files import describe_file
from gradrail._orders import ModelOrder, SampleOrder
from gradrail._protocol import (
    STATE_FILE,
    Assignment,
    Block,
    Commands,
    Ended,
    Message,
    Start,
)
from gradrail._requests import model_uploads
from gradrail._spec.documents import merge
from gradrail.resources import Dataset

from ..checkpoints import format2
from ..data.tables.table import TableEncoding
from ..errors import InputError
from ..failures import summary
from ..loop.train import train
from ..results.loaded import LoadedModel
from ..results.orders import run_order
from ..results.predictions import write_predictions
from ..user_code import mistakes
from .job import JobUnderCheck

_STEPS, _SAMPLES = 2, 8


class _Failure(Exception):
    pass


def rehearse(order: CheckOrder, job: JobUnderCheck) -> Rehearsal:
    """Runs the real loop for two steps, and again from the first step's checkpoint."""
    found, stages = Rehearsal(), "train, evaluate, export and save"
    try:
        assignment = _assignment(order, job)
        whole = _attempt(order, assignment)
        found.stages += ["evaluated"] * any(name.startswith("eval/") for name in whole)
        found.stages += ["exported", "saved"]

        stages, last = "restore its checkpoint", order.folder / str(_STEPS)
        expected = _state(last)
        shutil.copy(order.folder / "1" / STATE_FILE, order.folder)
        assignment.start = Start(
            step=1, state=describe_file(order.folder / STATE_FILE), filename=STATE_FILE
        )
        resumed = _attempt(order, assignment)
        if not assignment.ledger:  # a private job's batches and noise never repeat
            for name in (name for name in whole if name.endswith("/grad_norm")):
                if not math.isclose(resumed[name], whole[name], rel_tol=order.tolerance):
                    raise _Failure(f"`{name}` was {whole[name]:.6g}, and is {resumed[name]:.6g}")
            found.resumes_exactly = _state(last) == expected
        found.stages.append("restored")

        stages = "run its exported model"
        found.stages += _run_model(order, job, last)
    except _Failure as error:
        found.problem = f"The job could not {stages}: {str(error).rstrip('.')}."
    except Exception as error:
        mistakes.print_traceback(error)
        cause = str(error) if isinstance(error, InputError) else mistakes.explain(error)
        found.problem = f"The job could not {stages}: {cause or f'{summary(error)}.'}"
    return found


def _assignment(order: CheckOrder, job: JobUnderCheck) -> Assignment:
    every_step = {"checkpoints": {"every": 1}, "eval": {"every": 1}}
    no_restart = {"guard": {"on_bad_example": "cap"}}
    return Assignment(
        spec=merge(order.spec, {**every_step, **no_restart, "steps": max(job.spec.steps, _STEPS)}),
        accelerator=order.accelerator,
        replicas=order.replicas or 1,
        datasets={
            file: Dataset(id="", filename=name, size=0, kind="", created_at=datetime.now(UTC))
            for file, name in order.filenames.items()
        },
        # Nothing that is trained here is kept, so the privacy budget does not apply.
        ledger=job.ledger
        and job.ledger.model_copy(update={"budget": math.inf, "allowed_steps": _STEPS}),
        drill=False,
    )


def _attempt(order: CheckOrder, assignment: Assignment) -> dict[str, float]:
    """Runs the training loop up to step `_STEPS`, and returns the last step's metrics.

    The loop asks for commands before each step, which is how it is stopped at the right one.
    """
    steps = _STEPS - (assignment.start.step if assignment.start else 0)
    commands = chain(repeat(Commands(), steps), repeat(Commands(stop="save")))
    messages: Iterator[Message] = train(
        assignment, order.folder, commands.__next__, 0, order.worker_config
    )
    metrics: dict[str, float] = {}
    for message in messages:
        if isinstance(message, Block):
            metrics = {name: column[-1] for name, column in message.columns.items()}
        elif isinstance(message, Ended) and not message.checkpoint:
            raise _Failure(message.message)
    return metrics


def _state(folder: Path) -> dict[str, bytes]:
    stored = format2.read(folder / STATE_FILE)
    arrays = {name: np.asarray(array).tobytes() for name, array in stored.arrays.items()}
    return arrays | {f"frame {step}": frame for step, frame in stored.frames.items()}


def _run_model(order: CheckOrder, job: JobUnderCheck, folder: Path) -> list[str]:
    data, task = job.task.data, job.spec.task
    for file in model_uploads(order.spec):
        (folder / file).symlink_to((order.folder / file).resolve())
    wanted = ModelOrder(
        folder=folder,
        out=folder / "predictions.csv",
        spec=order.spec,
        filenames=order.filenames,
        worker_config=order.worker_config,
    )
    if task in ("classifier", "regression"):
        few = replace(data, examples=data.examples[np.arange(_SAMPLES)], names=())
        write_predictions(wanted.out, LoadedModel(wanted).predict, few, task)
        return ["predicted"]
    if not any(folder.glob("samples.[nct]*")):  # it has no `sample`, or no characters to write
        return []
    ending = "csv" if isinstance(data.encoding, TableEncoding) else "npy"
    ending, prompt = (
        ("txt", "a" * bool(data.formatter)) if task == "language_model" else (ending, None)
    )
    wanted.out = folder / f"drawn.{'npy' if task == 'custom' else ending}"
    run_order(SampleOrder(**dict(wanted), count=_SAMPLES, seed=0, prompt=prompt))
    return ["sampled"]
