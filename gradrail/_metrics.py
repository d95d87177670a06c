"""What each score means, and which of its values is the best."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from .resources import Score

# For these, neither the lowest nor the highest value is the best.
IDEALS = {
    "eval/detection": 0.5,
    "eval/diversity": 1.0,
    "eval/critic_gap": 0.0,
    "eval/critic_overfit": 0.0,
    "wasserstein": 0.0,
    "critic/input_grad_norm": 1.0,
}
_HIGHER_IS_BETTER = ("accuracy", "/auc", "/r2", "/precision", "/recall", "/mode_coverage")
_FRECHET = "near 0", "Fréchet distance of samples from the data. Always giving its mean scores 1."
# What is good, and the meaning. The most telling come first.
_SCORES = {
    "eval/fd_dinov2": ("low", "Fréchet distance from real images, in DINOv2's features."),
    "eval/kd_dinov2": ("near 0", "Kernel distance in those features. Few samples do not bias it."),
    "eval/precision_dinov2": (
        "near 1",
        "The share of samples among real images, in those features.",
    ),
    "eval/recall_dinov2": ("near 1", "The share of real images among samples, in those features."),
    "eval/detection": (
        "near 0.5",
        "A classifier's AUC at telling synthetic rows from real ones. Well under 0.5, rows are "
        "being copied.",
    ),
    "eval/column_distance": ("near 0", "How far a column's distribution is from the real one."),
    "eval/copies": (
        "near 0",
        "The share of rows that equal a real row which no one else has.",
    ),
    **dict.fromkeys((f"eval/frechet_{it}" for it in ("pixels", "points", "columns")), _FRECHET),
    "eval/accuracy": ("near 1", "The share of held-out predictions that are right."),
    "eval/balanced_accuracy": ("near 1", "The mean of each class's accuracy."),
    "eval/auc": ("near 1", "How well its probabilities rank the classes. A guess scores 0.5."),
    "eval/r2": ("near 1", "The share of the label's variance that it explains."),
    "eval/rmse": ("low", "The root of the mean squared error, in the label's units."),
    "eval/mae": ("low", "The mean absolute error, in the label's units."),
    "eval/precision": ("near 1", "The share of samples that lie among real examples."),
    "eval/recall": ("near 1", "The share of real examples that lie among samples."),
    "eval/diversity": ("near 1", "How far apart samples are, against real examples."),
    "eval/mode_coverage": ("near 1", "The share of the data's clusters that samples reach."),
    "eval/loss": ("low", "The loss on held-out examples."),
    "eval/perplexity": ("low", "Among how many tokens it is in effect guessing."),
}
_OF_IMAGES = {"eval/copies": ("near 0", "The share of samples that copy a training image.")}
# For scores with an absolute scale: the ideal, and how far from it one is still good, and fair.
_RATINGS = {
    "eval/detection": (0.5, 0.1, 0.3),
    "eval/column_distance": (0.0, 0.05, 0.15),
    "eval/diversity": (1.0, math.log(1.5), math.log(4)),
    "eval/mode_coverage": (1.0, -math.log(0.9), -math.log(0.7)),
    **{name: (0.0, 0.1, 0.5) for name in _SCORES if name.startswith("eval/frechet_")},
}
_DIAGNOSTIC = ("eval/critic_gap", "eval/critic_overfit")


def best_order(metric: str) -> Literal["lowest", "highest"]:
    return "highest" if metric.removesuffix("_dinov2").endswith(_HIGHER_IS_BETTER) else "lowest"


class Goal(NamedTuple):
    """A metric, and which of its values is the best."""

    metric: str
    order: Literal["lowest", "highest"]
    ideal: float | None

    @classmethod
    def of(cls, metric: str, order: Literal["lowest", "highest"] | None = None) -> "Goal":
        return cls(metric, order or best_order(metric), None if order else IDEALS.get(metric))

    def badness(self, value: float) -> float:
        """Returns a number that is lower for a better value."""
        if self.ideal is not None:
            return distance_from(self.ideal, value)
        return -value if self.order == "highest" else value


def distance_from(ideal: float, value: float) -> float:
    """A metric whose ideal is 1 is a ratio, so half is as far from that as double is."""
    if ideal == 1:
        return abs(math.log(value)) if value > 0 else math.inf
    return abs(value - ideal)


def scores_among(figures: Mapping[str, float | str]) -> list[Score]:
    """`figures` are a verdict's, or a step's metrics."""
    own = [
        n for n in figures if n.startswith("eval/") and n.count("/") == 1 and n not in _DIAGNOSTIC
    ]
    texts = _SCORES | _OF_IMAGES if "eval/frechet_pixels" in figures else _SCORES
    return [
        Score(
            name=name,
            value=figures[name],
            good=texts.get(name, ("", ""))[0],
            meaning=texts.get(name, ("", ""))[1],
            rating=_rating(name, float(figures[name])),
            trivial=figures.get(name.replace("eval/", "trivial/")),
        )
        for name in dict.fromkeys([*(known for known in _SCORES if known in own), *own])
    ]


def _rating(name: str, value: float) -> str | None:
    if name not in _RATINGS:
        return None
    ideal, good, fair = _RATINGS[name]
    distance = distance_from(ideal, value)
    return "good" if distance < good else "fair" if distance < fair else "poor"
