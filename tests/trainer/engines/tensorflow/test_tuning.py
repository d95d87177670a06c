"""Each faster form of a layer has the values and the two derivatives of Keras's own."""

from contextlib import nullcontext
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.layers import Conv2D, Conv2DTranspose, Dense, LeakyReLU

from gradrail._spec import parse_spec
from gradrail.trainer.core.stateless import replaced_calls
from gradrail.trainer.engines.tensorflow.tuning import calls_for, limit_threads
from gradrail.trainer.models.dcgan import STRIDED


def two_derivatives(model, inputs, *weights):
    """The outputs, their slopes, and the gradients of a loss on both, as a penalty needs."""
    with tf.GradientTape() as outer:
        outer.watch([inputs, *weights])
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            outputs = tf.cast(model.stateless_call(weights, [], inputs)[0], tf.float32)
        slopes = inner.gradient(outputs, inputs)
        loss = tf.reduce_sum(slopes**2) + tf.reduce_sum(outputs**2)
    return outputs, slopes, *outer.gradient(loss, [inputs, *weights])


def both_ways(layers, shape, runtime, spread):
    """Returns pairs of Keras's results and ours, and the kinds of operation that only ours has."""
    model, random = keras.Sequential([keras.Input(shape[1:]), *layers]), np.random.default_rng(0)
    shapes = [shape, *(weight.shape for weight in model.weights)]
    given = [tf.constant(random.normal(0, spread, each), tf.float32) for each in shapes]
    results, operations = [], []
    for context in (replaced_calls(layers, calls_for(runtime)), nullcontext()):
        function = tf.function(partial(two_derivatives, model), autograph=False)
        with context:
            traced = function.get_concrete_function(*given)
        results.append(traced(*given))
        operations.append({op.type for op in traced.graph.get_operations()})
    return zip(*results[::-1], strict=True), operations[0] - operations[1]


@pytest.mark.parametrize(
    ("make_layers", "shape", "runtime", "telltale"),
    [
        (
            lambda: [Conv2D(5, activation="tanh", **STRIDED)],
            (6, 10, 3),
            "onednn",
            "PartitionedCall",
        ),
        (lambda: [Conv2D(5, activation="tanh", **STRIDED)], (6, 7, 1), "onednn", None),
        (
            lambda: [Conv2DTranspose(3, activation="tanh", **STRIDED)],
            (3, 4, 5),
            "onednn",
            "PartitionedCall",
        ),
        (lambda: [Conv2D(5, 3, 2, "same", activation="tanh")], (6, 7, 2), "vectorized_map", "Pad"),
        (lambda: [Dense(5), LeakyReLU(0.2), Dense(2)], (4,), "other", "StopGradient"),
    ],
    ids=["from an image", "from an odd image", "to an image", "patches", "leaky relu"],
)
def test_a_faster_layer_computes_what_kerass_does(make_layers, shape, runtime, telltale):
    pairs, new = both_ways(make_layers(), (2, *shape), runtime, 0.3)
    assert telltale in new if telltale else not new
    for usual, ours in pairs:
        np.testing.assert_allclose(ours, usual, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "shape", "limits"),
    [
        ({}, (8, 8, 1), [1]),
        ({}, (64, 64, 3), []),
        ({"batch_size": 512}, (8, 8, 1), []),
        ({"model": "dcgan"}, (8, 8, 1), []),
    ],
)
def test_only_a_small_mlp_is_held_to_one_thread(monkeypatch, changes, shape, limits):
    asked = []
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", asked.append)
    limit_threads(parse_spec({"task": "wgan", "data": {"builtin": "digits"}, **changes}), shape)
    assert asked == limits
