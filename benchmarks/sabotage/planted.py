"""Faults planted in a known example or layer, and whether the first diagnosis names them."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gradrail import ApiError, Client, Diagnosis, Job

from .faulty import FAULTS
from .jobs import Array, Jobs, Spec


class Plant(NamedTuple):
    name: str
    spec: Spec
    cause: str | None
    example: int | None = None
    layer: str | None = None


def plants(jobs: Jobs) -> Iterator[Plant]:
    keep = {"guard": {"on_bad_example": "keep"}, "data": {"holdout": 0}}
    for name, make, value in (
        ("a pixel of 1e9", jobs.digits, 1e9),
        ("a cell of 1e30", jobs.points, 1e30),
        ("a cell of -1e6", jobs.points, -1e6),
        ("GAN, a cell of 1e12", jobs.gan_points, 1e12),
    ):
        index = int(jobs.random.integers(1500))
        trial = make(
            lambda x, *_, at=index, to=value: x.reshape(len(x), -1).__setitem__((at, 1), to)
        )
        yield Plant(name, trial.but(**keep).spec, "data", example=index)
    for fault in FAULTS[1:]:
        yield _in_the_critic(jobs, fault)
    stage = int(jobs.random.integers(1, 4))
    spec = _custom(jobs.gan_points(), generator_stage=stage, fault=FAULTS.index("nan"))
    yield Plant("nan in the generator", spec, None, layer=f"generator/stage_{stage}")


def _in_the_critic(jobs: Jobs, fault: str) -> Plant:
    index, stage, seen = int(jobs.random.integers(4000)), int(jobs.random.integers(1, 4)), {}

    def note(x: Array) -> None:
        scaled = (x[index] - x.mean(axis=0, dtype=np.float64)) / x.std(axis=0, dtype=np.float64)
        seen.update(first=float(scaled[0]), second=float(scaled[1]))

    trial = jobs.gan_points(note)
    spec = _custom(trial, critic_stage=stage, fault=FAULTS.index(fault), **seen)
    cause = "numerics" if fault == "overflow" else "data"
    return Plant(f"{fault} in the critic", spec, cause, index, f"critic/stage_{stage}")


def _custom(trial: Any, **options: float) -> Spec:
    model = {"architecture": "custom", "name": "faulty", "width": None, "options": options}
    spec: Spec = trial.but(model=model, data={"holdout": 0}, critic_steps=2).spec
    return spec


def _first_diagnosis(client: Client, job: Job) -> Diagnosis | None:
    """Of a step: the one that comes before step 1 has not had to find anything."""
    while True:
        has_ended = client.show(job).finished
        found = next((it for it in client.diagnoses(job) if it.step), None)
        if found or has_ended:
            with suppress(ApiError):
                client.cancel(job)
            return found
        time.sleep(0.25)


def _has_struck(client: Client, job: Job) -> bool:
    """A far-out example has no gradient if the network happens to put it in the right class."""
    steps = client.metrics(job, superseded=True)
    norms = np.array(
        [[v for name, v in step.items() if name.endswith("/grad_norm")] for step in steps]
    )
    return not steps or not (norms < 100 * np.maximum(norms[0], 1)).all()


def measure(client: Client, seeds: list[Jobs]) -> Iterator[str]:
    for replicas in (1, 4):
        right, tried, harmless = Counter[str](), Counter[str](), 0
        planted = [plant for jobs in seeds for plant in plants(jobs)]
        queued = [client.submit(it.spec | {"resources": {"replicas": replicas}}) for it in planted]
        for plant, job in zip(planted, queued, strict=True):
            found = _first_diagnosis(client, job)
            if not found and not _has_struck(client, job):
                print(f"{plant.name}: it did no harm", flush=True)
                harmless += 1
                continue
            named = found and {
                "cause": found.cause,
                "example": found.examples[0].index if found.examples else None,
                "layer": f"{found.network}/{found.layer}",
            }
            asked = [
                part for part in ("cause", "example", "layer") if getattr(plant, part) is not None
            ]
            wrong = [part for part in asked if not named or named[part] != getattr(plant, part)]
            tried.update(asked)
            right.update(set(asked) - set(wrong))
            said = found.message if found else client.show(job).reason
            print(f"{plant.name}: wrong {wrong or 'nothing'}\n    {said}", flush=True)
        scores = ", ".join(f"{part} {right[part]} of {tried[part]}" for part in tried)
        print(f"Planted, {replicas} replicas: {scores}. {harmless} more did no harm.")
        for part, goal in (("example", 0.95), ("layer", 0.9)):
            if right[part] < goal * tried[part]:
                yield f"the {part} is right in {goal:.0%} of cases on {replicas} replicas"
