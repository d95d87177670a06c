"""A user's module of ordinary Keras classifiers, which the option `kind` chooses among."""

import keras
import numpy as np
from keras import applications, layers, ops, regularizers

CLASSES, TOKENS = 4, 50


def application(make, **more):
    return lambda shape, outputs: make(weights=None, input_shape=shape, classes=outputs, **more)


def stack(*hidden):
    """Each of `hidden` makes a layer."""
    return lambda shape, outputs: keras.Sequential(
        [keras.Input(shape), *(make() for make in hidden), layers.Dense(outputs)]
    )


def attention(shape, outputs, width=32):
    x = layers.Embedding(TOKENS, width)(inputs := keras.Input(shape, dtype="int32"))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, width // 2)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(2 * width, "gelu")(x)))
    return keras.Model(inputs, layers.Dense(outputs)(layers.GlobalAveragePooling1D()(x)))


def two_inputs(shape, outputs):
    image, tokens = keras.Input(shape["image"]), keras.Input(shape["tokens"], dtype="int32")
    seen = layers.GlobalMaxPooling2D()(layers.Conv2D(8, 3, activation="relu")(image))
    read = layers.GlobalAveragePooling1D()(layers.Embedding(TOKENS, 8)(tokens))
    logits = layers.Dense(outputs)(layers.Concatenate()([seen, read]))
    return keras.Model({"image": image, "tokens": tokens}, logits)


class Subclassed(keras.Model):
    def __init__(self, shape, outputs):
        super().__init__()
        self.hidden, self.norm = layers.Dense(16, "tanh"), layers.BatchNormalization()
        self.head = layers.Dense(outputs)

    def call(self, x, training=False):
        x = self.hidden(x)
        self.add_loss(0.1 * ops.mean(ops.square(x)))
        return self.head(self.norm(x, training=training))


def embedding(**more):
    return lambda: layers.Embedding(TOKENS, 16, **more)


# For each kind, what its inputs are, and what makes its model.
KINDS = {
    "mlp": ("points", stack(lambda: layers.Dense(256, "relu"), lambda: layers.Dense(256, "relu"))),
    "cnn": (
        "images",
        stack(
            lambda: layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D,
            lambda: layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D,
            layers.Flatten,
        ),
    ),
    "depthwise": (
        "images",
        stack(
            lambda: layers.Conv2D(16, 3, 2, use_bias=False),
            layers.BatchNormalization,
            layers.ReLU,
            lambda: layers.DepthwiseConv2D(3, activation="relu"),
            lambda: layers.SeparableConv2D(32, 3, 2, activation="relu"),
            layers.GlobalAveragePooling2D,
        ),
    ),
    "dropout": (
        "images",
        stack(
            lambda: layers.Conv2D(16, 3, activation="relu"),
            lambda: layers.Dropout(0.25),
            layers.MaxPooling2D,
            layers.Flatten,
        ),
    ),
    "attention": ("tokens", attention),
    "gru": ("tokens", stack(embedding(), lambda: layers.GRU(32))),
    "masked_lstm": (
        "tokens",
        stack(embedding(mask_zero=True), lambda: layers.Bidirectional(layers.LSTM(8))),
    ),
    "regularised": (
        "points",
        stack(
            lambda: layers.Dense(16, "relu", trainable=False),
            lambda: layers.Dense(16, kernel_regularizer=regularizers.L1L2(1e-3, 1e-2)),
            lambda: layers.Dense(16, activity_regularizer=regularizers.L2(1e-2)),
            lambda: layers.Dense(16, "tanh", kernel_constraint=keras.constraints.MaxNorm(0.9)),
        ),
    ),
    "spectral": ("points", stack(lambda: layers.SpectralNormalization(layers.Dense(16, "tanh")))),
    "subclassed": ("points", Subclassed),
    "two_inputs": ("both", two_inputs),
    "vgg16": ("images", lambda shape, outputs: on_top(applications.VGG16, shape, outputs)),
    "mobilenet_v2": ("images", application(applications.MobileNetV2, alpha=0.35)),
    "resnet50": ("images", application(applications.ResNet50)),
}


def on_top(make, shape, outputs):
    base = make(include_top=False, weights=None, input_shape=shape, pooling="avg")
    return keras.Sequential([base, layers.Dense(outputs, "softmax")])


def model(shape, outputs, kind):
    return KINDS[kind][1](shape, outputs)


def dataset(kind, examples=48):
    random = np.random.default_rng(0)
    labels = np.arange(examples) % CLASSES
    inputs = {
        "points": random.standard_normal((examples, 20), np.float32),
        "images": random.random((examples, 32, 32, 3), np.float32),
        "tokens": random.integers(1, TOKENS, (examples, 24), dtype=np.int32),
    }
    inputs["tokens"][::2, 16:] = 0
    inputs["tokens"][:, 0] = labels + 1
    inputs["points"][:, 0] += labels
    inputs["images"][..., 0] += labels[:, None, None] / 8
    inputs["both"] = {"image": inputs["images"], "tokens": inputs["tokens"]}
    return inputs[KINDS[kind][0]], labels
