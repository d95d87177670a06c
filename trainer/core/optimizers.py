"""Optimizers as pure functions, with the arithmetic of Keras's.

Keras's own cannot be used: they clip each replica's gradient before the sum, and all-reduce
again whatever they are given.
"""

from typing import assert_never

from keras import ops

from gradrail._spec import optimization as spec

from .state import Arrays, Tensor

# One weight's optimizer state, by the slot's name.
_Slots = dict[str, Tensor]


def initial_slots(config: spec.Optimizer, params: Arrays) -> dict[str, Arrays]:
    match config:
        case spec.Adam() | spec.AdamW():
            slots = ["mean", "mean_square"]
        case spec.RMSprop():
            slots = ["mean_square", "velocity"] if config.momentum else ["mean_square"]
        case spec.SGD():
            slots = ["velocity"] if config.momentum else []
    return {slot: {name: ops.zeros_like(p) for name, p in params.items()} for slot in slots}


def apply_gradients(
    config: spec.Optimizer,
    params: Arrays,
    gradients: Arrays,
    slots: dict[str, Arrays],
    learning_rate: Tensor,
    count: Tensor,
) -> tuple[Arrays, dict[str, Arrays]]:
    """Returns the weights and slots after update number `count`, counted from 1."""
    new_params, new_slots = {}, {slot: Arrays() for slot in slots}
    for name, weight in params.items():
        own = {slot: arrays[name] for slot, arrays in slots.items()}
        new_params[name], own = _update(config, weight, gradients[name], own, learning_rate, count)
        for slot, value in own.items():
            new_slots[slot][name] = value
    return new_params, new_slots


def last_change(
    config: spec.Optimizer, gradient: Tensor, slots: _Slots, learning_rate: Tensor, count: Tensor
) -> Tensor:
    """Returns what an update takes from a weight, apart from any decay, given its new slots."""
    match config:
        case spec.Adam() | spec.AdamW():
            count = ops.cast(count, "float32")
            bias_correction = ops.sqrt(1 - config.beta2**count) / (1 - config.beta1**count)
            step = learning_rate * bias_correction * slots["mean"]
            return step / (ops.sqrt(slots["mean_square"]) + config.epsilon)
        case spec.SGD(nesterov=True) if config.momentum:
            return config.momentum * slots["velocity"] + learning_rate * gradient
        case spec.RMSprop() | spec.SGD():
            if config.momentum:
                return slots["velocity"]
            return _plain_step(config, gradient, slots, learning_rate)
    assert_never(config)


def _update(
    config: spec.Optimizer,
    weight: Tensor,
    gradient: Tensor,
    slots: _Slots,
    learning_rate: Tensor,
    count: Tensor,
) -> tuple[Tensor, _Slots]:
    if isinstance(config, spec.AdamW):
        weight = weight - weight * config.weight_decay * learning_rate
    slots = _next_slots(config, gradient, slots, learning_rate)
    return weight - last_change(config, gradient, slots, learning_rate, count), slots


def _next_slots(
    config: spec.Optimizer, gradient: Tensor, slots: _Slots, learning_rate: Tensor
) -> _Slots:
    if isinstance(config, spec.Adam | spec.AdamW):
        return {
            "mean": _moving_average(slots["mean"], gradient, config.beta1),
            "mean_square": _moving_average(
                slots["mean_square"], ops.square(gradient), config.beta2
            ),
        }
    new = {}
    if isinstance(config, spec.RMSprop):
        new["mean_square"] = _moving_average(slots["mean_square"], ops.square(gradient), config.rho)
    if config.momentum:
        step = _plain_step(config, gradient, new, learning_rate)
        new["velocity"] = config.momentum * slots["velocity"] + step
    return new


def _plain_step(
    config: spec.RMSprop | spec.SGD, gradient: Tensor, slots: _Slots, learning_rate: Tensor
) -> Tensor:
    """Returns the change that there would be with no momentum."""
    if isinstance(config, spec.SGD):
        return learning_rate * gradient
    return learning_rate * gradient / ops.sqrt(slots["mean_square"] + config.epsilon)


def _moving_average(average: Tensor, value: Tensor, decay: float) -> Tensor:
    return average + (value - average) * (1 - decay)
