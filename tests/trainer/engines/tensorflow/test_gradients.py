"""Each example's own gradient, and the clipped sum of them that DP-SGD needs."""

import numpy as np
import pytest
import tensorflow as tf

from gradrail._spec import parse_spec
from gradrail.trainer.core.packing import join
from gradrail.trainer.data.dataset import Dataset
from gradrail.trainer.data.encoding import Pixels
from gradrail.trainer.data.text import Tokens
from gradrail.trainer.engines.tensorflow import gradients
from gradrail.trainer.engines.tensorflow.tuning import faster_layers
from gradrail.trainer.tasks import make_task
from tests.support.specs import tiny, tiny_classifier, tiny_language_model

HYPERPARAMS = {"penalty_weight": 10.0, "example_clip": 0.5}
RANDOM = np.random.default_rng(0)
PIXELS = Pixels(shape=[9, 14, 1], black=-1, white=1, classes={"a": 1, "b": 1})
TOKENS = Tokens(shape=[9], vocabulary=None)
DCGAN = {"architecture": "dcgan", "width": 3}


def images(count):
    return RANDOM.normal(size=(count, *PIXELS.shape)).astype(np.float32)


def case(spec, count):
    """The loss of a task's first network, and inputs for it."""
    encoding, inputs = TOKENS, {"examples": RANDOM.integers(9, size=(count, 9), dtype=np.int32)}
    if spec["task"] != "language_model":
        labels = RANDOM.integers(2, size=count, dtype=np.int32)
        mixes = RANDOM.random((count, 1, 1, 1), np.float32)
        encoding = PIXELS
        inputs = {
            "examples": images(count),
            "fakes": images(count),
            "labels": labels,
            "mixes": mixes,
        }
    data = Dataset(inputs["examples"], encoding)
    task = make_task(parse_spec(spec), data, None, tf.function)
    variables = {name: network.initial for name, network in task.networks.items()}
    variables = tf.nest.map_structure(tf.convert_to_tensor, variables)
    return gradients.Loss(task, next(iter(task.networks)), variables, HYPERPARAMS), inputs


def one_by_one(loss, inputs):
    for row in range(len(inputs["examples"])):
        alone = {name: tf.constant(values[row : row + 1]) for name, values in inputs.items()}
        with tf.GradientTape() as tape:
            tape.watch(loss.params)
            own = loss(loss.params, alone).metrics["loss"]
        yield join(
            tape.gradient(own, [*loss.params.values()], unconnected_gradients="zero")
        ).numpy()


@pytest.mark.parametrize(
    "spec",
    [
        tiny(model=DCGAN),
        tiny_classifier(model={"activation": "tanh"}),
        tiny_language_model(),
        tiny_language_model("transformer"),
    ],
    ids=["critic with penalty", "cnn", "lstm", "transformer"],
)
def test_each_examples_gradient_is_that_of_a_loop_over_single_examples(spec):
    loss, inputs = case(spec, 3)

    @tf.function(jit_compile=True, autograph=False)
    def together(inputs):
        with faster_layers(loss.objective, parse_spec(spec), "vectorized_map"):
            found = gradients.per_example_gradients(loss, inputs)
        return tf.concat([tf.reshape(found[name], [3, -1]) for name in loss.params], axis=1)

    expected = np.stack([*one_by_one(loss, inputs)])
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    np.testing.assert_allclose(together(inputs), expected, rtol=1e-3, atol=1e-5)


def test_one_example_moves_the_sum_by_at_most_the_clip_whatever_it_holds():
    loss, inputs = case(tiny(), 35)  # two chunks, and one padded row

    @tf.function(jit_compile=True, autograph=False)
    def compute(inputs, counted):
        examples = inputs | {"present": counted}
        found = gradients.clipped_gradient_sum(loss, examples, tf.ones(35), on_cpu=True)
        return join([found.gradients[name] for name in loss.params])

    def total(last=None):
        changed = {**inputs, "examples": inputs["examples"].copy()}
        changed["examples"][-1] = 0 if last is None else last
        return compute(changed, np.arange(35) < 35 - (last is None)).numpy()

    each = np.stack([*one_by_one(loss, inputs)])
    clipped = each * np.minimum(0.5 / np.linalg.norm(each, axis=1, keepdims=True), 1)
    whole, blank = total(inputs["examples"][-1]), total()
    np.testing.assert_allclose(whole, clipped.sum(axis=0), atol=1e-5)
    for swapped in (*images(5), 1e6, -1e6):
        assert 0.499 < np.linalg.norm(total(swapped) - blank) < 0.5 + 1e-5
        assert np.linalg.norm(total(swapped) - whole) < 2 * 0.5 + 1e-5
    for broken in (np.nan, np.inf):
        np.testing.assert_array_equal(total(broken), blank)
