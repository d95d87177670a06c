"""`model.fit` on arrays in memory, with Keras's defaults. Its argument is a kind of model."""

import sys
import time

import keras

from tests.support import architectures

from .own_models import BATCH, EXAMPLES, LEARNING_RATE


class Turns(keras.callbacks.Callback):
    """Reads a number of seconds, trains for so long, and prints its steps a second."""

    steps, began, seconds = 0, None, 0.0

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        now = time.perf_counter()
        is_warm = self.steps > 5  # the first steps trace the model
        if now - self.began > self.seconds if self.began else is_warm:
            print(self.steps / (now - (self.began or 0)), flush=True)
            self.seconds = float(sys.stdin.readline())
            self.steps, self.began = 0, time.perf_counter()


kind = sys.argv[1]
inputs, labels = architectures.dataset(kind, EXAMPLES)
model = architectures.model(inputs.shape[1:], architectures.CLASSES, kind)
is_softmax = getattr(model.layers[-1], "activation", None) is keras.activations.softmax
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=not is_softmax)
model.compile(keras.optimizers.Adam(LEARNING_RATE), loss, metrics=["accuracy"])
model.fit(inputs, labels, batch_size=BATCH, epochs=10**6, verbose=0, callbacks=[Turns()])
