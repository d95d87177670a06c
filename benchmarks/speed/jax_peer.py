"""The same as one jitted JAX function with Optax, whose state is donated."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .works import BETAS, CRITIC_STEPS, LEARNING_RATE, PENALTY_WEIGHT, serve

LAYOUT = ("NHWC", "HWIO", "NHWC")


def first_weights(work):
    size, width, chance = math.prod(work.shape), work.width, np.random.default_rng(0)
    if work.architecture == "mlp":
        ends = (work.latent, size), (size, 1)
        shapes = [
            list(itertools.pairwise([first, width, width, width, last])) for first, last in ends
        ]
    else:
        shapes = [
            [(work.latent, 98 * width), (4, 4, 2 * width, width), (4, 4, width, 1)],
            [(4, 4, 1, width), (4, 4, width, 2 * width), (98 * width, 1)],
        ]

    def layer(shape):
        kernel = chance.normal(0, math.prod(shape[:-1]) ** -0.5, shape)
        return jnp.asarray(kernel, jnp.float32), jnp.zeros(shape[-1])

    return [[*map(layer, net)] for net in shapes]


def make_step(work):
    def generate(weights, x):
        for place, (kernel, bias) in enumerate(weights):
            x = jax.nn.relu(x) if place else x
            if kernel.ndim == 4:
                x = x.reshape(len(x), 7, 7, -1) if x.ndim == 2 else x
                x = jax.lax.conv_transpose(x, kernel, (2, 2), "SAME") + bias
            else:
                x = x @ kernel + bias
        return (jnp.tanh(x) if work.shape[1:] else x).reshape(-1, *work.shape)

    def criticise(weights, x):
        for kernel, bias in weights[:-1]:
            if kernel.ndim == 4:
                x = jax.lax.conv_general_dilated(
                    x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT
                )
            else:
                x = x.reshape(len(x), -1) @ kernel
            x = jax.nn.leaky_relu(x + bias, 0.2)
        return x.reshape(len(x), -1) @ weights[-1][0]

    def critic_loss(critic, real, fake, mix):
        slopes = jax.grad(lambda x: criticise(critic, x).sum())(mix * real + (1 - mix) * fake)
        penalty = jnp.mean((jnp.linalg.norm(slopes.reshape(work.batch, -1), axis=1) - 1) ** 2)
        return (
            jnp.mean(criticise(critic, fake) - criticise(critic, real)) + PENALTY_WEIGHT * penalty
        )

    def descend(weights, slots, gradient):
        change, slots = adam.update(gradient, slots)
        return optax.apply_updates(weights, change), slots

    @jax.jit(donate_argnums=0)
    def advance(state, reals):
        generator, critic, key = state
        key, latent_key, mix_key = jax.random.split(key, 3)
        latents = jax.random.normal(latent_key, (CRITIC_STEPS + 1, work.batch, work.latent))
        mixes = jax.random.uniform(mix_key, (CRITIC_STEPS, work.batch, *[1] * len(work.shape)))
        for n in range(CRITIC_STEPS):
            fake = generate(generator[0], latents[n])
            critic = descend(*critic, jax.grad(critic_loss)(critic[0], reals[n], fake, mixes[n]))
        loss, gradient = jax.value_and_grad(
            lambda weights: -criticise(critic[0], generate(weights, latents[-1])).mean()
        )(generator[0])
        return (descend(*generator, gradient), critic, key), loss

    adam, data, chance = optax.adam(LEARNING_RATE, *BETAS), work.data(), np.random.default_rng(0)
    state = (*((weights, adam.init(weights)) for weights in first_weights(work)), jax.random.key(0))

    def step():
        nonlocal state
        state, loss = advance(
            state, data[chance.integers(len(data), size=(CRITIC_STEPS, work.batch))]
        )
        return float(loss)

    return step


if __name__ == "__main__":
    serve(make_step)
