"""What a language model's config.json says about its network."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ...data.pretrained import PretrainedFiles
from .rotary import Rotary

Size = Annotated[int, Field(ge=1, le=2**24)]
Depth = Annotated[int, Field(ge=1, le=1000)]
Activation = Literal["silu", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh"]
Config = TypeVar("Config", bound=BaseModel)
_LLAMAS = ("llama", "mistral", "qwen2", "qwen3")
# Where a type's defaults in `transformers` differ from Llama's.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 2**17},
    "qwen2": {"sliding_window": 4096, "max_position_embeddings": 2**15},
    "qwen3": {"sliding_window": 4096, "max_position_embeddings": 2**15, "head_dim": 128},
}


class LlamaConfig(BaseModel):
    """Of every type with rotary positions, RMS normalisation and a gated MLP."""

    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Depth
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Size = 2048
    hidden_act: Activation = "silu"
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_parameters: Rotary
    sliding_window: Size | None = None
    use_sliding_window: bool = False
    max_window_layers: int = 28
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    def window(self, layer: int) -> int | None:
        """Returns how many tokens a layer attends to, if it is not all that came before."""
        if not self.model_type.startswith("qwen"):
            return self.sliding_window if self.model_type == "mistral" else None
        slides = layer >= self.max_window_layers
        if self.layer_types:
            slides = self.layer_types[layer : layer + 1] == ["sliding_attention"]
        return self.sliding_window if self.use_sliding_window and slides else None


class Gpt2Config(BaseModel):
    vocab_size: Size
    hidden_size: Size = Field(alias="n_embd")
    n_inner: Size | None = None
    num_hidden_layers: Depth = Field(alias="n_layer")
    num_attention_heads: Size = Field(alias="n_head")
    max_position_embeddings: Size = Field(1024, alias="n_positions")
    activation_function: Activation = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    tie_word_embeddings: bool = True
    scale_attn_weights: Literal[True] = True
    scale_attn_by_inverse_layer_idx: Literal[False] = False

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def key_heads(self) -> int:
        return self.num_attention_heads

    def window(self, layer: int) -> None:
        return None


DecoderConfig = LlamaConfig | Gpt2Config


def read_decoder_config(files: PretrainedFiles) -> DecoderConfig:
    given = settings_of(files, (*_LLAMAS, "gpt2"))
    config: DecoderConfig
    if given["model_type"] == "gpt2":
        config = checked(files, Gpt2Config, given)
    else:
        given = _DEFAULTS.get(given["model_type"], {}) | given
        config = checked(files, LlamaConfig, given | {"rope_parameters": _rotary(given)})
    if config.num_attention_heads % config.key_heads or not config.head_size:
        raise files.problem("has numbers of heads in its config.json that do not fit together.")
    return config


def settings_of(files: PretrainedFiles, types: tuple[str, ...]) -> dict[str, Any]:
    """Returns the model's config.json, if it is of one of these types."""
    if not (given := files.settings("config.json")):
        raise files.problem(
            "has no config.json. Name a whole model in the format of `transformers`, and not an "
            "adapter or a GGUF file."
        )
    if (found := given.get("model_type")) not in types:
        raise files.problem(
            f"has the architecture {found!r:.60}, which is not supported here. Use a model whose "
            f"`model_type` is one of: {', '.join(types)}. A model's own code is never run."
        )
    if given.get("quantization_config"):
        raise files.problem("is quantised. Use the model that it was made from.")
    return given


def checked(files: PretrainedFiles, kind: type[Config], given: dict[str, Any]) -> Config:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise files.problem(f"is not supported, for its `{field}`: {first['msg']}.") from None


def _rotary(given: dict[str, Any]) -> Any:
    """Older files have these settings in two places, and call the type `type`."""
    if not isinstance(own := given.get("rope_scaling") or given.get("rope_parameters") or {}, dict):
        return own
    return {
        "rope_type": own.get("type", "default"),
        "original_max_position_embeddings": given.get("max_position_embeddings", 2048),
        **{name: given[name] for name in ("rope_theta", "partial_rotary_factor") if name in given},
        **{name: value for name, value in own.items() if value is not None},
    }
