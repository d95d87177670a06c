"""The Wasserstein GAN, with a gradient penalty or with weight clipping."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gradrail._spec.wgan import GradientPenalty, WganSpec

from .. import evaluation, pictures
from ..data.dataset import Dataset
from ..networks import ARCHITECTURES
from ..networks.layers import Kit, stack
from ..step.randomness import Draws
from .base import Controls, Task, Weights

EXPORTED_SAMPLES = 2000
_SAMPLING_BATCH = 500
# Inside the root, so that a zero input gradient has a derivative of zero and not NaN.
_NORM_EPSILON = 1e-12


def input_gradient_norms(critic: Callable[[tf.Tensor], tf.Tensor], points: tf.Tensor) -> tf.Tensor:
    """The norm of the critic's gradient at each point, over all axes but the first."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(points)
        scores = critic(points)
    gradients = tape.gradient(scores, points)
    squares = tf.reduce_sum(tf.square(gradients), axis=list(range(1, points.shape.rank)))
    return tf.sqrt(squares + _NORM_EPSILON)


class Wgan(Task):
    def __init__(self, spec: WganSpec, data: Dataset) -> None:
        self._spec, self.data = spec, data
        self._penalised = isinstance(spec.lipschitz, GradientPenalty)
        self._architecture = ARCHITECTURES[spec.model.architecture]
        kit = Kit(spec.seed, spec.precision)
        self.networks = {
            "critic": self._architecture.critic(spec.model, data, kit),
            "generator": self._architecture.generator(spec.model, data, kit),
        }
        self.phases = {"critic": spec.critic_steps, "generator": 1}
        self.batches_per_step = spec.critic_steps
        self.average_decay = {"generator": spec.ema.decay}

    def controls(self, spec: WganSpec) -> dict[str, float]:
        if isinstance(spec.lipschitz, GradientPenalty):
            return {"penalty_weight": spec.lipschitz.weight}
        return {"weight_limit": spec.lipschitz.limit}

    def inputs(self, weights: Weights, batches: tf.Tensor, draws: Draws) -> dict[str, Any]:
        count, latent = self.batches_per_step, self._spec.model.latent
        latents = draws.normal("latent", count + 1, [latent])
        # The generator does not change between critic updates, so one call serves them all.
        fakes = self.call("generator", weights, tf.reshape(latents[:count], [-1, latent]))
        fakes = tf.reshape(fakes, batches.shape)
        mixes = draws.uniform("interpolation", count, [1] * len(self.data.shape))
        return {"critic": (batches, fakes, mixes), "generator": latents[count:]}

    def measure(
        self, network: str, weights: Weights, inputs: Any, controls: Controls
    ) -> dict[str, tf.Tensor]:
        critic = partial(self.call, "critic", weights)
        if network == "generator":
            return {"loss": -critic(self.call("generator", weights, inputs))[:, 0]}
        real, fake, mix = inputs
        real_score, fake_score = tf.split(critic(tf.concat([real, fake], axis=0))[:, 0], 2)
        measures = {
            "loss": fake_score - real_score,
            "wasserstein": real_score - fake_score,
            "critic/real": real_score,
            "critic/fake": fake_score,
        }
        if self._penalised:
            norms = input_gradient_norms(critic, mix * real + (1 - mix) * fake)
            measures["critic/input_grad_norm"] = norms
            measures["penalty"] = tf.square(norms - 1)
            measures["loss"] += controls["penalty_weight"] * measures["penalty"]
        return measures

    def constrain(self, network: str, weights: tf.Tensor, controls: Controls) -> tf.Tensor:
        if network != "critic" or self._penalised:
            return weights
        limit = controls["weight_limit"]
        return tf.clip_by_value(weights, -limit, limit)

    def measure_weights(
        self, network: str, weights: tf.Tensor, controls: Controls
    ) -> dict[str, tf.Tensor]:
        if network != "critic" or self._penalised:
            return {}
        at_limit = tf.cast(tf.abs(weights) >= controls["weight_limit"], tf.float32)
        return {"critic/weights_at_limit": tf.reduce_mean(at_limit)}

    def export(self, weights: Weights, folder: Path) -> None:
        samples = self._sample(weights, EXPORTED_SAMPLES)
        self._exported.save(folder / "model.keras")
        np.save(folder / "samples.npy", samples)
        pictures.draw(samples, self.data).save(folder / "samples.png")

    def evaluate(self, weights: Weights, samples: int) -> dict[str, float]:
        return evaluation.compare(self.data.examples, self._sample(weights, samples))

    @cached_property
    def _exported(self) -> keras.Model:
        """The generator in float32 and in the data's own units, made of plain Keras layers."""
        model = self._architecture.generator(self._spec.model, self.data, Kit(0, "float32"))
        to_units = keras.layers.Rescaling(*self.data.scale_and_offset)
        return stack("generator", model.input_shape[1:], [*model.layers, to_units])

    def _sample(self, weights: Weights, count: int) -> NDArray[np.float32]:
        """Always from the same latents, so that checkpoints can be compared picture by picture."""
        self._exported.set_weights([weight.numpy() for weight in weights["generator"]])
        shape = (count, self._spec.model.latent)
        latents = np.random.default_rng([self._spec.seed, 1]).standard_normal(shape, np.float32)
        chunks = np.split(latents, range(_SAMPLING_BATCH, count, _SAMPLING_BATCH))
        return np.concatenate([self._exported(chunk).numpy() for chunk in chunks])
