"""Scores of a classifier that a rare class cannot hide from."""

import math

import numpy as np

from ..data.encoding import Array
from .assessment import Estimate


def confusion_matrix(labels: Array, predicted: Array, classes: int) -> Array:
    """Returns counts as [true class, predicted class]."""
    cells = labels.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def balanced_accuracy(confusion: Array) -> Estimate:
    """Returns the mean recall of the classes that occur."""
    occurs = confusion.sum(axis=1) > 0
    hits, totals = confusion.diagonal()[occurs], confusion.sum(axis=1)[occurs]
    smoothed = (hits + 1) / (totals + 2)  # so that a recall of 1 in 1 is not taken for certain
    error = math.sqrt((smoothed * (1 - smoothed) / totals).sum()) / len(totals)
    return Estimate(float((hits / totals).mean()), error)


def auc(labels: Array, scores: Array) -> Estimate:
    """Returns the mean area under the ROC curve of each class that occurs, against the rest.

    The error is the one that scores unrelated to the labels would have (Mann and Whitney 1947).
    """
    areas, variances = [], []
    if len(present := np.unique(labels)) < 2:
        return Estimate(math.nan, math.inf)
    for label in present:
        own, rest = scores[labels == label, label], np.sort(scores[labels != label, label])
        below = np.searchsorted(rest, own, "left") + np.searchsorted(rest, own, "right")
        areas.append(below.mean() / 2 / len(rest))
        variances.append((len(labels) + 1) / (12 * len(own) * len(rest)))
    return Estimate(float(np.mean(areas)), math.sqrt(np.mean(variances) / (len(present) - 1)))
