"""Calls a Keras model as a pure function of its weights, its inputs and a seed."""

from typing import Any

import keras
import tensorflow as tf

from .layers import all_layers


class Caller:
    """In training mode. Frozen weights are constants, and moving statistics are not kept."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._frozen = {id(weight): weight.numpy() for weight in model.non_trainable_weights}
        # What is neither kind of weight is the state of a layer's random numbers.
        self.is_random = len(self._frozen) < len(model.non_trainable_variables)

    def __call__(self, weights: list[tf.Tensor], inputs: Any, seed: tf.Tensor | None) -> tf.Tensor:
        return self.with_state(weights, inputs, seed)[0]

    def with_state(
        self, weights: list[tf.Tensor], inputs: Any, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, dict[int, tf.Tensor]]:
        """Also what the call made of each variable that is not trained, by its `id`."""
        variables = self._model.non_trainable_variables
        given = [
            tf.constant(self._frozen[id(variable)])
            if id(variable) in self._frozen
            else tf.cast(tf.bitwise.bitwise_xor(seed, [place + 1, 0]), variable.dtype)
            for place, variable in enumerate(variables)
        ]
        outputs, state = self._model.stateless_call(weights, given, inputs, training=True)
        return tf.cast(outputs, tf.float32), dict(zip(map(id, variables), state, strict=True))


def load_weights(model: keras.Model, weights: list[tf.Tensor]) -> None:
    for variable, weight in zip(model.trainable_variables, weights, strict=True):
        variable.assign(weight)


def settle_batch_norms(model: keras.Model, inputs: Any) -> None:
    """Sets their moving statistics to those of one large batch, as suits averaged weights."""
    norms = [n for n in all_layers(model) if isinstance(n, keras.layers.BatchNormalization)]
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    _, state = Caller(model).with_state(model.trainable_variables, inputs, tf.constant([0, 0]))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
        for variable in (norm.moving_mean, norm.moving_variance):
            variable.assign(state[id(variable)])
