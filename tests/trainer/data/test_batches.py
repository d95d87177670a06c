import numpy as np
import pytest

from gradrail.trainer.data import builtin
from gradrail.trainer.data.batches import Batches, Epochs
from gradrail.trainer.data.dataset import Dataset
from gradrail.trainer.data.encoding import Points
from tests.support.data import read_builtin


def numbered(count, **more):
    plain = Points(shape=[1], scale=[1], offset=[0])
    return Dataset(np.arange(count, dtype=np.float32)[:, None], plain, **more)


def examples(data, size, per_step, seed, steps):
    return Batches(data, Epochs(size, seed), per_step).for_steps(steps)["examples"]


def test_each_epoch_shows_each_example_once_in_a_new_order():
    epochs = examples(numbered(10), 4, 3, 1, range(1, 6)).reshape(6, 10)
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 6


def test_a_steps_batches_depend_on_the_seed_and_not_on_the_block():
    whole = examples(numbered(10), 7, 2, 1, range(1, 9))
    np.testing.assert_array_equal(examples(numbered(10), 7, 2, 1, range(4, 6)), whole[3:5])
    assert not np.array_equal(examples(numbered(10), 7, 2, 2, range(1, 9)), whole)


def test_held_out_examples_are_never_trained_on_and_labels_stay_with_theirs():
    data = numbered(100, holdout=0.1, labels=np.arange(100, dtype=np.int32))
    batch = Batches(data, Epochs(30, seed=1), 2).for_steps(range(1, 9))
    assert len(data.held_out) == 10
    assert set(batch["labels"].ravel()) == set(range(100)) - set(data.held_out)
    np.testing.assert_array_equal(batch["labels"], batch["examples"][..., 0])


def test_digits_are_0_to_16_and_reach_the_networks_as_minus_1_to_1():
    digits = read_builtin("digits", conditional=True)
    assert digits.examples.shape == (1797, 8, 8, 1)
    assert (digits.examples.min(), digits.examples.max()) == (0, 16)
    assert list(digits.encoding.classes) == list("0123456789")
    seen = examples(digits, 500, 1, 0, range(1, 2))
    assert (seen.min(), seen.max()) == (-1, 1)


def test_the_gaussians_have_their_published_places_and_spreads():
    radii = np.linalg.norm(builtin.eight_gaussians().examples * 1.414, axis=1)
    assert (radii.mean(), radii.std()) == pytest.approx((2, 0.02), rel=0.02)
    points = builtin.twenty_five_gaussians().examples * 2.828
    assert len(np.unique(np.rint(points / 2), axis=0)) == 25
    assert (points - 2 * np.rint(points / 2)).std() == pytest.approx(0.05, rel=0.02)
