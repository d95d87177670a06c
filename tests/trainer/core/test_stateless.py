import keras
import numpy as np
from keras import layers, ops

from gradrail.trainer.core.example_rng import fixed_seeds
from gradrail.trainer.core.keras_internals import fresh_layer_names
from gradrail.trainer.core.norms import tensor_norm
from gradrail.trainer.core.stateless import StatelessModel

INPUTS = np.random.default_rng(0).normal(5, 1, size=(8, 3)).astype(np.float32)


def stateless(*stack, shape=(3,)):
    model = keras.Sequential([keras.Input(shape), *stack])
    return StatelessModel(model, lambda: model(ops.ones((2, *shape))))


def test_weights_are_named_by_their_layers_whatever_was_built_before():
    def names():
        with fresh_layer_names():
            block = keras.Sequential([layers.Dense(2, use_bias=False, name="a")], name="block")
            model = stateless(layers.Dense(2, name="a"), block, layers.Dense(2, use_bias=False))
        return list(model.initial.params)

    assert names() == names() == ["a/kernel", "a/bias", "block/a/kernel", "dense/kernel"]


def test_frozen_weights_are_arguments_and_layer_state_comes_back():
    model = stateless(
        layers.BatchNormalization(momentum=0.5, name="norm"),
        layers.Dense(1, use_bias=False, trainable=False, name="fixed"),
    )
    params, frozen, layer_state, _ = model.initial
    assert [*params, *frozen] == ["norm/gamma", "norm/beta", "fixed/kernel"]
    outputs, _, after, *_ = model(
        model.initial._replace(frozen={"fixed/kernel": ops.zeros((3, 1))}), INPUTS
    )
    assert (np.any(outputs), np.any(model(model.initial, INPUTS)[0])) == (False, True)
    np.testing.assert_allclose(after["norm/moving_mean"], INPUTS.mean(axis=0) / 2, rtol=1e-5)
    assert not layer_state["norm/moving_mean"].numpy().any()


def test_spectral_normalisation_converges_as_its_state_is_carried():
    dense = layers.Dense(4, use_bias=False, kernel_initializer=keras.initializers.HeNormal(0))
    model = stateless(layers.SpectralNormalization(dense))
    variables = model.initial
    for _ in range(40):
        matrix, _, layer_state, *_ = model(variables, ops.eye(3))
        variables = variables._replace(layer_state=layer_state)
    np.testing.assert_allclose(np.linalg.norm(matrix, 2), 1, rtol=1e-4)


def test_dropout_draws_anew_for_each_seed():
    model = stateless(layers.Dropout(0.5))
    first, same, other = (model(model.initial, INPUTS, fixed_seeds(8, n))[0] for n in (1, 1, 8))
    assert model.draws_random_numbers
    assert np.array_equal(first, same)
    assert not np.allclose(first, other)


def test_a_transposed_convolutions_units_are_its_output_channels():
    model = stateless(layers.Conv2D(5, 2), layers.Conv2DTranspose(7, 2), shape=(4, 4, 3))
    norms = [tensor_norm(model.initial.params[n], axes) for n, axes in model.unit_axes.items()]
    assert [np.size(norm.value) for norm in norms] == [5, 1, 7, 1]


def test_each_attention_head_has_units_of_its_own():
    tokens = keras.Input((4, 6))
    attend = layers.MultiHeadAttention(2, 5, use_bias=False)
    model = StatelessModel(keras.Model(tokens, attend(tokens, tokens)))
    norms = [tensor_norm(model.initial.params[n], axes) for n, axes in model.unit_axes.items()]
    assert [np.size(norm.value) for norm in norms] == [2 * 5, 2 * 5, 2 * 5, 6]
