"""Chooses faster ways to compute the networks. None of them changes the mathematics.

The networks are made of plain Keras layers. While a step is traced, some of those layers are given
another `call`. docs/speed.md says what each replacement gains.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal

import tensorflow as tf
from keras.layers import BatchNormalization, Conv2D, Conv2DTranspose, LeakyReLU

from gradrail._spec import Spec
from gradrail._spec.networks import Dcgan, Mlp

from ...core.batch_share import current_share
from ...core.example_rng import hashing_with
from ...core.objective import Objective
from ...core.stateless import named_layers, replaced_calls
from . import convolutions
from .internals import sums_in_order

# What runs the traced layers. `onednn` is a DCGAN's uncompiled graph on a CPU, `graph` is any other
# uncompiled one, and `vectorized_map` computes each example's own gradient on any device.
Runtime = Literal["onednn", "graph", "vectorized_map", "other"]
UNCOMPILED: tuple[Runtime, ...] = ("onednn", "graph")
# The multiplications in a pass over a batch at which two threads are as fast as one.
_WORTH_TWO_THREADS = 5_000_000
# XLA's compiled step is the usual one. Uncompiled, the matrix multiplications are oneDNN's.
VARIANTS = ("xla", "onednn")


def layer_runtime(
    objective: Objective, spec: Spec, *, on_cpu: bool, jit: bool, variant: str | None = None
) -> Runtime:
    """On a CPU, oneDNN's convolutions are faster than XLA's.

    So a plain DCGAN is left uncompiled, and so is a user's network that has any.
    """
    is_convolutional = on_cpu and spec.custom and not spec.privacy and objective.has_convolutions
    if jit and (is_convolutional or not spec.xla or variant == "onednn"):
        return "graph"
    is_plain = not (spec.privacy or spec.data.conditional or spec.micro_batch_size)
    return "onednn" if on_cpu and jit and isinstance(spec.model, Dcgan) and is_plain else "other"


def limit_threads(spec: Spec, example_shape: Sequence[int]) -> None:
    """Gives a small MLP one thread, as sharing its multiplications takes longer than doing them."""
    if isinstance(model := spec.model, Mlp):
        weights = model.width * (math.prod(example_shape) + (model.depth - 1) * model.width)
        if weights * spec.batch_size < _WORTH_TWO_THREADS:
            with suppress(RuntimeError):  # too late, if TensorFlow has already run something
                tf.config.threading.set_intra_op_parallelism_threads(1)


@contextmanager
def faster_layers(objective: Objective, spec: Spec, runtime: Runtime) -> Iterator[None]:
    """Within this block, layers take their fastest form for `runtime`.

    The other runtimes' convolutions suit only the built-in networks' settings.
    """
    models = [] if spec.custom and runtime != "graph" else objective.networks.values()
    layers = [layer for model in models for layer in named_layers(model.keras_model).values()]
    with replaced_calls(layers, calls_for(runtime)), ExitStack() as stack:
        if runtime == "graph":
            stack.enter_context(sums_in_order())
        if runtime == "graph" and spec.xla:
            stack.enter_context(
                hashing_with(partial(tf.function, jit_compile=True, autograph=False))
            )
        yield


def calls_for(runtime: Runtime) -> dict[type, Callable[..., Any]]:
    return {LeakyReLU: _leaky_relu, **_CALLS[runtime]}


def _leaky_relu(layer: LeakyReLU, inputs: tf.Tensor) -> tf.Tensor:
    """Treats the slopes as constants, which they are wherever they are defined.

    Otherwise the gradient of the WGAN's penalty sends zeros back through the whole forward pass.
    """
    signs = tf.stop_gradient(inputs)  # the operation multiplies `gradients` by the slope at these
    return tf.raw_ops.LeakyReluGrad(gradients=inputs, features=signs, alpha=layer.negative_slope)


def _fused_batch_norm(
    layer: BatchNormalization, inputs: tf.Tensor, training: bool | None = None, mask: Any = None
) -> tf.Tensor:
    """Uncompiled, Keras's own makes a dozen passes over the images, and this makes two or three."""
    is_plain = inputs.shape.rank == 4 and layer.axis in (-1, 3) and inputs.dtype == tf.float32
    is_plain &= mask is None and not getattr(layer, "renorm", False) and layer.epsilon >= 1e-5
    if not (is_plain and training and layer.trainable) or current_share():
        return BatchNormalization.call(layer, inputs, training, mask)
    channels, count = inputs.shape[3], math.prod(inputs.shape[:3])
    scale = tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(channels)
    offset = tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(channels)
    outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
        inputs, scale, offset, epsilon=layer.epsilon
    )
    variance = unbiased * ((count - 1) / count)
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs


_CALLS: dict[Runtime, dict[type, Callable[..., Any]]] = {
    "onednn": {Conv2D: convolutions.from_image, Conv2DTranspose: convolutions.to_image},
    "vectorized_map": {Conv2D: convolutions.as_patches},
    "graph": {Conv2D: convolutions.fusable, BatchNormalization: _fused_batch_norm},
    "other": {},
}
