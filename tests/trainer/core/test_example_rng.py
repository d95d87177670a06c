import keras
import numpy as np
import pytest
from keras import ops, random
from scipy import stats

from gradrail.trainer.core.example_rng import fixed_seeds
from gradrail.trainer.core.stateless import StatelessModel

MODEL = StatelessModel(keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]))
SEEDS = fixed_seeds(200, 0)


def drawn(function, seeds=SEEDS):
    return np.asarray(MODEL.run(MODEL.initial, lambda: function((len(seeds), 100)), seeds).outputs)


@pytest.mark.parametrize(
    ("function", "distribution"),
    [
        (lambda shape: random.normal(shape, 2, 3), stats.norm(2, 3)),
        (lambda shape: random.uniform(shape, -1, 3), stats.uniform(-1, 4)),
        (random.truncated_normal, stats.truncnorm(-2, 2)),
        (lambda shape: random.randint(shape, 0, 10**6), stats.uniform(0, 10**6)),
        (lambda shape: random.gamma(shape, 2.0), stats.gamma(2)),
    ],
)
def test_draws_have_their_distribution(function, distribution):
    assert stats.kstest(drawn(function).ravel(), distribution.cdf).pvalue > 0.001


def test_dropout_and_categories_have_their_shares():
    dropped = drawn(lambda shape: random.dropout(ops.ones(shape), 0.25))
    assert (np.mean(dropped == 0), dropped.mean()) == pytest.approx((0.25, 1), abs=0.015)
    logits = ops.log(ops.tile(ops.array([[0.7, 0.2, 0.1]]), [200, 1]))
    chosen = drawn(lambda shape: random.categorical(logits, shape[1]))
    assert np.bincount(chosen.ravel()) / chosen.size == pytest.approx([0.7, 0.2, 0.1], abs=0.015)


def test_examples_places_and_draws_are_independent():
    first, second = drawn(lambda shape: ops.stack([random.normal(shape), random.normal(shape)]))
    for one, other in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.025


def test_an_example_draws_the_same_in_any_company():
    np.testing.assert_equal(drawn(random.normal, SEEDS[70:73]), drawn(random.normal)[70:73])
