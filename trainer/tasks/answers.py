"""What a fine-tuned model answers to a few fixed prompts, beside its base model."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradrail._spec.language_model import LanguageModelSpec

from ..core.state import Arrays
from ..data.dataset import Dataset
from ..data.records.formatting import Example
from ..data.records.packing import SequenceEncoding, Sequences
from ..errors import InputError
from ..models.pretrained.inference import Inference

_HELD_OUT_PROMPTS, _TEXT_PROMPT_TOKENS, _LOGGED_CHARACTERS = 3, 16, 200
_HEADINGS = {
    "prompt": "Prompt",
    "base": "Base model",
    "answer": "This model",
    "expected": "Held out",
}


class _Prompt(NamedTuple):
    text: str
    tokens: list[int]
    expected: str | None = None


class Answers:
    def __init__(
        self, spec: LanguageModelSpec, data: Dataset, inference: Inference, context: int
    ) -> None:
        assert data.formatter
        assert isinstance(data.encoding, SequenceEncoding)
        self._formatter, self._inference, form = data.formatter, inference, data.encoding.form
        self._most, self._stops = spec.eval.answer_tokens, data.formatter.stops(form)
        self._prompts = [_Prompt(it, data.formatter.prompt(form, it)) for it in spec.eval.prompts]
        if any(len(it.tokens) > context for it in self._prompts):
            raise InputError(f"eval.prompts: one is longer than the model's {context:,} tokens.")
        source, indices = data.unseen_indices(spec.eval.samples)
        sequences = source.examples
        assert isinstance(sequences, Sequences)
        usable = [sequences.examples[it] for it in indices if sequences.sizes[it]]
        self._prompts = self._prompts or [*map(self._of, usable[:_HELD_OUT_PROMPTS])]
        self._of_base: list[str] = []

    def files(self, weights: Arrays, base_weights: Callable[[], Arrays]) -> dict[str, bytes]:
        """Returns the answers as a checkpoint's files, and logs them."""
        if not (self._prompts and self._most):
            return {}
        self._of_base = self._of_base or self._answer(base_weights())
        rows = [
            {"prompt": it.text, "base": base, "answer": answer, "expected": it.expected}
            for it, base, answer in zip(
                self._prompts, self._of_base, self._answer(weights), strict=True
            )
        ]
        for row in rows:
            prompt, answer, base = (
                repr(str(row[it])[:_LOGGED_CHARACTERS]) for it in ("prompt", "answer", "base")
            )
            print(f"To {prompt} it answers {answer}, and its base model {base}.")
        lines = (
            "".join(
                f"{heading}: {row[it]}\n"
                for it, heading in _HEADINGS.items()
                if row[it] is not None
            )
            for row in rows
        )
        return {"answers.json": json.dumps(rows).encode(), "samples.txt": "\n".join(lines).encode()}

    def _of(self, example: Example) -> _Prompt:
        tokens, is_scored, question = example
        start = int(np.flatnonzero(is_scored[1:])[0]) + 1
        if not question:
            start = max(start, min(_TEXT_PROMPT_TOKENS, len(tokens) // 2))
        end = start + int(np.argmin([*is_scored[start : start + self._most], False]))
        given = tokens[:start].tolist()
        return _Prompt(question or self._text(given), given, self._text(tokens[start:end].tolist()))

    def _answer(self, weights: Arrays) -> list[str]:
        prompts = [it.tokens for it in self._prompts]
        return [
            *map(self._text, self._inference.generate(weights, prompts, self._most, self._stops))
        ]

    def _text(self, tokens: list[int]) -> str:
        return self._formatter.tokenizer.decode(tokens, skip_special_tokens=True).strip()
