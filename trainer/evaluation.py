"""How close samples are to the data, measured on their raw values (for images, the pixels)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrail._spec.job import EVAL_METRICS

Array = NDArray[Any]
_NEIGHBOURS = 3
_ROWS_AT_ONCE = 500


def compare(data: Array, samples: Array) -> dict[str, float]:
    if not np.isfinite(samples).all():
        return dict.fromkeys(EVAL_METRICS, math.nan)
    chosen = np.random.default_rng(0).permutation(len(data))[: len(samples)]
    real, fake = _rows(data[chosen]), _rows(samples)
    return {
        "eval/precision": share_covered(fake, by=real),
        "eval/recall": share_covered(real, by=fake),
        "eval/frechet_raw": frechet_distance(real, fake) / float(real.var(axis=0, ddof=1).sum()),
    }


def frechet_distance(first: Array, second: Array) -> float:
    """The squared Fréchet distance between Gaussians fitted to two sets of rows."""
    one, other = np.cov(first, rowvar=False), np.cov(second, rowvar=False)
    # The trace of the root of `one @ other`, through symmetric matrices alone.
    values, vectors = np.linalg.eigh(one)
    root = vectors * np.sqrt(values.clip(0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ other @ root).clip(0)).sum()
    apart = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return float(apart + np.trace(one) + np.trace(other) - 2 * shared)


def share_covered(points: Array, by: Array) -> float:
    """The share of `points` that are nearer to one of `by` than its third neighbour is.

    Precision and recall as in Kynkäänniemi et al. 2019.
    """
    radii = np.concatenate(
        [np.partition(_distances(rows, by), _NEIGHBOURS)[:, _NEIGHBOURS] for rows in _chunks(by)]
    )
    covered = [(_distances(rows, by) <= radii).any(axis=1) for rows in _chunks(points)]
    return float(np.concatenate(covered).mean())


def _rows(examples: Array) -> Array:
    return examples.reshape(len(examples), -1).astype(np.float64)


def _chunks(rows: Array) -> list[Array]:
    return np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE))


def _distances(rows: Array, others: Array) -> Array:
    """Squared, from each of `rows` to each of `others`."""
    squares: Array = rows @ (-2 * others.T)
    squares += np.square(rows).sum(axis=1, keepdims=True)
    squares += np.square(others).sum(axis=1)
    return squares
