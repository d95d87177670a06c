"""The data sets that come with Gradrail. The three in the plane follow Gulrajani et al. 2017."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .dataset import Dataset

_POINTS = 100_000
_ANGLES = np.arange(8) * np.pi / 4
EIGHT_CENTRES = 2 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1) / 1.414
TWENTY_FIVE_CENTRES = np.array(list(itertools.product(range(-4, 5, 2), repeat=2))) / 2.828


def digits() -> Dataset:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak 1998)."""
    from sklearn.datasets import load_digits  # a second to import, which other jobs are spared

    return Dataset(load_digits().images[..., np.newaxis].astype(np.float32), (0.0, 16.0))


def eight_gaussians() -> Dataset:
    return _scattered(np.resize(EIGHT_CENTRES, (_POINTS, 2)), 0.02 / 1.414)


def twenty_five_gaussians() -> Dataset:
    return _scattered(np.resize(TWENTY_FIVE_CENTRES, (_POINTS, 2)), 0.05 / 2.828)


def swiss_roll() -> Dataset:
    turn = np.linspace(1.5 * np.pi, 4.5 * np.pi, _POINTS)
    return _scattered(np.stack([turn * np.cos(turn), turn * np.sin(turn)], 1) / 7.5, 0.25 / 7.5)


def _scattered(centres: NDArray[np.float64], spread: float) -> Dataset:
    # A data set is the same for every job, so this is not the job's seed.
    noise = np.random.default_rng(0).normal(0, spread, centres.shape)
    return Dataset((centres + noise).astype(np.float32))


BUILTIN: dict[str, Callable[[], Dataset]] = {
    make.__name__: make for make in (digits, eight_gaussians, twenty_five_gaussians, swiss_roll)
}
