"""Each faster form of a computation gives what the plain one does."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from keras import layers

from gradrail.trainer.core.privacy import clip_and_sum
from gradrail.trainer.engines.jax import convolutions
from gradrail.trainer.engines.jax.philox import advanced, philox
from gradrail.trainer.engines.jax.pooling import max_pool
from gradrail.trainer.engines.jax.rng import secret_noise

RANDOM = np.random.default_rng(0)
PLAIN = convolutions.Use(is_divided=False, is_per_example=False)


@pytest.mark.parametrize(
    ("layer", "faster"),
    [
        (layers.Conv2D(5, 4, 2, "same"), partial(convolutions.convolve, PLAIN)),
        (layers.Conv2D(2, (3, 2), (2, 1), use_bias=False), partial(convolutions.convolve, PLAIN)),
        (layers.Conv2D(2, 1, 2), partial(convolutions.convolve, PLAIN)),
        (layers.Conv2D(4, 3, padding="same", groups=2), partial(convolutions.convolve, PLAIN)),
        (layers.Conv2D(6, 3, groups=3, dilation_rate=2), partial(convolutions.convolve, PLAIN)),
        (layers.Conv2DTranspose(2, 3, 2, "same"), partial(convolutions.convolve_transposed, PLAIN)),
        (layers.Conv2DTranspose(4, (4, 2), 2), partial(convolutions.convolve_transposed, PLAIN)),
        (layers.MaxPooling2D(2, 1, "same"), max_pool),
    ],
)
def test_a_layer_has_the_same_values_and_gradients(layer, faster):
    images = RANDOM.standard_normal((2, 7, 6, 6), np.float32)
    layer(images)

    @partial(jax.jit, static_argnums=0)
    def measure(call, images):
        slopes = jax.grad(lambda x: jnp.sin(call(x)).sum())
        # Pooling is only in classifiers, which need no gradient of a gradient.
        twice = jax.grad(lambda x: jnp.square(slopes(x)).sum()) if layer.weights else slopes
        return call(images), slopes(images), twice(images)

    found, expected = (measure(call, images) for call in (partial(faster, layer), layer.call))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


def test_outer_products_are_clipped_as_the_gradients_that_they_stand_for():
    left, right = (RANDOM.standard_normal((6, size), np.float32) for size in (5, 3))
    left[1], left[2, 0], right[3, 1] = 0.01 * left[1], np.nan, 1e30
    biases, is_counted = {"bias": right}, np.arange(6) != 4
    formed = {"kernel": left[:, :, None] * right[:, None]}
    expected = clip_and_sum(biases | formed, is_counted, 2.0)
    found = clip_and_sum(biases, is_counted, 2.0, {"kernel": (left, right)})
    assert np.isfinite(expected["kernel"]).all()
    for name in ("bias", "kernel"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("library", [np, jnp])
def test_philox_gives_the_published_answer_and_its_counter_carries(library):
    """The answer for a key and counter of all ones is from Random123's `kat_vectors`."""
    ones = [library.full(1, 2**32 - 1, np.uint32)] * 4
    found = [int(word[0]) for word in philox(ones[:2], ones)]
    assert found == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    later = advanced([*ones[:3], 0 * ones[3]], np.uint32(3), np.uint32(0))
    assert [int(word[0]) for word in later] == [2, 0, 0, 1]


def test_any_stretch_of_the_noise_is_part_of_one_draw_even_past_four_billion_values():
    key = RANDOM.integers(-(2**31), 2**31, 8, np.int32)
    draw = jax.jit(partial(secret_noise, key, 0, 10**10 + 1), static_argnums=(0, 1))
    far = draw(5 * 10**9, 4000)
    np.testing.assert_allclose(draw(5 * 10**9 + 7, 11), far[7:18], atol=1e-6)
    assert math.isclose(np.var(far), 1, abs_tol=0.1)
    assert abs(np.corrcoef(far, draw(5 * 10**9 - 2**32, 4000))[0, 1]) < 0.06
