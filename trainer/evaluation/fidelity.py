"""Compares synthetic rows with real ones: each column, each pair, and their use for prediction."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..data.encoding import Array
from ..data.tables.columns import Column
from ..data.tables.table import Cells, TableEncoding, count_rows, take
from ..data.tables.writing import as_text

_BARS, _QUANTILES = 12, 6
MAX_PAIRED_COLUMNS = 60
_MIN_TEST_ROWS = 20


class Bar(BaseModel):
    label: str
    real: float | None
    synthetic: float


class Comparison(BaseModel):
    columns: list[str]
    distance: float
    """The share of synthetic rows that would have to change for the two to look the same."""
    chance: float
    """The distance that as many real rows have."""


class Usefulness(BaseModel):
    """How well a random forest predicts one column of held-out real rows."""

    column: str
    metric: str
    synthetic: float
    real: float
    """Trained on as many real rows."""
    trivial: float


def bars(column: Column, real: Array | None, synthetic: Array) -> list[Bar]:
    """Returns the column's histogram. No label shows a value that samples could not have."""
    shown = synthetic if real is None else real
    if column.type == "categorical" or len(pd.unique(shown)) <= _BARS:
        names = pd.Series(shown).value_counts().index[:_BARS].to_numpy(shown.dtype)
        names = names if column.type == "categorical" else np.sort(names)
        labels = [text or "(empty)" for text in as_text(column, names)] + ["(others)"]

        def bar_of(cells: Array) -> Array:
            places = pd.Index(names, names.dtype).get_indexer(pd.Index(cells, cells.dtype))
            return np.asarray(np.where(places >= 0, places, len(names) + (cells != cells)))
    else:
        low, high = np.nanquantile(np.append(synthetic, np.nanmedian(shown)), [0.01, 0.99])
        edges = np.unique(column.rounded(np.linspace(low, high, _BARS + 1)[1:-1]))
        texts = as_text(column, edges)
        labels = [f"under {texts[0]}", *(f"from {text}" for text in texts)]

        def bar_of(cells: Array) -> Array:
            return np.where(np.isnan(cells), len(edges) + 1, np.searchsorted(edges, cells, "right"))

    labels.append("(empty)")
    of_real, of_synthetic = (_shares(bar_of(it), len(labels)) for it in (shown, synthetic))
    return [
        Bar(label=label, real=None if real is None else one, synthetic=other)
        for label, one, other in zip(labels, of_real, of_synthetic, strict=True)
        if one or other
    ]


def compare(real: Cells, synthetic: Cells) -> list[Comparison]:
    """Returns the total variation distance of each column and each pair, in coarse bins."""
    binned = {name: _binned(real[name], synthetic[name]) for name in real}
    again = np.random.default_rng(0).integers(count_rows(real), size=count_rows(synthetic))
    found, size = [], _BARS + 1
    for names in (*combinations(real, 1), *combinations([*real][:MAX_PAIRED_COLUMNS], 2)):
        own, other = (binned[names[0]][side] * size + binned[names[-1]][side] for side in (0, 1))
        shares = [_shares(it, size**2) for it in (own, other, own[again])]
        distance, chance = (np.abs(shares[0] - it).sum() / 2 for it in shares[1:])
        found.append(Comparison(columns=[*names], distance=distance, chance=chance))
    return found


def usefulness(
    table: TableEncoding, wanted: str | None, real: Cells, synthetic: Cells, test: Cells
) -> Usefulness | None:
    """Predicts the column `wanted` if it can, and otherwise the last that suits."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor  # slow to import
    from sklearn.metrics import r2_score, roc_auc_score

    columns = [table.by_name[name] for name in real]
    suited = [it for it in columns if it.ranked or 1 < it.codes <= 2 * _BARS]
    if not suited or len(columns) < 2 or count_rows(test) < _MIN_TEST_ROWS:
        return None
    target = next((it for it in suited if it.name.lower() == str(wanted).lower()), suited[-1])
    is_number = target.ranked or (target.type != "categorical" and target.codes > 2)

    def split(cells: Cells) -> tuple[Array, Array]:
        x, y = _inputs([it for it in columns if it is not target], cells), cells[target.name]
        return (x[~np.isnan(y)], y[~np.isnan(y)]) if is_number else (x, target.code(y))

    rows = min(count_rows(real), count_rows(synthetic))
    (x, y), *sets = map(split, (test, take(synthetic, slice(rows)), take(real, slice(rows))))
    if len(np.unique(y)) < 2 or not all(len(labels) for _, labels in sets):
        return None
    forest = RandomForestRegressor if is_number else RandomForestClassifier
    options = {"min_samples_leaf": 3, "max_features": 0.3, "max_samples": 0.7, "random_state": 0}
    models = [forest(30, **options).fit(*it) for it in sets]
    if is_number:
        metric, trivial, scores = "R²", 0.0, [r2_score(y, it.predict(x)) for it in models]
    elif target.codes == 2:
        chances = (it.predict_proba(x) @ it.classes_ for it in models)
        metric, trivial, scores = "AUC", 0.5, [roc_auc_score(y, it) for it in chances]
    else:
        trivial = float(np.unique(y, return_counts=True)[1].max() / len(y))
        metric, scores = "accuracy", [it.score(x, y) for it in models]
    return Usefulness(
        column=target.name, metric=metric, synthetic=scores[0], real=scores[1], trivial=trivial
    )


def _inputs(columns: Sequence[Column], cells: Cells) -> Array:
    own = [
        it.code(cells[it.name]) if it.type == "categorical" else cells[it.name] for it in columns
    ]
    return np.stack(own, axis=1).clip(-1e38, 1e38)


def _binned(real: Array, synthetic: Array) -> tuple[Array, Array]:
    """Returns each row's bin: a sixth of a quantity's range by rank, or a common category."""
    if real.dtype == object:
        common = pd.Index(pd.Series(real).value_counts().index[:_BARS], object)
        one, other = (common.get_indexer(pd.Index(it, object)) + 1 for it in (real, synthetic))
        return one, other
    known = np.append(real[~np.isnan(real)], [0] * bool(np.isnan(real).all()))
    edges = np.unique(np.quantile(known, np.linspace(0, 1, _QUANTILES + 1)[1:-1]))
    one, other = (np.where(it != it, _BARS, np.searchsorted(edges, it)) for it in (real, synthetic))
    return one, other


def _shares(bins: Array, count: int) -> Array:
    return np.bincount(bins, minlength=count) / max(len(bins), 1)
