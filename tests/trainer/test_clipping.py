import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from gradrail._spec.optimization import (
    Adaptive,
    GlobalNorm,
    NoClipping,
    Percentile,
    TensorNorm,
    Value,
)
from gradrail.trainer.step import clipping
from gradrail.trainer.step.layout import Layout, join
from gradrail.trainer.step.norms import norm_of

LAYOUT = Layout(shapes=[(3, 2), (2,)], unit_axes=[[0], [0]])
GRADIENT = np.array([3, 0.1, -4, 0.2, 12, -0.2, 0.3, -0.4], np.float32)
WEIGHTS = np.array([1, 2, 2, 4, 2, 4, 0, 0], np.float32)
METHODS = [GlobalNorm(), TensorNorm(), Value(), Percentile(), Adaptive()]


def clip(config, gradient, threshold, history=None, compiled=False):
    def run(gradient, threshold, history):
        weights = tf.constant(WEIGHTS)
        return clipping.clip(
            config, gradient, norm_of(gradient), weights, LAYOUT, history, threshold
        )

    history = clipping.empty_history(config) if history is None else history
    run = tf.function(run, jit_compile=True) if compiled else run
    clipped, used, history = run(
        tf.constant(gradient, tf.float32), tf.constant(float(threshold)), history
    )
    return clipped.gradient.numpy(), bool(clipped.changed), float(used), history


@pytest.mark.parametrize("threshold", [0.01, 0.45, 1, 13, 100])
@pytest.mark.parametrize(
    ("config", "option"),
    [(GlobalNorm(), "global_clipnorm"), (TensorNorm(), "clipnorm"), (Value(), "clipvalue")],
)
def test_clipping_matches_keras_on_one_device(config, option, threshold):
    variables = [keras.Variable(np.zeros(shape, np.float32)) for shape in LAYOUT.shapes]
    keras.optimizers.SGD(1.0, **{option: threshold}).apply(LAYOUT.split(GRADIENT), variables)
    np.testing.assert_allclose(clip(config, GRADIENT, threshold)[0], -join(variables), rtol=1e-5)


@given(st.floats(1e-6, 1e6), st.floats(1e-6, 1e30))
def test_global_norm_keeps_the_direction_and_bounds_the_norm(threshold, scale):
    gradient = GRADIENT.astype(np.float64) * scale
    expected = gradient * min(1, threshold / np.linalg.norm(gradient))
    np.testing.assert_allclose(clip(GlobalNorm(), gradient, threshold)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("config", [*METHODS, NoClipping()])
def test_a_gradient_within_the_threshold_is_untouched(config):
    for gradient in (GRADIENT, GRADIENT * 0):
        clipped, changed, _, _ = clip(config, gradient, 1e6)
        assert not changed
        np.testing.assert_array_equal(clipped, gradient)


@pytest.mark.parametrize("config", METHODS)
def test_a_gradient_whose_squares_overflow_is_clipped_like_any_large_one(config):
    clipped, changed, _, _ = clip(config, GRADIENT * 1e30, 0.5, compiled=True)
    assert changed
    np.testing.assert_allclose(clipped, clip(config, GRADIENT * 1e6, 0.5)[0], rtol=1e-5)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_the_norm_is_not_finite_if_any_element_is_not(bad):
    shrunk = tf.function(lambda values: norm_of(values).shrunk, jit_compile=True)
    assert not np.isfinite(shrunk(tf.constant([1.0, bad, 1e35])))


def test_adaptive_clipping_limits_each_output_unit_by_its_weights():
    clipped, changed, _, _ = clip(Adaptive(), GRADIENT, 0.5)
    # Unit norms of the weights: 3 and 6, and the floor for the bias. Of the gradient: 13, 0.3, 0.5.
    factors = [1.5 / 13, 1] * 3 + [0.5e-3 / 0.5] * 2
    assert changed
    np.testing.assert_allclose(clipped, GRADIENT * factors, rtol=1e-5)


def test_a_transposed_convolutions_units_are_its_output_channels():
    layers = [keras.layers.Conv2D(5, 2), keras.layers.Conv2DTranspose(7, 2)]
    layout = Layout.of(keras.Sequential([keras.Input((4, 4, 3)), *layers]))
    pairs = zip(layout.shapes, layout.unit_axes, strict=True)
    assert [norm_of(tf.ones(shape), axes).value.numpy().size for shape, axes in pairs] == [
        5,
        1,
        7,
        1,
    ]


def test_percentile_clips_at_that_of_the_earlier_unclipped_norms_in_the_window():
    config, history, norms = Percentile(percentile=80, window=7), None, []
    for scale in np.random.default_rng(0).lognormal(size=30):
        clipped, _, used, history = clip(config, GRADIENT * scale, math.inf, history)
        norm = np.linalg.norm(GRADIENT * scale)
        assert used == pytest.approx(np.percentile(norms[-7:], 80) if norms else norm, rel=1e-5)
        assert np.linalg.norm(clipped) == pytest.approx(min(norm, used), rel=1e-5)
        norms.append(norm)
    assert clip(config, GRADIENT, 0.25, history)[2] == 0.25
