"""Scores samples against the data, with none of the trainer's own evaluation code."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import sqrtm
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

Samples = NDArray[np.float32]
_RING = np.exp(2j * np.pi * np.arange(8) / 8) * 2 / 1.414


def score_digits(samples: Samples) -> dict[str, float]:
    digits, fake = load_digits(), samples.reshape(len(samples), -1).astype(np.float64)
    labels = KNeighborsClassifier(3).fit(digits.data, digits.target).predict(fake)
    # Three pixels are always black. A little variance gives both matrices a root.
    real_spread, fake_spread = (np.cov(x.T) + 1e-9 * np.eye(64) for x in (digits.data, fake))
    distance = np.square(digits.data.mean(axis=0) - fake.mean(axis=0)).sum()
    distance += np.trace(real_spread + fake_spread - 2 * sqrtm(real_spread @ fake_spread).real)
    return {
        "rarest digit": np.bincount(labels, minlength=10).min() / len(fake),
        "Fréchet / variance": distance / np.trace(real_spread),
    }


def score_eight_gaussians(samples: Samples) -> dict[str, float]:
    distances = np.abs((samples @ [1, 1j])[:, np.newaxis] - _RING)
    near = distances.min(axis=1) < 0.15
    modes = np.bincount(distances.argmin(axis=1)[near], minlength=8)
    return {"rarest mode": modes.min() / len(samples), "within 0.15": near.mean()}


SCORERS = {"digits": score_digits, "eight_gaussians": score_eight_gaussians}
