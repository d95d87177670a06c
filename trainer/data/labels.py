"""Turns the labels that a reader has found into classes or numbers, whichever the job wants."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradrail._spec import Spec
from gradrail._spec.columns import MAX_CLASSES
from gradrail._spec.data import Data

from ..errors import InputError
from .dataset import kept_indices, with_gaps
from .encoding import Array


class NumericLabels(Data):
    """The `data` of a regression, whose labels are read as float32 [examples, targets]."""


class GivenLabels(Data):
    """The `data` of a custom task. Numbers stay as they are, and names become class indices."""


class NoLabels(InputError):
    """The data has none at all, which only a custom task can do without."""


def config_for(spec: Spec) -> Data:
    """Returns the spec's `data`, changed so that readers give the labels that the task needs."""
    kinds: dict[str, type[Data]] = {"regression": NumericLabels, "custom": GivenLabels}
    is_labelled = spec.is_labelled or spec.task in kinds
    fields: dict[str, Any] = dict(spec.data) | {"conditional": is_labelled}
    return kinds.get(spec.task, Data).model_construct(**fields)


def wants_classes(config: Data) -> bool:
    return not isinstance(config, NumericLabels | GivenLabels)


class Labels(NamedTuple):
    values: Array
    """Class indices if there are classes, and otherwise numbers."""
    classes: dict[str, int]

    @classmethod
    def of(
        cls, values: Sequence[Any] | Array, source: str, exclude: Sequence[int] = ()
    ) -> "Labels":
        """Returns the values as class indices, with the classes sorted by number or name."""
        kept = kept_indices(len(values), exclude, source)
        names, indices, counts = np.unique(
            np.asarray(values)[kept], return_inverse=True, return_counts=True
        )
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"{source} has {len(names):,} classes, above the limit of {MAX_CLASSES:,}. Check "
                "`data.label`. If it is a quantity, use `task: regression`."
            )
        classes = dict(zip(map(str, names), counts.tolist(), strict=True))
        return cls(with_gaps(indices.astype(np.int32), kept, len(values)), classes)

    @classmethod
    def read(cls, given: Sequence[Any] | Array, source: str, config: Data) -> "Labels":
        values = np.asarray(given)
        is_text = values.dtype.kind not in "buif"
        if wants_classes(config) or (is_text and isinstance(config, GivenLabels)):
            return cls.of(values, source, config.exclude)
        if isinstance(config, GivenLabels) and values.dtype.kind != "f":
            return cls(values.astype(np.int32), {})
        try:
            with np.errstate(over="ignore"):
                numbers = values.astype(np.float32)
        except ValueError as error:
            raise InputError(
                f"The labels of {source} are not all numbers ({str(error)[:200]}). For classes, "
                "use `task: classifier`."
            ) from None
        numbers[np.isin(np.arange(len(numbers)), config.exclude)] = 0
        rows = numbers.reshape(len(numbers), -1)
        if not (is_finite := np.isfinite(rows).all(axis=1)).all():
            raise InputError(
                f"The label of example {is_finite.argmin()} of {source}, counted from 0, is NaN or "
                "infinite. Fill it in, or leave it out with `data.exclude`."
            )
        return cls(rows if isinstance(config, NumericLabels) else numbers, {})
