"""A model that predicts each token of a text from those before it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from gradrail._spec.language_model import LanguageModelSpec, Lstm, Transformer

from ..core.objective import Inputs, Variables
from ..core.state import ModelVariables, Tensor
from ..core.stateless import Forward
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..data.text import Tokens
from ..data.tokenizer import DEFINITION_FILE
from ..data.unchanged import INPUTS
from ..errors import InputError
from ..evaluation.assessment import Flaw
from ..evaluation.bigrams import bigram_loss
from ..models import custom, lstm
from ..models.coupling import Trial
from ..models.layers import LayerFactory, disable_cudnn
from ..models.predictors import as_logits
from ..models.transformer import transformer
from ..results.files import write_model
from ..results.text import TextGenerator
from ..user_code.module import UserModule
from .base import Compile, EvalResult
from .cross_entropy import CrossEntropyTask, check_they_are_logits
from .single import Each, Measure

EXPORTED_TOKENS = 500
_COUNTED_TOKENS = 2**20
# The most that one batch of an evaluation holds.
_MAX_EVAL_LOGITS, _MAX_EVAL_TOKENS = 2**24, 2**13


class LanguageModel(CrossEntropyTask):
    trivial_model = "guessing from how often each token occurs"
    _spec: LanguageModelSpec

    def __init__(
        self, spec: LanguageModelSpec, data: Dataset, module: UserModule | None, compile: Compile
    ) -> None:
        self._vocabulary_size = custom.count_outputs(data.encoding)
        self.accepts_per_example_params = self._is_fused = isinstance(spec.model, Lstm)
        tokens = min(_MAX_EVAL_TOKENS, _MAX_EVAL_LOGITS // self._vocabulary_size)
        self.eval_batch_size = max(tokens // spec.model.sequence_length, 1)
        super().__init__(spec, data, module, compile)

    def predict(self, model: Any, batch: Inputs) -> tuple[Tensor, Tensor]:
        tokens, targets = self.arguments(batch)
        return as_logits(model(tokens)), ops.cast(targets, "int32")

    def forward(
        self, variables: ModelVariables, measure: Measure, batch: Inputs, *, training: bool = True
    ) -> Forward:
        if not (isinstance(config := self._spec.model, Lstm) and self._is_fused):
            return super().forward(variables, measure, batch, training=training)
        fused = partial(lstm.logits, config, variables.params, dtype=self._spec.precision)
        if not (training and config.dropout):
            return Forward(measure(fused, batch), None, {}, {}, [])
        dropping = partial(measure, partial(fused, dropout=config.dropout), batch)
        return self.model.run(variables, dropping, batch["seeds"])

    def check_model(self, trial: Trial, title: str) -> None:
        outputs, length = self.try_model(trial), self.arguments(trial.batch)[0].shape[1]
        custom.check_outputs(outputs, [(length, self._vocabulary_size)], title)
        check_they_are_logits(logits := as_logits(outputs), title)
        tokens, half = trial.batch[INPUTS].copy(), (length + 1) // 2
        tokens[:, half:] = (tokens[:, half:] + 1) % self._vocabulary_size
        changed = as_logits(self.try_model(trial, trial.batch | {INPUTS: tokens}))
        if not np.allclose(changed[:, :half], logits[:, :half], 1e-5, 1e-6, equal_nan=True):
            raise InputError(
                f"{title} sees later tokens, so it could copy the one that it should predict. Use "
                '`use_causal_mask=True` in attention, `padding="causal"` in convolutions, and no '
                "`Bidirectional`."
            )

    @contextmanager
    def plain_layers(self) -> Iterator[None]:
        was_fused, self._is_fused = self._is_fused, False
        disable_cudnn(self.model.keras_model)
        try:
            yield
        finally:
            self._is_fused = was_fused

    def count_targets(self, data: Dataset) -> Array:
        return np.bincount(self._some_tokens(data).ravel(), minlength=self._vocabulary_size)

    def complete(self, result: EvalResult, each: Each, variables: ModelVariables) -> EvalResult:
        with np.errstate(over="ignore"):
            result.metrics["eval/perplexity"] = float(np.exp(result.score))
        found = result.assessment
        assert found
        if self.data.is_private or found.flaws or each["targets"].shape[1] < 2:
            return result
        by_pairs = bigram_loss(self._some_tokens(self.data), each["targets"], self._target_shares)
        if (
            found.learning != "learnt"
            or result.score <= (by_pairs + found.trivial["eval/loss"]) / 2
        ):
            return result
        weak = Flaw(
            f"That is far behind a table of which token follows which, whose loss is "
            f"{by_pairs:.3g}. Train for more steps, or try another learning rate.",
            is_weakness=True,
        )
        return result._replace(assessment=found._replace(flaws=[weak]))

    def _some_tokens(self, data: Dataset) -> Array:
        """Returns rows from all over the training data."""
        chosen = data.training[:: max(len(data.training) * data.shape[0] // _COUNTED_TOKENS, 1)]
        if isinstance(data.encoding, Tokens):
            return data.examples[chosen][:, : data.shape[0]]
        random = np.random.default_rng(0)
        batch = data.encoding.batch(data.take(chosen, random), None, random)
        return np.asarray(self.arguments(batch)[1])

    def export(self, variables: Variables, folder: Path) -> None:
        if self._module:
            self.export_own(variables["model"], folder)
        if not isinstance(self.data.encoding, Tokens):  # a `dataset()` has no characters to write
            return
        self.model.load_into(self._generator.model, variables["model"])
        if not self._module:
            write_model(folder, self._generator.model, self.data.encoding)
        if self.data.encoding.tokenizer:
            (folder / DEFINITION_FILE).write_text(self.data.encoding.tokenizer, "utf-8")
        self._generator.write(folder / "samples.txt", EXPORTED_TOKENS, self._spec.seed)

    @cached_property
    def _generator(self) -> TextGenerator:
        assert isinstance(self.data.encoding, Tokens)
        compile = partial(self._compile, xla=self._spec.xla)
        return TextGenerator(self.build("float32"), self.data.encoding, compile)

    def build(self, precision: str) -> keras.Model:
        config, make = self._spec.model, LayerFactory(self._spec.seed, precision)
        if self._module:
            return custom.build_model(self._module, self._spec, self.data.encoding, precision)
        if isinstance(config, Lstm):
            return lstm.lstm(config, self._vocabulary_size, make)
        assert isinstance(config, Transformer)
        return transformer(config, self._vocabulary_size, make)
