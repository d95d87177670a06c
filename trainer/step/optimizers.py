"""Optimizers as pure functions, with the arithmetic of Keras's.

Keras's own cannot be used: they clip each replica's gradient before the sum, and all-reduce
again whatever they are given.
"""

import tensorflow as tf

from gradrail._spec import optimization as spec

Slots = dict[str, tf.Tensor]


def empty_slots(config: spec.Optimizer, weight: tf.Tensor) -> Slots:
    """The state that the optimizer keeps for these weights."""
    match config:
        case spec.Adam() | spec.AdamW():
            names = ["mean", "mean_square"]
        case spec.RMSprop():
            names = ["mean_square", "velocity"] if config.momentum else ["mean_square"]
        case spec.SGD():
            names = ["velocity"] if config.momentum else []
    return {name: tf.zeros_like(weight) for name in names}


def descend(
    config: spec.Optimizer,
    weight: tf.Tensor,
    gradient: tf.Tensor,
    slots: Slots,
    rate: tf.Tensor,
    count: tf.Tensor,
) -> tuple[tf.Tensor, Slots]:
    """The weight and its slots after update number `count`, counted from 1."""
    match config:
        case spec.Adam():
            change, slots = _adam(config, gradient, slots, rate, count)
        case spec.AdamW():
            weight -= weight * config.weight_decay * rate
            change, slots = _adam(config, gradient, slots, rate, count)
        case spec.RMSprop():
            change, slots = _rmsprop(config, gradient, slots, rate)
        case spec.SGD():
            change, slots = _sgd(config, gradient, slots, rate)
    return weight - change, slots


def _adam(
    config: spec.Adam | spec.AdamW,
    gradient: tf.Tensor,
    slots: Slots,
    rate: tf.Tensor,
    count: tf.Tensor,
) -> tuple[tf.Tensor, Slots]:
    mean = _towards(slots["mean"], gradient, config.beta1)
    mean_square = _towards(slots["mean_square"], tf.square(gradient), config.beta2)
    updates = tf.cast(count, tf.float32)
    rate *= tf.sqrt(1 - config.beta2**updates) / (1 - config.beta1**updates)
    change = rate * mean / (tf.sqrt(mean_square) + config.epsilon)
    return change, {"mean": mean, "mean_square": mean_square}


def _rmsprop(
    config: spec.RMSprop, gradient: tf.Tensor, slots: Slots, rate: tf.Tensor
) -> tuple[tf.Tensor, Slots]:
    mean_square = _towards(slots["mean_square"], tf.square(gradient), config.rho)
    change = rate * gradient / tf.sqrt(mean_square + config.epsilon)
    if not config.momentum:
        return change, {"mean_square": mean_square}
    velocity = config.momentum * slots["velocity"] + change
    return velocity, {"mean_square": mean_square, "velocity": velocity}


def _sgd(
    config: spec.SGD, gradient: tf.Tensor, slots: Slots, rate: tf.Tensor
) -> tuple[tf.Tensor, Slots]:
    change = rate * gradient
    if not config.momentum:
        return change, {}
    velocity = config.momentum * slots["velocity"] + change
    change = config.momentum * velocity + change if config.nesterov else velocity
    return change, {"velocity": velocity}


def _towards(average: tf.Tensor, value: tf.Tensor, decay: float) -> tf.Tensor:
    return average + (value - average) * (1 - decay)
