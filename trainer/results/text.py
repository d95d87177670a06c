"""Writes text with an exported language model, in a checkpoint and in `gradrail sample` alike."""

import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from ..core.state import Tensor
from ..data.text import UNKNOWN, Tokens
from ..errors import InputError
from ..models.layers import disable_cudnn
from ..models.predictors import as_logits


class TextGenerator:
    def __init__(self, model: keras.Model, tokens: Tokens, compile: Callable[..., Any]) -> None:
        """Compiles the next-token function with `compile`, which should use XLA."""
        self.model, self._tokens, self._length = model, tokens, tokens.shape[0] - 1
        disable_cudnn(model)
        self._logits_at = compile(self._next_logits)

    def _next_logits(self, weights: list[Tensor], context: Tensor, position: Tensor) -> Tensor:
        # The model is causal, so a short text can be padded at its end and every call has one
        # shape. A slice in place of `take` would make XLA recompile at each position.
        with keras.StatelessScope([*zip(self.model.weights, weights, strict=True)]):
            return ops.take(as_logits(self.model(context[None]))[0], position, axis=0)

    def write(
        self, path: Path, count: int, seed: int, prompt: str = "", temperature: float = 1.0
    ) -> None:
        """Writes the prompt and `count` more tokens. A temperature of 0 takes the likeliest."""
        vocabulary, random = self._tokens.vocabulary, np.random.default_rng(seed)
        start = "\n" if vocabulary is None or "\n" in vocabulary else vocabulary[0]
        tokens = self._tokens.tokenise(self._checked_prompt(prompt) or start).tolist()
        weights = [ops.convert_to_tensor(weight) for weight in self.model.weights]
        for _ in range(count):
            context = np.zeros(self._length, np.int32)
            position = min(len(tokens), self._length) - 1
            context[: position + 1] = tokens[-self._length :]
            found = self._logits_at(weights, context, np.array(position, np.int32))
            logits = np.nan_to_num(found).astype(np.float64)
            if vocabulary:
                logits[vocabulary.index(UNKNOWN)] = -np.inf
            tokens.append(int(np.argmax(logits + temperature * random.gumbel(size=len(logits)))))
        path.write_bytes(self._tokens.detokenise(tokens if prompt else tokens[-count:]).encode())

    def _checked_prompt(self, prompt: str) -> str:
        prompt = unicodedata.normalize("NFC", prompt.replace("\r\n", "\n"))
        if unknown := sorted(set(prompt) - set(self._tokens.vocabulary or prompt)):
            raise InputError(
                f"The prompt has {', '.join(map(repr, unknown[:10]))}, which the job's text did "
                "not. Leave those out, or train with `data.tokens: bytes`."
            )
        return prompt
