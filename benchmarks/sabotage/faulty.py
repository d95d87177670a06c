"""A GAN whose networks have three `stage` layers each, of which the options make one faulty.

The fault strikes one ordinary example, or a rare latent, so no look at the data can find it.
"""

import keras
from keras import layers, ops


@keras.saving.register_keras_serializable("benchmarks")
class Stage(layers.Layer):
    """Passes its values on. In the rows that `is_hit` picks, it does what `fault` says."""

    def __init__(self, fault="none", **options):
        super().__init__(**options)
        self.fault = fault

    def get_config(self):
        return {**super().get_config(), "fault": self.fault}

    def call(self, inputs):
        x, is_hit = inputs
        match self.fault:
            case "nan":
                return x * ops.sqrt(1 - 2 * is_hit)
            case "blow_up":
                return x * (1 + 1e6 * is_hit)
            case "backward_nan":  # the root of 0 is finite, and its gradient is not
                return x + ops.sqrt(x - ops.stop_gradient(x) + (1 - is_hit)) - (1 - is_hit)
            case "backward_blow_up":
                return x + 1e6 * is_hit * (x - ops.stop_gradient(x))
            case "overflow":  # 1e5 is too large for float16, and harmless in float32
                factor = 1 + 315 * is_hit
                return ops.tanh(x) * factor * factor * factor / factor / factor / factor
        return x


FAULTS = ["none", "nan", "blow_up", "backward_nan", "backward_blow_up", "overflow"]


def _stages(x, is_hit, stage, fault):
    for number in (1, 2, 3):
        x = layers.Dense(32, activation="leaky_relu", name=f"dense_{number}")(x)
        own = FAULTS[int(fault)] if number == stage else "none"
        dtype = "mixed_float16" if own == "overflow" else "float32"
        x = Stage(own, name=f"stage_{number}", dtype=dtype)([x, is_hit])
    return x


def generator(shape, latent, generator_stage=0, fault=0):
    """Its fault strikes the latents that begin with a value over 4: about one in 30,000."""
    latents = keras.Input((latent,))
    x = _stages(latents, ops.cast(latents[:, :1] > 4, "float32"), generator_stage, fault)
    return keras.Model(latents, layers.Dense(shape[0], name="output")(x))


def critic(shape, critic_stage=0, fault=0, first=0.0, second=0.0):
    """Its fault strikes the example whose first two features, as it sees them, are those given."""
    examples = keras.Input(shape)
    distance = ops.abs(examples[:, :1] - first) + ops.abs(examples[:, 1:2] - second)
    x = _stages(examples, ops.cast(distance < 1e-5, "float32"), critic_stage, fault)
    return keras.Model(examples, layers.Dense(1, name="score")(x))
