"""Turns a record into the tokens that the model sees, and marks those that it is to learn."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gradrail._protocol import TEMPLATE_FILE

from ...errors import InputError
from ..encoding import Array
from ..pretrained import PretrainedFiles
from ..tokenizer import Tokenizer
from .chat_template import PLAIN_TEMPLATE, ChatTemplate, shared_length
from .fields import Form, Message, Record

NO_TEMPLATE = "none"
_QUESTION_CHARACTERS = 1000


class Example(NamedTuple):
    tokens: Array
    is_scored: Array
    question: str = ""
    """What the first scored message answers, to be shown beside a model's answer."""

    def cut_to(self, count: int) -> "Example":
        """Also drops what follows the last scored token. Nothing predicts the first token."""
        end = max(np.flatnonzero(self.is_scored[1:count]) + 2, default=0)
        return self._replace(tokens=self.tokens[:end], is_scored=self.is_scored[:end])


class Formatter:
    def __init__(self, files: PretrainedFiles, chat_template: str | None) -> None:
        self.tokenizer, self._files = Tokenizer.of(files), files
        settings = files.settings("special_tokens_map.json") | files.settings(
            "tokenizer_config.json"
        )
        self._named = {name: text for name, it in settings.items() if (text := _token(name, it))}
        ends = [*self.tokenizer.encode(self._named.get("eos_token", ""))]
        for name in ("generation_config.json", "config.json"):
            ends += np.ravel(files.settings(name).get("eos_token_id", [])).tolist()
        self._ends = [it for it in ends if type(it) is int and 0 <= it < self.tokenizer.size]
        if not self._ends:
            raise files.problem("names no `eos_token`, so it could never end an answer.")
        self._named.setdefault("eos_token", self.tokenizer.decode(self._ends[:1]))
        self.beginning = self.tokenizer.encode("a", add_special_tokens=True)[:1]
        """The token, if any, that the tokenizer puts before every text."""
        if self.beginning[0] not in self.tokenizer.special.values():
            self.beginning = []
        self.own_template = files.text(TEMPLATE_FILE) or _default(settings.get("chat_template"))
        self._source = None if chat_template == NO_TEMPLATE else chat_template or self.own_template

    def uses_template(self, form: Form) -> bool:
        return form == "chat" or (form == "pair" and bool(self._source))

    @cached_property
    def template(self) -> ChatTemplate:
        try:
            plain = self.tokenizer.decode(self.beginning) + PLAIN_TEMPLATE
            return ChatTemplate(self._source or plain, self._named)
        except ValueError as error:
            own = f"The chat template of {self._files.title}"
            name = own if self._source == self.own_template else "model.chat_template: it"
            raise InputError(f"{name} is not valid Jinja ({error}).") from None

    def example(self, record: Record) -> Example:
        encode, messages = self.tokenizer.encode, record.messages
        if self.uses_template(record.form):
            (text, spans), first, last = self.template.scored_spans(record), [], []
        else:
            before = _joined(messages[:-1])
            text, first, last = before + messages[-1]["content"], self.beginning, self._ends[:1]
            spans = [(len(before), len(text))]
        tokens = encode(text)
        is_scored = np.zeros(len(tokens), bool)
        for start, end in spans:  # a token that lies partly inside is scored
            through = tokens if end == len(text) else encode(text[:end])
            shared = shared_length(through, tokens)
            last_place = shared + (shared < len(through))
            is_scored[shared_length(encode(text[:start]), tokens) : last_place] = True
        question = messages[record.scored[0] - 1]["content"] if record.scored[0] else ""
        return Example(
            np.array([*first, *tokens, *last], np.int32),
            np.concatenate([np.zeros(len(first), bool), is_scored, np.ones(len(last), bool)]),
            question[:_QUESTION_CHARACTERS],
        )

    def prompt(self, form: Form, text: str, system: str | None = None) -> list[int]:
        """Returns the tokens that an answer follows, as they did in training."""
        messages = [{"role": "system", "content": system}] * bool(system)
        messages.append({"role": "user", "content": text})
        if not self.uses_template(form):
            return [*self.beginning, *self.tokenizer.encode(_joined(messages))] or self._ends[:1]
        try:
            return self.tokenizer.encode(self.template.prompt(messages)) or self._ends[:1]
        except ValueError as error:
            raise InputError(f"The prompt {error}.") from None

    def stops(self, form: Form) -> list[int]:
        """Returns the tokens that end an answer. A template may end a turn with one of its own."""
        if not self.uses_template(form):
            return self._ends
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        try:
            tokens, is_scored, _ = self.example(Record("chat", turns, [1]))
        except ValueError:
            return self._ends
        special = set(self.tokenizer.special.values())
        return [
            *dict.fromkeys(
                self._ends + [it for it in tokens[is_scored].tolist() if it in special][-1:]
            )
        ]


def _joined(messages: list[Message]) -> str:
    return "\n\n".join(message["content"] for message in messages)


def _token(name: str, value: Any) -> str | None:
    value = value.get("content") if isinstance(value, dict) else value
    return value if name.endswith("_token") and isinstance(value, str) else None


def _default(templates: Any) -> str | None:
    """A model may have several templates, by name."""
    if isinstance(templates, list):
        named = {it.get("name"): it.get("template") for it in templates if isinstance(it, dict)}
        templates = named.get("default")
    return templates if isinstance(templates, str) else None
