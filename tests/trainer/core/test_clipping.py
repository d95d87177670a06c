import math
from typing import get_args

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from gradrail._spec import optimization
from gradrail._spec.optimization import Adaptive, GlobalNorm, Percentile, TensorNorm, Value
from gradrail.trainer.core import clipping
from gradrail.trainer.core.norms import global_norm
from gradrail.trainer.engines import load_backend

GRADIENT = np.array([3, 0.1, -4, 0.2, 12, -0.2, 0.3, -0.4], np.float32)
WEIGHTS = np.array([1, 2, 2, 4, 2, 4, 0, 0], np.float32)
# Every method in the spec, so that a new one gets the tests that hold for all.
METHODS = [method() for method in get_args(get_args(optimization.Clipping)[0])]


def compiled(function):
    if keras.backend.backend() == "jax":
        return __import__("jax").jit(function)
    return load_backend().compile(function, xla=True)


def as_layer(vector):
    vector = np.asarray(vector, np.float32)
    return {"kernel": ops.array(vector[:6].reshape(3, 2)), "bias": ops.array(vector[6:])}


def flat(arrays):
    return np.concatenate([np.ravel(arrays[name]) for name in ("kernel", "bias")])


def clip(config, gradient, threshold, recent=None, wrap=lambda function: function):
    def run(gradients, threshold, recent):
        norm = global_norm(gradients)
        given = {"params": as_layer(WEIGHTS), "unit_axes": {"kernel": [0], "bias": [0]}}
        clipped = clipping.clip(
            config, gradients, threshold, norm=norm, recent_norms=recent, **given
        )
        return clipped, clipping.remember_norm(config, recent, norm)

    recent = clipping.initial_norms(config) if recent is None else recent
    clipped, recent = wrap(run)(as_layer(gradient), ops.array(threshold, "float32"), recent)
    return flat(clipped.gradients), bool(clipped.changed), float(clipped.threshold), recent


@pytest.mark.parametrize("threshold", [0.01, 0.45, 1, 13, 100])
@pytest.mark.parametrize(
    ("config", "option"),
    [(GlobalNorm(), "global_clipnorm"), (TensorNorm(), "clipnorm"), (Value(), "clipvalue")],
)
def test_clipping_matches_keras_on_one_device(config, option, threshold):
    variables = {name: keras.Variable(zeros) for name, zeros in as_layer(0 * GRADIENT).items()}
    optimizer = keras.optimizers.SGD(1.0, **{option: threshold})
    optimizer.apply([*as_layer(GRADIENT).values()], [*variables.values()])
    expected = -flat({name: variable.numpy() for name, variable in variables.items()})
    np.testing.assert_allclose(clip(config, GRADIENT, threshold)[0], expected, rtol=1e-5)


@given(st.floats(1e-6, 1e6), st.floats(1e-6, 1e30))
def test_global_norm_keeps_the_direction_and_bounds_the_norm(threshold, scale):
    gradient = GRADIENT.astype(np.float64) * scale
    expected = gradient * min(1, threshold / np.linalg.norm(gradient))
    np.testing.assert_allclose(clip(GlobalNorm(), gradient, threshold)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("config", METHODS, ids=lambda config: config.method)
def test_a_gradient_within_the_threshold_is_untouched(config):
    for gradient in (GRADIENT, GRADIENT * 0):
        clipped, changed, _, _ = clip(config, gradient, 1e6)
        assert not changed
        np.testing.assert_array_equal(clipped, gradient)


@pytest.mark.parametrize(
    "config", [each for each in METHODS if each.method != "none"], ids=lambda config: config.method
)
def test_a_gradient_whose_squares_overflow_is_clipped_like_any_large_one(config):
    clipped, changed, _, _ = clip(config, GRADIENT * 1e30, 0.5, wrap=compiled)
    assert changed
    np.testing.assert_allclose(clipped, clip(config, GRADIENT * 1e6, 0.5)[0], rtol=1e-5)


@pytest.mark.parametrize("config", [*filter(clipping.ignores_tensor_boundaries, METHODS)])
def test_a_method_that_may_be_given_one_vector_clips_it_as_it_would_the_tensors(config):
    joined, recent = {"all": ops.array(GRADIENT)}, clipping.initial_norms(config)
    given = {"norm": global_norm(joined), "recent_norms": recent, "params": {}, "unit_axes": {}}
    clipped = clipping.clip(config, joined, ops.array(0.35), **given)
    np.testing.assert_allclose(clipped.gradients["all"], clip(config, GRADIENT, 0.35)[0], rtol=1e-6)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_the_norm_is_not_finite_if_any_element_is_not(bad):
    scaled = compiled(lambda arrays: global_norm(arrays).scaled)
    assert not np.isfinite(scaled({"a": ops.array([1.0, bad]), "b": ops.array([1e35])}))


def test_adaptive_clipping_limits_each_output_unit_by_its_weights():
    clipped, changed, _, _ = clip(Adaptive(), GRADIENT, 0.5)
    # Unit norms of the weights: 3 and 6, and the floor for the bias. Of the gradient: 13, 0.3, 0.5.
    factors = [1.5 / 13, 1] * 3 + [0.5e-3 / 0.5] * 2
    assert changed
    np.testing.assert_allclose(clipped, GRADIENT * factors, rtol=1e-5)


def test_percentile_clips_at_that_of_the_earlier_unclipped_norms_in_the_window():
    config, recent, norms = Percentile(percentile=80, window=7), None, []
    for scale in np.random.default_rng(0).lognormal(size=30):
        clipped, _, used, recent = clip(config, GRADIENT * scale, math.inf, recent)
        norm = np.linalg.norm(GRADIENT * scale)
        assert used == pytest.approx(np.percentile(norms[-7:], 80) if norms else norm, rel=1e-5)
        assert np.linalg.norm(clipped) == pytest.approx(min(norm, used), rel=1e-5)
        norms.append(norm)
    assert clip(config, GRADIENT, 0.25, recent)[2] == 0.25


def test_z_score_clipping_follows_the_papers_recurrence():
    norms = np.random.default_rng(0).lognormal(0, 0.4, 80)
    norms[[40, 60]] = 1e4, 1e30
    config, recent, applied = optimization.ZScore(), None, []
    for norm in norms:
        gradient = GRADIENT / np.linalg.norm(GRADIENT) * norm
        clipped, _, _, recent = clip(config, gradient, math.inf, recent)
        applied.append(np.linalg.norm(clipped))

    expected, mean, variance = [*norms[:25]], norms[:25].mean(), norms[:25].var()
    for norm in norms[25:]:
        z_score = (norm - mean) / variance**0.5
        expected.append(mean + 2.5**2 / z_score * variance**0.5 if z_score > 2.5 else norm)
        mean = 0.97 * mean + 0.03 * expected[-1]
        variance = 0.97 * variance + 0.03 * (expected[-1] - mean) ** 2
    np.testing.assert_allclose(applied, expected, rtol=1e-4)
