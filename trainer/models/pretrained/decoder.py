"""The decoder-only transformers: the Llama family and GPT-2."""

from functools import partial
from typing import NamedTuple

import keras
from keras import ops

from ...core.state import Tensor
from .config import DecoderConfig, Gpt2Config, LlamaConfig
from .layers import ACTIVATIONS, Embedding, Linear, Module, Norm, Options, attend, split_heads
from .rotary import Angles, rotate


class Cache(NamedTuple):
    """One block's keys and values so far, as [sequences, key heads, room, head size]."""

    keys: Tensor
    values: Tensor
    filled: Tensor

    def extended(self, keys: Tensor, values: Tensor) -> "Cache":
        start = ops.convert_to_tensor([0, 0, 1, 0], "int32") * self.filled
        return Cache(
            ops.slice_update(self.keys, start, keys),
            ops.slice_update(self.values, start, values),
            self.filled + keys.shape[2],
        )


class Attention(Module):
    def __init__(self, config: DecoderConfig, options: Options, name: str) -> None:
        super().__init__(options, name)
        self._head_size, width = config.head_size, config.hidden_size
        self._norms: list[Norm] = []
        if isinstance(config, Gpt2Config):
            self._inputs = [Linear(options, "c_attn", width, 3 * width, has_bias=True)]
            self._output = Linear(options, "c_proj", width, width, has_bias=True)
            return
        has_bias = config.attention_bias and config.model_type in ("llama", "qwen3")
        linear = partial(Linear, options, has_bias=has_bias or config.model_type == "qwen2")
        queries, keys = (
            it * config.head_size for it in (config.num_attention_heads, config.key_heads)
        )
        sizes = {"q_proj": queries, "k_proj": keys, "v_proj": keys}
        self._inputs = [linear(name, width, size) for name, size in sizes.items()]
        self._output = Linear(options, "o_proj", queries, width, has_bias=has_bias)
        if config.model_type == "qwen3":
            self._norms = [
                _norm(config, options, it, config.head_size) for it in ("q_norm", "k_norm")
            ]

    def call(
        self, x: Tensor, visible: Tensor, angles: Angles | None, cache: Cache | None
    ) -> tuple[Tensor, Cache | None]:
        parts = [project(x) for project in self._inputs]
        parts = parts if parts[1:] else ops.split(parts[0], 3, axis=-1)
        queries, keys, values = (split_heads(it, self._head_size) for it in parts)
        if self._norms:
            queries, keys = self.cast(self._norms[0](queries)), self.cast(self._norms[1](keys))
        if angles:
            queries, keys = rotate(queries, angles), rotate(keys, angles)
        if cache:
            keys, values, _ = cache = cache.extended(keys, values)
        return self._output(attend(queries, keys, values, visible)), cache


class Mlp(Module):
    def __init__(self, config: DecoderConfig, options: Options) -> None:
        super().__init__(options, "mlp")
        width = config.hidden_size
        if isinstance(config, Gpt2Config):
            inner, self._activation = config.n_inner or 4 * width, config.activation_function
            self._inputs = [Linear(options, "c_fc", width, inner, has_bias=True)]
            self._output = Linear(options, "c_proj", inner, width, has_bias=True)
            return
        inner, self._activation = config.intermediate_size, config.hidden_act
        linear = partial(Linear, options, has_bias=config.mlp_bias and config.model_type == "llama")
        self._inputs = [linear(name, width, inner) for name in ("gate_proj", "up_proj")]
        self._output = linear("down_proj", inner, width)

    def call(self, x: Tensor) -> Tensor:
        first, *gated = (project(x) for project in self._inputs)
        hidden = ACTIVATIONS[self._activation](first)
        return self._output(hidden * gated[0] if gated else hidden)


class Block(Module):
    def __init__(self, config: DecoderConfig, options: Options, number: int) -> None:
        names = "layers", "input_layernorm", "self_attn", "post_attention_layernorm"
        stack, first, attention, second = (
            ("h", "ln_1", "attn", "ln_2") if isinstance(config, Gpt2Config) else names
        )
        super().__init__(options, f"{stack}.{number}")
        self._attention_norm = _norm(config, options, first)
        self._attention = Attention(config, options, attention)
        self._mlp_norm, self._mlp = _norm(config, options, second), Mlp(config, options)

    def call(
        self, x: Tensor, visible: Tensor, angles: Angles | None, cache: Cache | None = None
    ) -> tuple[Tensor, Cache | None]:
        attended, cache = self._attention(
            self._attention_norm(x), visible=visible, angles=angles, cache=cache
        )
        x += ops.cast(attended, "float32")
        return x + ops.cast(self._mlp(self._mlp_norm(x)), "float32"), cache


class Decoder(keras.Model):  # type: ignore[misc]
    """Gives each token's last hidden state. Its logits are that times `output_table`."""

    def __init__(self, config: DecoderConfig, options: Options) -> None:
        super().__init__(name="model", autocast=False)
        is_gpt2, width = isinstance(config, Gpt2Config), config.hidden_size
        self.config, table = config, partial(Embedding, options, width=width)
        self._tokens = table("wte" if is_gpt2 else "embed_tokens", config.vocab_size)
        self._positions = table("wpe", config.max_position_embeddings) if is_gpt2 else None
        self.blocks = [Block(config, options, n) for n in range(config.num_hidden_layers)]
        self.norm = _norm(config, options, "ln_f" if is_gpt2 else "norm")
        self._head = None if config.tie_word_embeddings else table("lm_head", config.vocab_size)
        self.built = True

    def call(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """`positions` count from 0 in each example, and so show where one begins in a sequence."""
        x, angles = self.embed(tokens, positions)
        windows = [*map(self.config.window, range(len(self.blocks)))]
        masks = {it: visibility(positions, tokens.shape[1], 0, it) for it in dict.fromkeys(windows)}
        for block, window in zip(self.blocks, windows, strict=True):
            x, _ = block(x, visible=masks[window], angles=angles)
        return self.norm(x)

    def embed(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Angles | None]:
        if isinstance(config := self.config, LlamaConfig):
            return self._tokens(tokens), config.rope_parameters.angles(positions, config.head_size)
        assert self._positions
        return self._tokens(tokens) + self._positions(positions), None

    @property
    def output_table(self) -> Tensor:
        """[vocabulary, width], in the job's precision."""
        layer = self._head or self._tokens
        return layer.cast(layer.weight)


def visibility(positions: Tensor, keys: int, first_place: Tensor, window: int | None) -> Tensor:
    """Returns which keys each token attends to: those of its own example, up to itself."""
    places = first_place + ops.arange(positions.shape[1], dtype="int32")
    distances = places[:, None] - ops.arange(keys, dtype="int32")
    reach = ops.minimum(positions, window - 1) if window else positions
    return ops.logical_and(distances >= 0, distances <= reach[:, :, None])


def _norm(config: DecoderConfig, options: Options, name: str, width: int | None = None) -> Norm:
    width = width or config.hidden_size
    if isinstance(config, Gpt2Config):
        return Norm(options, name, width, config.layer_norm_epsilon, is_centred=True)
    return Norm(options, name, width, config.rms_norm_eps, is_centred=False)
