"""Keras's convolutions, computed another way where the usual one is slow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras.layers import Conv2D, Conv2DTranspose

_MAX_IMAGE_CHANNELS = 4


def as_patches(layer: Conv2D, inputs: tf.Tensor) -> tf.Tensor:
    """Convolves by multiplying a matrix of patches with the kernel.

    For the usual operation, `tf.vectorized_map` computes the kernel's gradient in a loop over the
    examples.
    """
    if layer.groups > 1:
        return Conv2D.call(layer, inputs)
    kernel, bias = _weights(layer)
    x, sides = inputs, layer.compute_output_shape(inputs.shape)[1:3]
    spans = [(n - 1) * stride + 1 for n, stride in zip(sides, layer.strides, strict=True)]
    padding = [max(spans[a] + kernel.shape[a] - 1 - x.shape[a + 1], 0) for a in (0, 1)]
    x = tf.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in padding), (0, 0)])
    (height, width), (down, across) = spans, layer.strides
    x = tf.stack([x[:, n : n + height : down] for n in range(kernel.shape[0])], axis=3)
    x = tf.stack([x[:, :, n : n + width : across] for n in range(kernel.shape[1])], axis=4)
    matrix = tf.reshape(kernel, [-1, layer.filters])
    outputs = tf.reshape(x, [-1, matrix.shape[0]]) @ matrix
    return layer.activation(tf.reshape(outputs, [-1, *sides, layer.filters]) + bias)


def fusable(layer: Conv2D, inputs: tf.Tensor) -> tf.Tensor:
    """Given `bias_add`, oneDNN adds the bias and applies the activation as it convolves."""
    if not layer.use_bias or layer.data_format != "channels_last":
        return Conv2D.call(layer, inputs)
    return layer.activation(tf.nn.bias_add(layer.convolution_op(inputs, layer.kernel), layer.bias))


def from_image(layer: Conv2D, inputs: tf.Tensor) -> tf.Tensor:
    """The DCGAN critic's first layer. The gradient penalty needs its transpose, which is slow."""
    if not _is_image(inputs.shape):
        return Conv2D.call(layer, inputs)
    return layer.activation(_downsample(inputs, *_weights(layer)))


def to_image(layer: Conv2DTranspose, inputs: tf.Tensor) -> tf.Tensor:
    """The DCGAN generator's last layer."""
    if not _is_image(layer.compute_output_shape(inputs.shape)):
        return Conv2DTranspose.call(layer, inputs)
    kernel, bias = _weights(layer)
    return layer.activation(_upsample(inputs, kernel) + bias)


def _is_image(shape: Any) -> bool:
    """oneDNN's transposed convolution makes 16 channels at once, and wastes most on 1 or 3.

    The functions below avoid it, for the DCGAN's 4 x 4 kernels at a stride of 2.
    """
    _, height, width, channels = shape
    return bool(channels <= _MAX_IMAGE_CHANNELS and height % 2 == width % 2 == 0)


def _weights(layer: Any) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(weight) for weight in (layer.kernel, layer.bias)]


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _downsample(
    images: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        bias_gradient = tf.raw_ops.BiasAddGrad(out_backprop=upstream)
        return (
            _upsample(upstream, kernel),
            _kernel_gradient(images, kernel, upstream),
            bias_gradient,
        )

    return tf.nn.bias_add(tf.nn.conv2d(images, kernel, 2, "SAME"), bias), gradients


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _upsample(features: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tf.nn.conv2d(upstream, kernel, 2, "SAME"), _kernel_gradient(
            upstream, kernel, features
        )

    return _overlap_patches(tf.stop_gradient(features), tf.stop_gradient(kernel)), gradients


def _kernel_gradient(images: tf.Tensor, kernel: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    return tf.compat.v1.nn.conv2d_backprop_filter(
        images, kernel.shape, features, [1, 2, 2, 1], "SAME"
    )


@tf.function(jit_compile=True, autograph=False)  # type: ignore[untyped-decorator]
def _overlap_patches(features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A transposed convolution: each position makes 4 x 4 pixels, which overlap its neighbours'."""
    (_, height, width, depth), channels = features.shape, kernel.shape[2]
    rows, columns = (tf.reshape(tensor, [-1, depth]) for tensor in (features, kernel))
    patches = tf.matmul(rows, columns, transpose_b=True)
    patches = tf.reshape(patches, [-1, height, width, 2, 2, 2, 2 * channels])
    squares = sum(
        tf.pad(patches[:, :, :, y, :, x], [(0, 0), (y, 1 - y), (x, 1 - x), (0, 0), (0, 0)])
        for y in (0, 1)
        for x in (0, 1)
    )
    shape = [-1, 2 * height + 2, 2 * width + 2, channels]
    return tf.reshape(tf.transpose(squares, [0, 1, 3, 2, 4]), shape)[:, 1:-1, 1:-1]
