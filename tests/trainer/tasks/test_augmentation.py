import numpy as np
import pytest
from keras import ops

from gradrail.trainer.tasks.wgan import augmentation
from gradrail.trainer.tasks.wgan.augmentation import PREFIX, augmented

COUNT = 400
SHAPES = [(8, 8, 3), (6, 9, 1), (5, 5, 4), (1, 4, 1)]


class NumpyRng:
    def __init__(self):
        self._random = np.random.default_rng(0)

    def uniform(self, purpose, batches, shape):
        return ops.array(self._random.random((batches, COUNT, *shape), np.float32))

    def normal(self, purpose, batches, shape):
        return ops.array(self._random.standard_normal((batches, COUNT, *shape), np.float32))


def transforms(shape, strength=None):
    given = NumpyRng(), 1, shape
    if strength is None:
        return {name: it[0] for name, it in augmentation.draw_diffaugment(*given).items()}
    drawn = augmentation.draw_adaptive(*given, ops.array(strength, "float32"))
    return {name: it[0] for name, it in drawn.items()}


def images_of(shape, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (COUNT, *shape)).astype(np.float32)


def applied(images, drawn):
    return np.asarray(augmented(ops.array(images), drawn))


def test_diffaugment_is_the_paper_s_colour_then_translation_then_cutout():
    images, draws = images_of((8, 8, 3)), np.asarray(NumpyRng().uniform("", 1, [7]))[0]
    for x, found, own in zip(images, applied(images, transforms((8, 8, 3))), draws, strict=True):
        brightness, saturation, contrast, down, top, right, left = own
        expected = x + brightness - 0.5
        grey = expected.mean(axis=2, keepdims=True)
        expected = grey + (expected - grey) * 2 * saturation
        expected = expected.mean() + (expected - expected.mean()) * (contrast + 0.5)
        expected = np.pad(expected, [(1, 1), (1, 1), (0, 0)])[int(3 * down) :, int(3 * right) :]
        y, x = int(9 * top), int(9 * left)
        expected[max(y - 2, 0) : y + 2, max(x - 2, 0) : x + 2] = 0
        np.testing.assert_allclose(found, expected[:8, :8], atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_adaptive_augmentation_changes_more_images_as_its_strength_rises(shape):
    images = images_of(shape)
    changed = [
        (abs(applied(images, transforms(shape, strength)) - images) > 1e-5)
        .any(axis=(1, 2, 3))
        .mean()
        for strength in (0, 0.05, 0.8)
    ]
    assert (changed[0], changed[2]) == (0, 1)
    assert 0.2 < changed[1] < 0.5  # of eleven changes, one or more is chosen for 43%


def test_adaptive_geometry_leaves_no_border():
    drawn = transforms((8, 8, 1), 0.4)
    drawn |= {
        PREFIX + "colours": ops.ones((COUNT, 1, 1)),
        PREFIX + "offset": ops.zeros((COUNT, 1, 1)),
    }
    np.testing.assert_allclose(applied(np.ones((COUNT, 8, 8, 1), np.float32), drawn), 1, atol=1e-5)


def test_the_first_two_adaptive_changes_are_the_eight_turns_and_mirrors():
    class OnlyTwo(NumpyRng):
        def uniform(self, purpose, batches, shape):
            closed = np.float32(np.arange(shape[0]) > 1) * purpose.endswith("gate")
            return super().uniform(purpose, batches, shape) + closed

    drawn = augmentation.draw_adaptive(OnlyTwo(), 1, (8, 8, 1), ops.array(1.0))
    image, drawn = images_of((8, 8, 1))[0], {name: it[0] for name, it in drawn.items()}
    found = applied(np.stack([image] * COUNT), drawn)
    turned = [np.rot90(it, n) for it in (image, image[::-1]) for n in range(4)]
    counts = [(abs(found - it).max(axis=(1, 2, 3)) < 1e-5).sum() for it in turned]
    assert (sum(counts), min(counts) > COUNT / 12) == (COUNT, True)


@pytest.mark.parametrize("strength", [None, 0.8])
def test_a_fourth_channel_is_no_colour(strength):
    images, drawn = images_of((5, 5, 4)), transforms((5, 5, 4), strength)
    other = np.concatenate([images_of((5, 5, 3), seed=2), images[..., 3:]], axis=3)
    np.testing.assert_allclose(applied(images, drawn)[..., 3], applied(other, drawn)[..., 3])


@pytest.mark.parametrize("strength", [None, 0.8])
def test_the_second_derivative_matches_finite_differences(strength):
    images, drawn = ops.array(images_of((8, 8, 3))), transforms((8, 8, 3), strength)

    def penalty(scale):
        slopes = ops.grad(lambda x: ops.tanh(scale * augmented(x, drawn)))(images)
        return ops.mean(ops.square(slopes))

    expected = (penalty(0.51) - penalty(0.49)) / 0.02
    assert float(ops.grad(penalty)(ops.array(0.5))) == pytest.approx(float(expected), rel=1e-3)


def test_the_strength_follows_the_critic_s_lead_within_its_limits():
    def after(strength, sign):
        return float(augmentation.next_strength(ops.array(strength), ops.array(sign), 100))

    found = [after(*it) for it in ((0.5, 1.0), (0.5, 0.6), (0.5, 0.0), (0.0, 0.0), (0.8, 1.0))]
    assert found == pytest.approx([0.501, 0.5, 0.499, 0, 0.8])
