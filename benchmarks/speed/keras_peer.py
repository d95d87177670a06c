"""WGAN-GP as one `tf.function` over Keras. The second argument is `xla` or `plain`."""

import math

import keras
import tensorflow as tf
from keras import layers

from .works import BETAS, CRITIC_STEPS, LEARNING_RATE, PENALTY_WEIGHT, main


def networks(work):
    if work.architecture == "mlp":
        last = layers.Dense(math.prod(work.shape), "tanh" if work.shape[1:] else None)
        generator = [
            *(layers.Dense(work.width, "relu") for _ in range(3)),
            last,
            layers.Reshape(work.shape),
        ]
        critic = [layers.Flatten()]
        for _ in range(3):
            critic += [layers.Dense(work.width), layers.LeakyReLU(0.2)]
    else:
        generator = [
            layers.Dense(7 * 7 * 2 * work.width, "relu"),
            layers.Reshape((7, 7, 2 * work.width)),
            layers.Conv2DTranspose(work.width, 4, 2, "same", activation="relu"),
            layers.Conv2DTranspose(1, 4, 2, "same", activation="tanh"),
        ]
        critic = []
        for width in (work.width, 2 * work.width):
            critic += [layers.Conv2D(width, 4, 2, "same"), layers.LeakyReLU(0.2)]
        critic.append(layers.Flatten())
    return (
        keras.Sequential([keras.Input((work.latent,)), *generator]),
        keras.Sequential([keras.Input(work.shape), *critic, layers.Dense(1, use_bias=False)]),
    )


def make_trainer(work, mode):
    generator, critic = networks(work)
    optimizers = {net: keras.optimizers.Adam(LEARNING_RATE, *BETAS) for net in (generator, critic)}
    for net, optimizer in optimizers.items():
        optimizer.build(net.trainable_weights)
    data = tf.data.Dataset.from_tensor_slices(work.data()).repeat().shuffle(10_000)
    batches = iter(data.batch(work.batch, True).batch(CRITIC_STEPS, True).prefetch(2))

    def descend(net, tape, loss):
        optimizers[net].apply(tape.gradient(loss, net.trainable_weights), net.trainable_weights)

    @tf.function(jit_compile=mode == "xla")
    def step(reals):
        for real in tf.unstack(reals):
            fake = generator(tf.random.normal((work.batch, work.latent)))
            mix = tf.random.uniform((work.batch, *[1] * len(work.shape)))
            between = mix * real + (1 - mix) * fake
            with tf.GradientTape() as tape:
                with tf.GradientTape() as inner:
                    inner.watch(between)
                    scores = critic(between)
                slopes = tf.reshape(inner.gradient(scores, between), (work.batch, -1))
                penalty = tf.reduce_mean((tf.norm(slopes, axis=1) - 1) ** 2)
                loss = tf.reduce_mean(critic(fake) - critic(real)) + PENALTY_WEIGHT * penalty
            descend(critic, tape, loss)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(critic(generator(tf.random.normal((work.batch, work.latent)))))
        descend(generator, tape, loss)
        return loss

    def sample(count):
        return generator(tf.random.normal((count, work.latent))).numpy()

    return lambda: float(step(next(batches))), sample


if __name__ == "__main__":
    main(make_trainer)
