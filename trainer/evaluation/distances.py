"""Compares real and generated feature vectors: distances, precision, recall and coverage."""

import math
from functools import cached_property

import numpy as np

from ..data.encoding import Array
from .assessment import Estimate

NEIGHBOURS = 3
_ROWS_AT_ONCE = 500
_CLUSTERS, _ROWS_IN_A_CLUSTER, _CLUSTER_ROUNDS = 32, 25, 10
# A cluster is covered if its share of the samples is at least this fraction of its real share.
_FAIR_SHARE = 0.2


class Reference:
    """The real rows, with their statistics computed once."""

    def __init__(self, rows: Array) -> None:
        self._rows, self._mean = rows, rows.mean(axis=0)
        centred = (rows - self._mean) / math.sqrt(len(rows) - 1)
        self.variance = float(np.square(centred).sum())
        # `root.T @ root` is the covariance, and `root` has as few rows as it can.
        self._root: Array = centred
        if len(rows) > rows.shape[1]:
            self._root = np.asarray(np.linalg.qr(centred, mode="r"))

    @cached_property
    def _radii(self) -> Array:
        return _radii(self._rows)

    @cached_property
    def _centres(self) -> Array:
        return _k_means(self._rows, min(math.ceil(len(self._rows) / _ROWS_IN_A_CLUSTER), _CLUSTERS))

    @cached_property
    def _real_shares(self) -> Array:
        return self._shares(self._rows)

    def frechet(self, rows: Array) -> float:
        """Returns the squared Fréchet distance between Gaussians fitted to each set of rows."""
        centred = (rows - rows.mean(axis=0)) / math.sqrt(len(rows) - 1)
        cross = centred @ self._root.T
        # The trace of the square root of the covariances' product is the sum of the singular values
        # of `cross`.
        shared = np.sqrt(np.linalg.eigvalsh(cross.T @ cross).clip(0)).sum()
        apart = np.square(rows.mean(axis=0) - self._mean).sum()
        return max(float(apart + self.variance + np.square(centred).sum() - 2 * shared), 0.0)

    def neighbourhoods(self, rows: Array) -> tuple[float, float, float]:
        """Returns precision and recall (Kynkäänniemi et al. 2019), and diversity.

        Diversity is the samples' mean nearest-neighbour radius divided by that of the real rows.
        """
        # Radii shrink as points are added, so no more samples are used than there are real rows.
        some = rows[: len(self._rows)]
        radii, spacing = _radii(some), np.sqrt(self._radii).mean()
        diversity = (
            float(np.sqrt(radii).mean() / spacing) if spacing > 1e-6 * self.variance**0.5 else 1.0
        )
        return (
            _share_in(rows, self._rows, self._radii),
            _share_in(self._rows, some, radii),
            diversity,
        )

    def coverage(self, rows: Array) -> float:
        """Returns the share of the real rows whose cluster gets a fair number of `rows`."""
        return float(self._real_shares[self._shares(rows) >= _FAIR_SHARE * self._real_shares].sum())

    def _shares(self, rows: Array) -> Array:
        nearest = squared_distances(rows, self._centres).argmin(axis=1)
        return np.bincount(nearest, minlength=len(self._centres)) / len(rows)


def kernel_distance(real: Array, fake: Array) -> Estimate:
    """Returns the unbiased squared MMD under the cubic kernel (Bińkowski et al. 2018).

    It takes every pair of rows, where others average over subsets. The standard error is from the
    spread of each row's own part in it (Hoeffding 1948).
    """
    of_real = Estimate.of(_mean_kernel(real, real) - _mean_kernel(real, fake))
    of_fake = Estimate.of(_mean_kernel(fake, fake) - _mean_kernel(fake, real))
    return Estimate(of_real.mean + of_fake.mean, 2 * math.hypot(of_real.error, of_fake.error))


def _mean_kernel(rows: Array, others: Array) -> Array:
    """Returns each row's mean over the others, which leaves the row itself out."""

    def cubic(products: Array) -> Array:
        base = products / rows.shape[1] + 1
        return np.asarray(base * base * base)

    sums = np.concatenate([cubic(some @ others.T).sum(axis=1) for some in _chunks(rows)])
    is_same = rows is others
    sums -= is_same * cubic(np.square(rows).sum(axis=1))
    return np.asarray(sums / (len(others) - is_same))


def _radii(rows: Array) -> Array:
    """Returns the squared distance from each row to its third nearest neighbour."""
    found = [
        np.partition(squared_distances(some, rows), NEIGHBOURS)[:, NEIGHBOURS]
        for some in _chunks(rows)
    ]
    return np.concatenate(found).clip(0)


def _share_in(points: Array, centres: Array, radii: Array) -> float:
    # Without a margin for rounding, a point could miss a ball of radius 0 around its own copy.
    reach = radii + 1e-12 * np.square(centres).sum(axis=1)
    inside = [(squared_distances(rows, centres) <= reach).any(axis=1) for rows in _chunks(points)]
    return float(np.concatenate(inside).mean())


def _k_means(rows: Array, count: int) -> Array:
    """Returns the centres of at most `count` k-means clusters.

    scikit-learn's k-means is not reproducible: its sums depend on the order in which threads
    finish.
    """
    centres = rows[:count]
    for _ in range(_CLUSTER_ROUNDS):
        nearest = squared_distances(rows, centres).argmin(axis=1)
        centres = np.stack([rows[nearest == place].mean(axis=0) for place in np.unique(nearest)])
    return centres


def _chunks(rows: Array) -> list[Array]:
    return np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE))


def squared_distances(rows: Array, others: Array) -> Array:
    """Returns the squared distance from each of `rows` to each of `others`."""
    squares: Array = (-2 * rows) @ others.T
    squares += np.square(rows).sum(axis=1, keepdims=True)
    squares += np.einsum("ij,ij->i", others, others)
    return squares
