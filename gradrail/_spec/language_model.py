"""The spec of a job that learns to predict the next token of a text."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .base import NUMERIC, Identifier, Positive, Section, as_text, conflict, variant_of
from .custom import CustomModel
from .job import Evaluation, JobSpec
from .pretrained import ModelSource, PretrainedUse, Revision
from .recipes import language_model_recipe
from .uploads import PRETRAINED_FILE, TOKENIZER_FILE

Width = Annotated[int, Field(ge=1, le=8192), NUMERIC]
Depth = Annotated[int, Field(ge=1, le=64), NUMERIC]
Rate = Annotated[float, Field(ge=0, le=0.9), NUMERIC]
_NO_NUL = r"^[^\x00]*$"


class _Network(Section):
    tag: ClassVar[str] = "architecture"
    architecture: str
    sequence_length: Annotated[int, Field(ge=1, le=8192), NUMERIC] = 64
    """The context length: the most tokens from which the next is predicted."""
    revision: Revision | None = None
    """A branch, tag or commit on the hub. The job's first attempt replaces it by the commit."""


class _FromScratch(_Network):
    tokenizer: ModelSource | None = None
    """A pretrained model whose subword tokens to use: a name on the hub, or `{path: FOLDER}`."""


class Lstm(_FromScratch):
    """An embedding, LSTM layers and a linear output."""

    architecture: Literal["lstm"] = "lstm"
    width: Width = 256
    """Units in each layer."""
    depth: Depth = 1
    """LSTM layers."""
    embedding: Width = 64
    """Size of a token's embedding."""
    dropout: Rate = 0.0
    """The share of each layer's outputs that is dropped in training."""


class Transformer(_FromScratch):
    """A decoder-only transformer, with learnt positions and normalisation before each branch."""

    architecture: Literal["transformer"] = "transformer"
    width: Width = 96
    """Size of a token's vector. The hidden layer of a block has four times as many units."""
    depth: Depth = 2
    """Transformer blocks."""
    heads: Annotated[int, Field(ge=1, le=256), NUMERIC] = 4
    """Attention heads, which share `width` equally."""
    dropout: Rate = 0.0
    """The share of the embeddings, and of each branch's outputs, that is dropped in training."""

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            remedy = "Make `width` a multiple of `heads`."
            raise conflict("heads", f"{self.heads} cannot share a width of {self.width}. {remedy}")
        return self


class CustomLanguageModel(CustomModel, _FromScratch):
    """The Keras model that your module's function `model` returns."""


class Lora(Section):
    """Trains a low-rank change to the blocks' linear layers, and freezes all else."""

    rank: Annotated[int, Field(ge=1, le=1024), NUMERIC] = 8
    """The rank of each layer's change."""
    alpha: Positive | None = None
    """The change is multiplied by `alpha / rank`. Left out: twice the rank."""
    dropout: Rate = 0.0
    """The share of the adapter's inputs that is dropped in training."""
    targets: Annotated[
        list[Identifier],
        Field(max_length=20),
        BeforeValidator(lambda it: [] if it == "all-linear" else [it] if type(it) is str else it),
    ] = Field(default=[])
    """The layers to adapt, such as `[q_proj, v_proj]`. Left out: all in the blocks."""

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.alpha else 2.0


class Pretrained(_Network):
    """A pretrained model to fine-tune, of the type Llama, Mistral, Qwen2, Qwen3 or GPT-2."""

    architecture: Literal["pretrained"] = "pretrained"
    pretrained: ModelSource
    """A name on the Hugging Face hub, or `{path: FOLDER}`."""
    sequence_length: Annotated[int, Field(ge=8, le=131_072), NUMERIC] = 256
    """The tokens in one sequence of a batch. A longer example is cut short."""
    lora: Annotated[
        Lora | None, BeforeValidator(lambda it: {} if it is True else None if it is False else it)
    ] = None
    """Left out: every weight is trained."""
    packing: bool = True
    """Whether short examples share a sequence, in which they cannot see each other. With `privacy`
    they never do."""
    chat_template: Annotated[str, Field(max_length=100_000, pattern=_NO_NUL)] | None = None
    """A Jinja template in place of the model's own. With `none`, a completion follows its prompt
    directly."""


class TextEvaluation(Evaluation):
    """When and on what the job is evaluated."""

    prompts: Annotated[
        list[
            Annotated[
                str, Field(min_length=1, max_length=4000, pattern=_NO_NUL), BeforeValidator(as_text)
            ]
        ],
        Field(max_length=16),
        BeforeValidator(lambda it: [it] if isinstance(it, str) else it),
    ] = Field(default=[])
    """What a pretrained model answers at each evaluation. Left out: three held-out prompts."""
    answer_tokens: Annotated[int, Field(ge=0, le=1000), NUMERIC] = 48
    """The most tokens in such an answer; 0 for no answers."""


class LanguageModelSpec(JobSpec):
    """A model that predicts the next token of a text, from scratch or from pretrained weights."""

    networks: ClassVar[tuple[str, ...]] = ("model",)
    data_kinds: ClassVar[tuple[str, ...]] = ("text",)

    task: Literal["language_model"]
    model: Annotated[
        Lstm | Transformer | Pretrained | CustomLanguageModel,
        Field(discriminator="architecture"),
        variant_of("architecture", "lstm"),
    ] = Lstm()
    """The network."""
    eval: TextEvaluation = TextEvaluation()
    """When and on what the job is evaluated."""

    @property
    def pretrained(self) -> PretrainedUse | None:
        if isinstance(model := self.model, Pretrained):
            return PretrainedUse(PRETRAINED_FILE, model.pretrained, model.revision)
        if model.tokenizer:
            return PretrainedUse(TOKENIZER_FILE, model.tokenizer, model.revision)
        return None

    def metric_names(self) -> list[str]:
        names = [*super().metric_names(), *([] if self.privacy else ["accuracy"])]
        return names + ["eval/loss", "eval/perplexity", "eval/accuracy"] * self.has_unseen_data

    def weight_shapes(self) -> Mapping[str, Any]:
        if not isinstance(model := self.model, Pretrained):
            return {**super().weight_shapes(), "data.tokens": self.data.tokens}
        lora = model.lora and model.lora.model_dump(exclude={"dropout"})
        return {"task": self.task, "model.pretrained": model.pretrained, "model.lora": lora}

    @model_validator(mode="after")
    def _the_fields_suit_the_model(self) -> Self:
        use, data = self.pretrained, self.data
        if self.model.revision and not (use and isinstance(use.source, str)):
            raise conflict("model.revision", "is for a model on the hub. Remove it.")
        if use and (data.vocabulary or data.tokens != "characters"):
            field = "data.vocabulary" if data.vocabulary else "data.tokens"
            raise conflict(field, f"cannot go with `{use.field}`, which has its own. Remove it.")
        if isinstance(self.model, Pretrained):
            if self.privacy and not self.model.lora:
                raise conflict(
                    "model.lora",
                    "is required with `privacy`, whose noise would swamp all the weights. Write "
                    "`lora: {rank: 8}`.",
                )
            return self
        for field, is_set in {
            "eval.prompts": self.eval.prompts,
            "data.prompt": data.prompt,
            "data.completion": data.completion,
        }.items():
            if is_set:
                raise conflict(field, "needs `model.pretrained`. Add that, or remove it.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        return language_model_recipe(values) if isinstance(values, dict) else values
