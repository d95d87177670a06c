"""Scores samples against the data, with none of the trainer's own evaluation code."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import sqrtm
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

Samples = NDArray[np.float32]
_RING = np.exp(2j * np.pi * np.arange(8) / 8) * 2 / 1.414


def score_digits(samples: Samples) -> dict[str, float]:
    return score_images(samples, *load_digits(return_X_y=True))


def score_images(samples: Samples, images: NDArray, digits: NDArray) -> dict[str, float]:
    real, fake = (x.reshape(len(x), -1).astype(np.float64) for x in (images, samples))
    labels = KNeighborsClassifier(3).fit(real, digits).predict(fake)
    return {
        "rarest digit": np.bincount(labels, minlength=10).min() / len(fake),
        "Fréchet / variance": pixel_distance(samples, images),
    }


def pixel_distance(samples: Samples, images: NDArray) -> float:
    """Returns the Fréchet distance, as a share of the images' variance."""
    real, fake = (x.reshape(len(x), -1).astype(np.float64) for x in (images, samples))
    # Some pixels are always black. A little variance gives both matrices a root.
    jitter = 1e-9 * real.var() * np.eye(real.shape[1])
    real_spread, fake_spread = (np.cov(x.T) + jitter for x in (real, fake))
    distance = np.square(real.mean(axis=0) - fake.mean(axis=0)).sum()
    distance += np.trace(real_spread + fake_spread - 2 * sqrtm(real_spread @ fake_spread).real)
    return float(distance / np.trace(real_spread))


def score_eight_gaussians(samples: Samples) -> dict[str, float]:
    distances = np.abs((samples @ [1, 1j])[:, np.newaxis] - _RING)
    near = distances.min(axis=1) < 0.15
    modes = np.bincount(distances.argmin(axis=1)[near], minlength=8)
    return {"rarest mode": modes.min() / len(samples), "within 0.15": near.mean()}


SCORERS = {"digits": score_digits, "eight_gaussians": score_eight_gaussians}


def score_adult(samples: Path, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """The first AUC is on the real rows of `test`; the second on rows new to the classifier."""
    fake = pd.read_csv(samples, keep_default_na=False)
    assert list(fake.dtypes.items()) == list(train.dtypes.items())
    for name, values in train.items():
        is_number, values = values.dtype.kind == "i", pd.concat([values, test[name]])
        known = (
            fake[name].between(values.min(), values.max()) if is_number else fake[name].isin(values)
        )
        assert known.all(), name
    rows = pd.concat({"fake": fake, "train": train, "test": test})
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    features, rich = rows.drop(columns="income"), rows["income"] == ">50K"
    trees = HistGradientBoostingClassifier(random_state=0)
    chances = trees.fit(features.loc["fake"], rich["fake"]).predict_proba(features.loc["test"])
    both = rows.loc[["fake", "train"]]
    is_fake = both.index.get_level_values(0) == "fake"
    return {
        "income AUC": roc_auc_score(rich["test"], chances[:, 1]),
        "detection AUC": cross_val_score(trees, both, is_fake, cv=3, scoring="roc_auc").mean(),
    }
