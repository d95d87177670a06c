"""A model that predicts each token of a text from those before it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import keras
import numpy as np

from gradrail._protocol import WorkerConfig
from gradrail._spec.language_model import LanguageModelSpec, Lstm

from ..core.objective import Inputs, Variables
from ..core.state import Arrays, ModelVariables, Tensor
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..data.text import Tokens
from ..models import lstm
from ..models.layers import LayerFactory, disable_cudnn
from ..models.transformer import transformer
from ..results.files import write_model
from ..results.text import TextGenerator
from .base import Compile, EvalResult
from .supervised import SupervisedTask

EXPORTED_TOKENS = 500
_COUNTED_TOKENS = 2**20
# The most that one batch of an evaluation holds.
_MAX_EVAL_LOGITS, _MAX_EVAL_TOKENS = 2**24, 2**13


class LanguageModel(SupervisedTask):
    trivial_model = "guessing from how often each character or byte occurs"

    def __init__(
        self, spec: LanguageModelSpec, data: Dataset, worker_config: WorkerConfig, compile: Compile
    ) -> None:
        assert isinstance(data.encoding, Tokens)
        self._spec, self._tokens, self._compile = spec, data.encoding, compile
        super().__init__(spec, data, self._build(spec.precision))
        self.accepts_per_example_params = self._is_fused = isinstance(spec.model, Lstm)
        tokens = min(_MAX_EVAL_TOKENS, _MAX_EVAL_LOGITS // self._tokens.size)
        self.eval_batch_size = max(tokens // spec.model.sequence_length, 1)

    def predict(self, variables: ModelVariables, batch: Inputs) -> tuple[Tensor, Tensor, Arrays]:
        tokens, targets = batch["examples"][:, :-1], batch["examples"][:, 1:]
        if isinstance(config := self._spec.model, Lstm) and self._is_fused:
            return lstm.logits(config, variables.params, tokens, self._spec.precision), targets, {}
        unused_seed = np.zeros(2, np.int32)  # Keras's LSTM wants one even with no dropout
        logits, layer_state = self.model(variables, tokens, unused_seed)
        return logits, targets, layer_state

    @contextmanager
    def plain_layers(self) -> Iterator[None]:
        was_fused, self._is_fused = self._is_fused, False
        disable_cudnn(self.model.keras_model)
        try:
            yield
        finally:
            self._is_fused = was_fused

    def count_targets(self, data: Dataset) -> Array:
        every = max(len(data.training) * data.shape[0] // _COUNTED_TOKENS, 1)
        tokens = data.examples[data.training[::every]][:, : data.shape[0]]
        return np.bincount(tokens.ravel(), minlength=self._tokens.size)

    def complete(
        self, result: EvalResult, each: dict[str, Array], variables: Variables
    ) -> EvalResult:
        with np.errstate(over="ignore"):
            result.metrics["eval/perplexity"] = float(np.exp(result.score))
        return result

    def export(self, variables: Variables, folder: Path) -> None:
        self.model.load_into(self._generator.model, variables["model"])
        write_model(folder, self._generator.model, self._tokens)
        self._generator.write(folder / "samples.txt", EXPORTED_TOKENS, self._spec.seed)

    @cached_property
    def _generator(self) -> TextGenerator:
        return TextGenerator(self._build("float32"), self._tokens, self._compile)

    def _build(self, precision: str) -> keras.Model:
        config, make = self._spec.model, LayerFactory(self._spec.seed, precision)
        if isinstance(config, Lstm):
            return lstm.lstm(config, self._tokens.size, make)
        return transformer(config, self._tokens.size, make)
