"""Kinds of sabotage that were written after the guard's rules were fixed.

Once a rule has been changed because of one, move it to `kinds.py` and write another.
"""

import numpy as np

from .jobs import Array, Jobs, Trial
from .kinds import Kind


def misaligned_labels(jobs: Jobs) -> Trial:
    """A row is lost from the labels, so nine in ten belong to the next example."""

    def spoil(_: Array, y: Array) -> None:
        y[len(y) // 10 :] = np.roll(y[len(y) // 10 :], 1)

    return jobs.mnist(spoil)


def other_units(jobs: Jobs) -> Trial:
    def spoil(x: Array, _: Array) -> None:
        x[jobs.random.choice(len(x), 25, replace=False)] *= 1e6

    return jobs.points(spoil)


def missing_as_a_number(jobs: Jobs) -> Trial:
    """A third of the labels are unknown, and were written as -9999."""

    def spoil(_: Array, y: Array) -> None:
        y[jobs.random.random(len(y)) < 1 / 3] = -9999

    return jobs.regression(spoil)


KINDS: dict[str, Kind] = {
    "misaligned labels": misaligned_labels,
    "1% of the rows in other units": other_units,
    "a class weight of 1e6": lambda jobs: jobs.points().but(class_weight={"0": 1e6}),
    "a momentum of 0.9999": lambda jobs: jobs.digits().but(
        optimizer={"name": "sgd", "learning_rate": 0.1, "momentum": 0.9999, "schedule": "constant"}
    ),
    "regression, a third of the labels -9999": missing_as_a_number,
    "regression, AdamW with a decay of 300": lambda jobs: jobs.regression().but(
        optimizer={"name": "adamw", "weight_decay": 300}
    ),
    "VAE, Adam at 0.3": lambda jobs: jobs.vae().but(
        optimizer={"learning_rate": 0.3, "schedule": "constant"}
    ),
    "private, a clip of 1,000": lambda jobs: jobs.private_digits().but(privacy={"clip": 1000}),
    "GAN, a penalty of 1e6": lambda jobs: jobs.gan_digits().but(lipschitz={"weight": 1e6}),
    "GAN, weights clipped at 1e-6": lambda jobs: jobs.gan_points().but(
        lipschitz={"method": "weight_clipping", "limit": 1e-6}
    ),
    "GAN, wine, a generator that outruns its critic": lambda jobs: jobs.gan_table(
        "winequality-red.csv"
    ).but(
        critic_steps=1,
        generator={"optimizer": {"learning_rate": 0.05}},
        critic={"optimizer": {"learning_rate": 1e-5}},
    ),
}
