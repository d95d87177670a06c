"""Compares a generator with the trivial one, which draws each column or pixel by itself."""

import math
from collections.abc import Iterator, Mapping

from gradrail._spec.wgan import FRECHET

from ...evaluation.assessment import SIGNIFICANT, Assessment, Estimate, Flaw
from ...evaluation.scores import Scorer
from .collapse import MIN_COVERAGE, MIN_DIVERSITY

# The Fréchet distance is a share of the data's variance, so a generator that always gives the mean
# has 1. One that is hardly nearer than that has learnt nothing, and neither has one that is over
# half as far and beats the trivial generator in no measure.
_LOST, _FAR, _NEAR = 0.9, 0.5, 0.1
_PARTS = {"images": "pixels", "points": "features", "table": "columns"}


def assess(scores: Mapping[str, float], scorer: Scorer, kind: str) -> Assessment:
    frechet, trivial, noise = FRECHET[kind], scorer.independent_scores, scorer.frechet_noise
    count, distance = len(scorer.examples), scores[frechet]
    # For each measure: a perfect generator's value, and the standard error of a difference. Those
    # of a share and of an AUC are the largest that they can be.
    measures = {frechet: (0.0, noise), "eval/precision": (1.0, math.sqrt(0.5 / count))}
    if kind == "table":
        measures["eval/detection"] = 0.5, math.sqrt(1 / (3 * count))
    leads = [
        (abs(trivial[name] - ideal) - abs(scores[name] - ideal)) / error
        for name, (ideal, error) in measures.items()
        if error
    ]
    # If the columns are independent, the trivial generator is perfect and cannot be beaten.
    is_unbeatable = trivial[frechet] < _NEAR and trivial["eval/precision"] > 1 - _NEAR
    is_unbeatable &= trivial.get("eval/detection", 0.5) < 0.5 + _NEAR
    is_ahead = max(leads) > SIGNIFICANT or (is_unbeatable and distance < _NEAR + noise)
    is_lost = distance - noise > _LOST or (distance - 2 * noise > _FAR and not is_ahead)
    is_far = distance - 2 * noise > min(_FAR, max(trivial[frechet], _NEAR))

    second = "eval/detection" if kind == "table" else "eval/precision"
    words = "a detector's AUC on them" if kind == "table" else "their precision"
    return Assessment(
        learning="nothing" if is_lost else "learnt" if is_ahead else "behind",
        comparison=f"the samples' Fréchet distance from the data is {distance:.2g} and {words} "
        f"{scores[second]:.2f}, against {trivial[frechet]:.2g} and {trivial[second]:.2f} for "
        f"drawing the {_PARTS[kind]} independently (the best are 0 and {measures[second][0]:g})",
        headline=frechet,
        gain=Estimate(1 - distance, noise),
        trivial={name: trivial[name] for name in measures},
        flaws=[*_flaws(scores, is_far and is_ahead)],
    )


def _flaws(scores: Mapping[str, float], is_far: bool) -> Iterator[Flaw]:
    remedy = "Start again with a lower generator learning rate or a larger `model.latent`."
    if (diversity := scores["eval/diversity"]) < MIN_DIVERSITY:
        sign = f"they are {diversity:.2g} times as far apart as real examples are"
        yield Flaw(f"The samples have collapsed: {sign}. {remedy}", ruins=True)
    elif (coverage := scores["eval/mode_coverage"]) < MIN_COVERAGE:
        yield Flaw(f"The samples reach the clusters of only {coverage:.0%} of the data. {remedy}")
    elif is_far:
        yield Flaw("The samples are still far from the data. Train for more steps.")
