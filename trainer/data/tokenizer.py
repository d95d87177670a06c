"""A pretrained model's subword tokenizer."""

import json
from collections.abc import Sequence
from typing import Any

from .pretrained import PretrainedFiles

DEFINITION_FILE = "tokenizer.json"


class Tokenizer:
    def __init__(self, definition: str) -> None:
        """`definition` is the text of a tokenizer.json."""
        import tokenizers  # only jobs with subword tokens need it

        self.definition, parts = definition, json.loads(definition)
        unlimited = json.dumps(parts | {"padding": None, "truncation": None})
        loaded: Any = tokenizers.Tokenizer.from_str(unlimited)
        # `transformers` needs a release from before 1.0, which has no `compile`.
        self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        self.size: int = max(self._tokenizer.get_vocab().values()) + 1
        self.special: dict[str, int] = {
            it["content"]: it["id"] for it in parts.get("added_tokens") or () if it["special"]
        }

    @classmethod
    def of(cls, files: PretrainedFiles) -> "Tokenizer":
        if not (definition := files.text(DEFINITION_FILE)):
            raise files.problem(
                f"has no {DEFINITION_FILE}. `AutoTokenizer`'s `save_pretrained` writes one."
            )
        try:
            return cls(definition)
        except Exception as error:  # the library raises no narrower type
            raise files.problem(
                f"has a {DEFINITION_FILE} that is damaged ({error!s:.200})."
            ) from None

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = False) -> str:
        known = [int(it) for it in ids if it < self.size]  # a model's output may be padded
        return str(self._tokenizer.decode(known, skip_special_tokens=skip_special_tokens))
