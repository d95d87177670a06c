import numpy as np
import pytest

from gradrail.trainer import evaluation
from gradrail.trainer.data import builtin
from gradrail.trainer.data.dataset import Batches, Dataset

NUMBERED = Dataset(np.arange(10, dtype=np.float32)[:, None])


def test_each_epoch_shows_each_example_once_in_a_new_order():
    epochs = Batches(NUMBERED, 4, 3, seed=1).for_steps(range(1, 6)).reshape(6, 10)
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 6


def test_a_steps_batches_depend_on_the_seed_and_not_on_the_block():
    whole = Batches(NUMBERED, 7, 2, seed=1).for_steps(range(1, 9))
    np.testing.assert_array_equal(
        Batches(NUMBERED, 7, 2, seed=1).for_steps(range(4, 6)), whole[3:5]
    )
    assert not np.array_equal(Batches(NUMBERED, 7, 2, seed=2).for_steps(range(1, 9)), whole)


def test_digits_are_0_to_16_and_reach_the_networks_as_minus_1_to_1():
    digits = builtin.digits()
    assert digits.examples.shape == (1797, 8, 8, 1)
    assert (digits.examples.min(), digits.examples.max()) == (0, 16)
    assert (digits.for_networks().min(), digits.for_networks().max()) == (-1, 1)


def test_the_gaussians_have_their_published_places_and_spreads():
    radii = np.linalg.norm(builtin.eight_gaussians().examples * 1.414, axis=1)
    assert (radii.mean(), radii.std()) == pytest.approx((2, 0.02), rel=0.02)
    points = builtin.twenty_five_gaussians().examples * 2.828
    assert len(np.unique(np.rint(points / 2), axis=0)) == 25
    assert (points - 2 * np.rint(points / 2)).std() == pytest.approx(0.05, rel=0.02)


def test_frechet_distance_matches_the_closed_form_for_a_shifted_and_scaled_copy():
    rows = np.random.default_rng(0).normal(size=(500, 3)) @ [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    rows -= rows.mean(axis=0)
    expected = 25 + (3 - 1) ** 2 * rows.var(axis=0, ddof=1).sum()
    assert evaluation.frechet_distance(rows, 3 * rows + [3, 0, 4]) == pytest.approx(expected)


def test_a_missing_mode_lowers_recall_and_stray_samples_lower_precision():
    data = builtin.eight_gaussians().examples
    half = evaluation.compare(data[:8000], data[8000:10_000][np.arange(2000) % 8 < 4])
    assert half["eval/precision"] > 0.9
    assert half["eval/recall"] == pytest.approx(0.5, abs=0.06)
    stray = evaluation.compare(data[:8000], np.concatenate([data[8000:8500], data[8500:9000] + 9]))
    assert stray["eval/precision"] == pytest.approx(0.5, abs=0.06)
    assert stray["eval/recall"] > 0.9
