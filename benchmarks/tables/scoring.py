"""Scores synthetic rows against real ones, with code that is independent of the trainer's."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits


class Scores(NamedTuple):
    usefulness: float
    """On held-out rows, of trees trained on synthetic ones: AUC, or R² for a quantity."""
    detection: float
    """The AUC of trees that tell held-out rows from as many synthetic ones, over five folds."""
    closer: float
    """The share of synthetic rows that are closer to a training row than to a held-out one."""

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.3f}" for name, value in self._asdict().items())


def score(synthetic: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame, target: str) -> Scores:
    """Categories become numbers in the order of their names, and unknown ones -1."""
    frames = [frame[train.columns].copy() for frame in (synthetic, train, test)]
    texts = [name for name in train if not pd.api.types.is_numeric_dtype(train[name])]
    for name in texts:
        known = pd.Index(sorted({*train[name], *test[name]}))
        for frame in frames:
            frame[name] = known.get_indexer(frame[name])
    synthetic, train, test = (frame.astype(float) for frame in frames)
    with threadpool_limits(1):
        return Scores(
            _usefulness(synthetic, test, target, is_class=target in texts),
            _detection(synthetic[: len(test)], test),
            _closer(synthetic[:5000], train[: len(test)], test, texts),
        )


def _usefulness(rows: pd.DataFrame, test: pd.DataFrame, target: str, *, is_class: bool) -> float:
    rows = rows[rows[target] >= 0] if is_class else rows
    x, y, new = rows.drop(columns=target), rows[target], test.drop(columns=target)
    if not is_class:
        trees = HistGradientBoostingRegressor(random_state=0).fit(x, y)
        return float(r2_score(test[target], trees.predict(new)))
    chances = HistGradientBoostingClassifier(random_state=0).fit(x, y).predict_proba(new)
    each = zip(np.unique(y), chances.T, strict=True)
    return float(np.mean([roc_auc_score(test[target] == label, own) for label, own in each]))


def _detection(synthetic: pd.DataFrame, real: pd.DataFrame) -> float:
    rows, is_real = pd.concat([real, synthetic]), np.arange(len(real) + len(synthetic)) < len(real)
    trees = HistGradientBoostingClassifier(random_state=0)
    return float(cross_val_score(trees, rows, is_real, cv=5, scoring="roc_auc").mean())


def _closer(
    synthetic: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame, texts: list[str]
) -> float:
    everything = pd.concat([synthetic, train, test], ignore_index=True)
    parts = [pd.get_dummies(everything[name]) * 0.5**0.5 for name in texts]
    rows = np.hstack([everything.drop(columns=texts).rank(pct=True), *parts], dtype=float)
    drawn, *real = np.split(rows, [len(synthetic), len(synthetic) + len(train)])
    to_train, to_test = (
        NearestNeighbors(n_neighbors=1).fit(it).kneighbors(drawn)[0] for it in real
    )
    return float((np.sign((to_test - to_train).round(6)).mean() + 1) / 2)
