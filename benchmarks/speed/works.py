"""The networks that every trainer is timed on, and how a peer is driven.

Peers run in another environment, so this imports nothing but NumPy.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

CRITIC_STEPS, PENALTY_WEIGHT, LEARNING_RATE, BETAS = 5, 10.0, 1e-4, (0.5, 0.9)


class Work(NamedTuple):
    architecture: str
    shape: tuple
    width: int
    latent: int
    batch: int
    images: str = ""
    """An `.npy` file of real ones, from -1 to 1."""

    def data(self):
        """Values change no timing, so long as they are finite."""
        if self.images:
            return np.load(self.images)
        return np.random.default_rng(0).uniform(-1, 1, (2048, *self.shape)).astype(np.float32)

    @property
    def examples(self):
        """The real examples in one step."""
        return CRITIC_STEPS * self.batch

    def flops(self):
        """Counts the operations of the matrix multiplications that one step needs."""
        size, width = int(np.prod(self.shape)), self.width
        if self.architecture == "mlp":
            critic = [size * width, width**2, width**2, width]
            generator = [self.latent * width, width**2, width**2, width * size]
        else:
            layers = [14 * 14 * 16 * width, 7 * 7 * 16 * 2 * width**2]
            critic = [*layers, 7 * 7 * 2 * width]
            generator = [self.latent * 7 * 7 * 2 * width, *layers[::-1]]
        # Real and fake take three passes each and the penalty four. No input's gradient is needed.
        critic_update = 10 * sum(critic) - 2 * critic[0] + sum(generator)
        generator_update = 3 * sum(generator) - generator[0] + 2 * sum(critic)
        return 2 * self.batch * (CRITIC_STEPS * critic_update + generator_update)


WORKS = {
    "mlp": Work("mlp", (2,), 512, 2, 256),
    "dcgan": Work("dcgan", (28, 28, 1), 32, 64, 64),
    "digits": Work("mlp", (8, 8, 1), 128, 32, 64),
}


def serve(make_step):
    """Each line of input gives seconds to train for, and is answered with steps a second."""
    step = make_step(WORKS[sys.argv[1]], *sys.argv[2:])
    for _ in range(3):
        step()
    print("ready", flush=True)
    for line in sys.stdin:
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < float(line):
            step()
            count += 1
        print(count / (time.perf_counter() - began), flush=True)


def race(make_trainer, mode=()):
    """Trains the DCGAN on real images, and saves ten sets of samples, each named by its time."""
    _, images, steps, folder = sys.argv[1:5]
    step, sample = make_trainer(WORKS["dcgan"]._replace(images=images), *mode)
    for _ in range(10):
        for _ in range(int(steps) // 10):
            step()
        np.save(Path(folder, f"{time.time()}.npy"), sample(2000))


def main(make_trainer):
    """The arguments are a work's name, or else `race IMAGES STEPS FOLDER`, and then any mode."""
    if sys.argv[1] == "race":
        race(make_trainer, sys.argv[5:])
    else:
        serve(lambda *given: make_trainer(*given)[0])
