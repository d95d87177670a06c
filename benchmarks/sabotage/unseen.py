"""Kinds of sabotage that were written after the guard's rules were fixed."""

from .jobs import Array, Jobs, Trial
from .kinds import Kind, planting


def shuffled_text(jobs: Jobs) -> Trial:
    return jobs.text(lambda text: "".join(jobs.random.permutation(list(text))))


def blank_images(jobs: Jobs) -> Trial:
    """All but a few of the images have failed to load."""

    def spoil(x: Array, _: Array) -> None:
        x[jobs.random.random(len(x)) < 0.99] = 0

    return jobs.digits(spoil)


KINDS: dict[str, Kind] = {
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
