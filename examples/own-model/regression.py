"""A regression with skip connections, on the diabetes data of Efron et al. 2004."""

import keras
from keras import layers
from sklearn.datasets import load_diabetes


def dataset():
    """It is used only if the spec names no data. Its arrays reach the model unscaled."""
    features, progression = load_diabetes(return_X_y=True)
    return features / features.std(axis=0), progression / 100


def model(shape, outputs, width=32, blocks=2, dropout=0.3):
    inputs = keras.Input(shape)
    x = layers.Dense(width, name="stem")(inputs)
    for block in range(blocks):
        decay = keras.regularizers.L2(1e-3)
        branch = layers.Dense(width, "gelu", kernel_regularizer=decay, name=f"hidden_{block}")(x)
        x = x + layers.Dropout(dropout)(branch)
    return keras.Model(inputs, layers.Dense(outputs, name="output")(x))
