"""Evaluation metrics that apply only to tables."""

import re

import numpy as np
from threadpoolctl import threadpool_limits

from gradrail._spec.job import COLUMN_METRIC

from ..data.encoding import Array
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding

_MAX_NAME_CHARACTERS = 150


def column_distances(table: TableEncoding, real: Array, fake: Array) -> dict[str, float]:
    each = [_distance(column, real[:, n], fake[:, n]) for n, column in enumerate(table.learnt)]
    names = [
        re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", c.name)[:_MAX_NAME_CHARACTERS] for c in table.learnt
    ]
    by_name = {COLUMN_METRIC + name: value for name, value in zip(names, each, strict=True)}
    return {"eval/column_distance": float(np.mean(each)), **by_name}


def detection(real: Array, fake: Array) -> float:
    """Returns the cross-validated AUC of boosted trees that tell real rows from synthetic ones."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import
    from sklearn.model_selection import cross_val_score

    rows, is_real = np.vstack([real, fake]), np.arange(len(real) + len(fake)) < len(real)
    trees = HistGradientBoostingClassifier(max_iter=50, early_stopping=False, random_state=0)
    # OpenMP's threads spin while they wait for one that training has pushed off its core.
    with threadpool_limits(1, "openmp"):
        return float(cross_val_score(trees, rows, is_real, cv=3, scoring="roc_auc").mean())


def _distance(column: Column, real: Array, fake: Array) -> float:
    """Returns the total variation distance for categories, else the Kolmogorov-Smirnov one."""
    if column.type == "categorical":  # among thousands of categories, any two samples would differ
        real, fake = column.slots[real], column.slots[fake]
    gaps = np.subtract(*(np.bincount(c, minlength=column.codes) / len(c) for c in (real, fake)))
    return float(
        np.abs(gaps).sum() / 2 if column.type == "categorical" else np.abs(gaps.cumsum()).max()
    )
