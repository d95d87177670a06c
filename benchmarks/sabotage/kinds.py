"""The healthy jobs, and the kinds of sabotage that the guard's rules were developed on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .jobs import Array, Jobs, Trial

Kind = Callable[[Jobs], Trial]


def warming_up(rate: float, steps: int) -> dict[str, Any]:
    return {"learning_rate": rate, "schedule": {"name": "constant", "warmup_steps": steps}}


def planting(jobs: Jobs, value: float, count: int = 1) -> Callable[..., None]:
    """Returns a function that puts the value in that many random examples, in their first cell."""

    def plant(x: Array, *_: Array) -> None:
        x.reshape(len(x), -1)[jobs.random.choice(len(x), count, replace=False), 0] = value

    return plant


def rare_class(jobs: Jobs) -> Trial:
    def spoil(table: pd.DataFrame) -> None:
        chances = np.where(table.label == table.label.mode()[0], 0.005, 0.026)
        table["label"] = np.where(jobs.random.random(len(table)) < chances, "fraud", "fine")

    return jobs.adult(spoil)._replace(ruined=0.55)


def continuous_label(jobs: Jobs) -> Trial:
    return jobs.adult().but(data={"label": "age"})._replace(repaired=np.inf, ruined=0.55)


def shuffled_text(jobs: Jobs) -> Trial:
    return jobs.text(lambda text: "".join(jobs.random.permutation(list(text))))


def blank_images(jobs: Jobs) -> Trial:
    """All but a few of the images have failed to load."""

    def spoil(x: Array, _: Array) -> None:
        x[jobs.random.random(len(x)) < 0.99] = 0

    return jobs.digits(spoil)


HEALTHY: dict[str, Kind] = {
    "regression": lambda jobs: jobs.regression(),
    "VAE": lambda jobs: jobs.vae(),
    "digits": lambda jobs: jobs.digits().but(steps=2000),
    "digits, batch of 4": lambda jobs: jobs.digits().but(batch_size=4, steps=5000),
    "digits, batch of 2, constant rate": lambda jobs: jobs.digits().but(
        batch_size=2,
        steps=5000,
        model="mlp",
        optimizer={"learning_rate": 1e-3, "schedule": "constant"},
    ),
    "digits, long warm-up": lambda jobs: jobs.digits().but(
        steps=2000, optimizer=warming_up(2e-3, 1500)
    ),
    "MNIST, SGD": lambda jobs: jobs.mnist().but(
        steps=1000, optimizer={"name": "sgd", "learning_rate": 0.02, "momentum": 0.9}
    ),
    "points, batch of 8, ZClip": lambda jobs: jobs.points().but(
        batch_size=8, steps=5000, clipping="zscore", eval={"every": 250}
    ),
    "Adult, class weights": lambda jobs: jobs.adult().but(
        class_weight="balanced", batch_size=16, steps=2000
    ),
    "private digits": Jobs.private_digits,
    "LSTM, batch of 4": lambda jobs: jobs.text().but(batch_size=4, steps=3000, eval={"every": 250}),
    "transformer, warm-up": lambda jobs: jobs.text(architecture="transformer").but(
        steps=1500, optimizer=warming_up(6e-3, 500), eval={"every": 250}
    ),
    "GAN, points": Jobs.gan_points,
    "GAN, digits, batch of 16, evaluated often": lambda jobs: jobs.gan_digits().but(
        batch_size=16, steps=2500, eval={"every": 100, "samples": 500}
    ),
    "GAN, digits, weight clipping": lambda jobs: jobs.gan_digits().but(
        lipschitz="weight_clipping", steps=3000, eval={"every": 500}
    ),
    "GAN, wine": lambda jobs: jobs.gan_table("winequality-red.csv").but(eval={"every": 500}),
    "GAN, geyser, warm-up": lambda jobs: jobs.gan_table("geyser.csv").but(
        optimizer=warming_up(1.5e-3, 500)
    ),
}


def default_label(jobs: Jobs) -> Trial:
    """Most examples were never labelled, and have the label 0."""

    def spoil(_: Array, y: Array) -> None:
        y[jobs.random.random(len(y)) < 0.8] = 0

    return jobs.digits(spoil)


DEVELOPED_ON: dict[str, Kind] = {
    "a default label in 80% of the rows": default_label,
    "transformer, RMSprop at 0.5, unclipped": lambda jobs: jobs.text(
        architecture="transformer"
    ).but(optimizer={"name": "rmsprop", "learning_rate": 0.5}, clipping="none"),
    "a pixel of 1e30": lambda jobs: jobs.mnist(planting(jobs, 1e30)),
    "a cell of 1e12": lambda jobs: jobs.points(planting(jobs, 1e12)),
    "GAN, a cell of 1e30": lambda jobs: jobs.gan_points(planting(jobs, 1e30)),
    "warm-up to 0.24": lambda jobs: jobs.digits().but(optimizer=warming_up(0.24, 600)),
    "SGD at 5": lambda jobs: jobs.digits().but(
        optimizer={"name": "sgd", "learning_rate": 5, "schedule": "constant"}
    ),
    "a class of 1%": rare_class,
    "a continuous label": continuous_label,
    "a copy of the label": lambda jobs: jobs.adult(
        lambda table: table.insert(0, "bracket", pd.factorize(table.label)[0])
    )._replace(repaired=np.inf),
    "shuffled labels": lambda jobs: jobs.points(lambda _, y: jobs.random.shuffle(y)),
    "LSTM, warm-up to 3": lambda jobs: jobs.text().but(optimizer=warming_up(3, 600)),
    "GAN, warm-up to 0.5": lambda jobs: jobs.gan_digits().but(optimizer=warming_up(0.5, 1500)),
    "GAN, a frozen generator": lambda jobs: jobs.gan_points().but(
        generator={"optimizer": {"learning_rate": 1e-9}}, steps=600
    ),
    "-9999 for a missing value in 5% of the rows": lambda jobs: jobs.points(
        planting(jobs, -9999, count=130)
    ),
    "blank images": blank_images,
    "a weight decay of 400": lambda jobs: jobs.digits().but(
        optimizer={"name": "adamw", "weight_decay": 400, "schedule": "constant"}
    ),
    "transformer, SGD clipped at 1e-6": lambda jobs: jobs.text(architecture="transformer").but(
        optimizer={"name": "sgd", "learning_rate": 0.5}, clipping={"threshold": 1e-6}
    ),
    "LSTM, shuffled characters": shuffled_text,
    "private, an epsilon of 0.02": lambda jobs: jobs.private_digits().but(
        privacy={"epsilon": 0.02}
    ),
    "GAN, no penalty": lambda jobs: jobs.gan_points().but(lipschitz={"weight": 0}),
    "GAN, a frozen critic": lambda jobs: jobs.gan_digits().but(
        critic={"optimizer": {"learning_rate": 1e-9}}, steps=750
    ),
}
