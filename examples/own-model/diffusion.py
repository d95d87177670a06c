"""A small diffusion model that predicts the clean image, sampled by DDIM (Song et al. 2021)."""

import math

import keras
from keras import layers, ops


def model(shape, width=256, blocks=3):
    noisy, time = keras.Input(shape), keras.Input((1,))
    angles = time * ops.exp(ops.linspace(0.0, 4.0, 16))
    when = layers.Dense(width, "silu")(ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=1))
    x = layers.Dense(width)(layers.Flatten()(noisy))
    for _ in range(blocks):
        hidden = layers.Dense(width, "silu")(layers.LayerNormalization()(x) + when)
        x = x + layers.Dense(width)(hidden)
    clean = layers.Dense(math.prod(shape), "tanh")(layers.LayerNormalization()(x))
    return keras.Model([noisy, time], layers.Reshape(shape)(clean))


def shares(time):
    """Returns how much of the image, and how much noise, there is at a time from 0 to 1."""
    angle = ops.reshape(time, (-1, 1, 1, 1)) * math.pi / 2
    return ops.cos(angle), ops.sin(angle)


def loss(model, inputs, labels):
    time = keras.random.uniform((ops.shape(inputs)[0], 1))
    signal, noise = shares(time)
    noisy = signal * inputs + noise * keras.random.normal(ops.shape(inputs))
    return ops.mean(ops.square(model([noisy, time]) - inputs), axis=(1, 2, 3))


def sample(model, n, sampling_steps=20):
    x = keras.random.normal((n, *model.input_shape[0][1:]))
    for step in range(sampling_steps, 0, -1):
        time = ops.full((n, 1), step / sampling_steps)
        signal, noise = shares(time)
        next_signal, next_noise = shares(time - 1 / sampling_steps)
        clean = model([x, time])
        x = next_signal * clean + next_noise * (x - signal * clean) / noise
    return x
