"""Names and scales the numbers that a regression predicts."""

from dataclasses import replace

import numpy as np

from gradrail._spec.data import MAX_COLUMNS, Data

from ..errors import InputError
from . import outliers
from .dataset import Dataset
from .encoding import Target


def with_targets(data: Dataset, config: Data, *, scaled: bool) -> Dataset:
    """A private job's scale comes from the bounds that its spec declares, if it has any."""
    assert data.labels is not None
    if (count := data.labels.shape[1]) > MAX_COLUMNS:
        raise InputError(
            f"Each example has {count:,} numbers to predict, above the limit of {MAX_COLUMNS:,}. "
            "Use `task: custom`."
        )
    names = config.label_names or ["label"]
    if len(names) != count:
        names = [f"{'label' if names[1:] else names[0]}_{place}" for place in range(count)]
    if data.is_private and not config.builtin:
        targets = [_declared(name, config) for name in names]
    else:
        data, targets = _fitted(data, names)
    targets = targets if scaled else [Target(name=name) for name in names]
    return replace(data, encoding=data.encoding.model_copy(update={"targets": targets}))


def _fitted(data: Dataset, names: list[str]) -> tuple[Dataset, list[Target]]:
    """Strays set no scale, and are capped."""
    assert data.labels is not None
    kept, found = np.delete(np.arange(len(data.labels)), list(data.excluded)), []
    targets, limits = [], np.repeat([[-np.inf], [np.inf]], len(names), axis=1).astype(np.float32)
    for place, (name, values) in enumerate(zip(names, data.labels[kept].T, strict=True)):
        if far := outliers.in_column(values, kept, f"the label `{name}`"):
            found.append(far)
        if far and far.are_strays:
            values, limits[:, place] = values[~np.isin(kept, far.examples)], (far.low, far.high)
        if values.min() == values.max():
            raise InputError(
                f"data.label: `{name}` is always {values[0]:g}, so there is nothing to learn."
            )
        targets.append(
            Target(name=name, scale=values.std(dtype=float), offset=values.mean(dtype=float))
        )
    if data.is_private:
        return data, targets
    return replace(data, outliers=[*data.outliers, *found], label_limits=tuple(limits)), targets


def _declared(name: str, config: Data) -> Target:
    for given, column in config.columns.items():
        low, high = column.bounds
        if given.casefold() == name.casefold() and low is not None and high is not None:
            return Target(name=name, scale=(high - low) / 4 or 1, offset=(high + low) / 2)
    return Target(name=name)
