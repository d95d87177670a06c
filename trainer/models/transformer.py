"""A decoder-only transformer."""

import keras
from keras.layers import Dense, LayerNormalization, MultiHeadAttention

from gradrail._spec.language_model import Transformer

from .layers import LayerFactory

_EMBEDDING_STDDEV = 0.3


def transformer(config: Transformer, vocabulary_size: int, make: LayerFactory) -> keras.Model:
    inputs, width = keras.Input((None,), dtype="int32", name="tokens"), config.width
    positions = keras.ops.cumsum(keras.ops.ones_like(inputs), axis=1) - 1
    x = make.embedding(vocabulary_size, width, _EMBEDDING_STDDEV, name="embedding")(inputs)
    length = config.sequence_length
    x += make.embedding(length, width, _EMBEDDING_STDDEV, name="position_embedding")(positions)
    x = make.dropout(x, config.dropout)
    for block in (f"block_{number}" for number in range(1, config.depth + 1)):
        normed = LayerNormalization(dtype=make.dtype, name=f"{block}_attention_norm")(x)
        # Without biases: the gradient of the keys' is rounding noise, which Adam would blow up.
        sizes = config.heads, width // config.heads
        attend = make.layer(MultiHeadAttention, *sizes, use_bias=False, name=f"{block}_attention")
        # Unless asked for its scores, Keras makes a mask of their whole size. That is a constant,
        # which TensorFlow would work out in the host's memory as it compiles.
        attended = attend(normed, normed, use_causal_mask=True, return_attention_scores=True)[0]
        x += make.dropout(attended, config.dropout)
        for kernel in attend.weights:  # Keras gives all four the same seed, and so the same values
            kernel.assign(keras.random.normal(kernel.shape, 0, width**-0.5, seed=make.next_seed()))
        normed = LayerNormalization(dtype=make.dtype, name=f"{block}_mlp_norm")(x)
        hidden = make.layer(Dense, 4 * width, activation="relu", name=f"{block}_mlp_in")(normed)
        branch = make.layer(Dense, width, name=f"{block}_mlp_out")(hidden)
        x += make.dropout(branch, config.dropout)
    x = LayerNormalization(dtype=make.dtype, name="output_norm")(x)
    return keras.Model(inputs, make.layer(Dense, vocabulary_size, name="output")(x), name="model")
