"""Made-up generators, against the one that draws each feature independently."""

import numpy as np
import pytest

from gradrail.trainer.data.dataset import Dataset
from gradrail.trainer.data.encoding import Points
from gradrail.trainer.evaluation.scores import Scorer
from gradrail.trainer.tasks.wgan.assessment import assess


def ring(seed):
    random = np.random.default_rng(seed)
    turn = random.uniform(0, 2 * np.pi, 1000)
    return np.stack([np.cos(turn), np.sin(turn)], 1) + random.normal(0, 0.02, (1000, 2))


def cloud(seed):
    return np.random.default_rng(seed).normal(0, 0.7, (1000, 2))


@pytest.mark.parametrize(
    ("real", "samples", "learning", "ruins"),
    [
        (ring, ring(1), "learnt", []),
        (cloud, cloud(1), "learnt", []),  # independent features, so it cannot be beaten
        (ring, cloud(1), "behind", []),
        (ring, cloud(1) + 0.6, "nothing", []),
        (ring, ring(1)[:1].repeat(1000, axis=0), "nothing", [True]),
    ],
)
def test_a_generator_is_judged_against_the_trivial_one(real, samples, learning, ruins):
    scorer = Scorer(Dataset(real(0), Points(shape=[2], scale=[1, 1], offset=[0, 0])), 1000)
    found = assess(scorer.score(samples, None), scorer, "points")
    assert (found.learning, [True for flaw in found.flaws if flaw.ruins]) == (learning, ruins)
