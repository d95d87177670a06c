"""Looks at the data before step 1, for faults that training would hide."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradrail._spec import Spec

from .dataset import Dataset
from .encoding import Array, Points
from .outliers import Outliers, strays_among
from .tables.table import TableEncoding

_MAX_REPORTED = 3
# Fewer numeric labels than this may well be grades or ratings.
_MIN_FRACTIONS, _MIN_INTEGERS = 12, 21
_LEAK_AGREEMENT, _LEAK_EXAMPLES = 0.98, 10_000
_LEAK_CORRELATION, _LEAK_LEAST_EXAMPLES = 0.9999, 50
_DONE = {
    "cap": "Training sees them capped at that range. Correct them, or leave the examples "
    "out with `data.exclude`.",
    "keep": "Training sees them as they are, which may ruin it. Correct them, or leave the "
    "examples out with `data.exclude`.",
    "exclude": "The examples are added to `data.exclude`.",
}


class Finding(NamedTuple):
    message: str
    casts_doubt: bool
    """True if the model's scores cannot be trusted because of it, however good they are."""


def inspect(spec: Spec, data: Dataset) -> list[Finding]:
    """A private job's data is never looked at, because any finding would leak."""
    if data.is_private:
        return []
    found = [*_far_out_values(data, _DONE[spec.guard.on_bad_example])]
    found += [Finding(warning, casts_doubt=False) for warning in data.warnings[:_MAX_REPORTED]]
    if data.test:
        found += _far_out_values(data.test, "Those examples are left out of the evaluation.")
    if isinstance(data.encoding, Points | TableEncoding):
        if spec.task == "classifier":
            found += [*_continuous_label(data, spec.data.label_name), *_copy_of_the_label(data)]
        elif spec.task == "regression":
            found += _copy_of_a_target(data)
    return found


def _far_out_values(data: Dataset, done: str) -> Iterator[Finding]:
    if strays := strays_among(data.outliers):
        first = next(found for found in data.outliers if found.are_strays)
        also = f" Far-out values are also in: {data.names_of(strays[1:])}." if strays[1:] else ""
        message = (
            f"{_worst_of(first, data)}{also} Such values set neither the scaling nor any score."
        )
        yield Finding(f"{message} {done}", casts_doubt=False)
    for found in [found for found in data.outliers if not found.are_strays][:_MAX_REPORTED]:
        yield Finding(
            f"{_worst_of(found, data)} {len(found.examples):,} examples have such a value, which "
            "is too many to set aside, so the scaling squeezes the others together. If it stands "
            "for a missing value, replace it.",
            casts_doubt=True,
        )


def _worst_of(found: Outliers, data: Dataset) -> str:
    return (
        f"{data.name_of(int(found.examples[0]))}: {found.place} is {found.worst:.4g}, while the "
        f"rest lie between {found.low:.4g} and {found.high:.4g}."
    )


def _continuous_label(data: Dataset, name: str | None) -> Iterator[Finding]:
    try:
        counted = sorted((float(text), n) for text, n in data.encoding.classes.items())
    except ValueError:
        return
    values, counts = np.array(counted).T
    if _looks_continuous(values, counts):
        yield Finding(
            f"The label{f' `{name}`' if name else ''} looks like a quantity, and not like classes: "
            f"its {len(values):,} numbers from {values[0]:g} to {values[-1]:g} each became a "
            "class, so a near miss counts as wholly wrong. Use `task: regression`, or check "
            "`data.label`.",
            casts_doubt=True,
        )


def _looks_continuous(values: Array, counts: Array) -> bool:
    if (values != np.rint(values)).any():
        return len(values) >= _MIN_FRACTIONS
    if len(values) < _MIN_INTEGERS:
        return False
    # Class numbers count up from 0 or 1, and neighbouring classes have unrelated sizes.
    is_dense = values[-1] - values[0] < 2 * len(values)
    is_smooth = np.square(np.diff(counts)).mean() < np.var(counts)
    return bool((is_dense and (values[0] not in (0, 1) or is_smooth)) or np.median(counts) <= 3)


def _copy_of_the_label(data: Dataset) -> Iterator[Finding]:
    """Finds a feature that has one value for each class, and another for every other class."""
    indices = np.random.default_rng(0).permutation(data.training)[:_LEAK_EXAMPLES]
    examples, labels = data.examples[indices], data.labels_of(indices)
    assert labels is not None
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    # A class of one example has one value in every feature, so most classes must be larger.
    if len(members) < 2 or np.median([*map(len, members)]) < 5:
        return
    for place, values in enumerate(examples.T):
        commonest = set()
        for rows in members:
            distinct, counts = np.unique(values[rows], return_counts=True)
            value = distinct[counts.argmax()]
            if counts.max() < math.floor(_LEAK_AGREEMENT * len(rows) + 0.5) or value in commonest:
                break
            commonest.add(value)
        else:
            yield _leak(data, place)
            return


def _copy_of_a_target(data: Dataset) -> Iterator[Finding]:
    """Finds a feature that puts the examples in the same order as a target does."""
    indices = data.without_strays(np.random.default_rng(0).permutation(data.training))
    examples, labels = data.examples[indices := indices[:_LEAK_EXAMPLES]], data.labels_of(indices)
    assert labels is not None
    if examples.shape[1] < 2 or len(examples) < _LEAK_LEAST_EXAMPLES:
        return
    features, targets = (_standard_ranks(columns) for columns in (examples, labels))
    agreement = np.abs(features.T @ targets).max(axis=1) / len(examples)
    if agreement.max() > _LEAK_CORRELATION:
        yield _leak(data, int(agreement.argmax()))


def _standard_ranks(columns: Array) -> Array:
    from scipy.stats import rankdata  # it takes half a second to import

    ranks = rankdata(columns, axis=0)
    return np.asarray((ranks - ranks.mean(axis=0)) / np.maximum(ranks.std(axis=0), 1e-9))


def _leak(data: Dataset, place: int) -> Finding:
    if isinstance(data.encoding, TableEncoding):
        name = data.encoding.learnt[place].name
        subject, remedy = f"Column `{name}`", f"set `data.columns.{name}` to `ignore`"
    else:
        assert isinstance(data.encoding, Points)
        subject, remedy = f"Feature {place}", "remove it"
    return Finding(
        f"{subject} is the label in other words, so the model need only copy it and its scores "
        f"mean nothing. Unless it is known at the time of a prediction, {remedy}.",
        casts_doubt=True,
    )
