"""A variational autoencoder (Kingma and Welling 2014) for images."""

import math

import keras
from keras import layers, ops


class Vae(keras.Model):
    def __init__(self, shape, width, latent, **more):
        super().__init__(**more)
        self.latent = latent
        hidden = layers.Dense(width, "relu")
        self.encoder = keras.Sequential(
            [keras.Input(shape), layers.Flatten(), hidden, layers.Dense(2 * latent)], name="encoder"
        )
        logits = [layers.Dense(math.prod(shape)), layers.Reshape(shape)]
        self.decoder = keras.Sequential(
            [keras.Input((latent,)), layers.Dense(width, "relu"), *logits], name="decoder"
        )

    def call(self, images):
        mean, log_variance = ops.split(self.encoder(images), 2, axis=1)
        code = mean + ops.exp(log_variance / 2) * keras.random.normal(ops.shape(mean))
        return self.decoder(code), mean, log_variance


def model(shape, width=256, latent=8):
    return Vae(shape, width, latent)


def loss(model, inputs, labels):
    logits, mean, log_variance = model(inputs)
    pixels = ops.binary_crossentropy((inputs + 1) / 2, logits, from_logits=True)
    reconstruction = ops.sum(pixels, axis=(1, 2, 3))
    kl = ops.sum(ops.square(mean) + ops.exp(log_variance) - log_variance - 1, axis=1) / 2
    return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}


def sample(model, n):
    return 2 * ops.sigmoid(model.decoder(keras.random.normal((n, model.latent)))) - 1
