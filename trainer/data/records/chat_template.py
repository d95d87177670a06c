"""Renders a chat template in Jinja's sandbox, and finds the assistant's part of the text."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .fields import Message, Record

# For a model that has no template of its own.
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '' }}{{ '\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt else '' }}"
)
# A template that writes the date gets this one, so that a resumed job sees the same tokens.
_DATE = date(2025, 1, 1)
# Unicode reserves these for a program's internal use.
_OPEN, _CLOSE, _STAND_IN = "\ufdd0", "\ufdd1", "\ufdd2"
Span = tuple[int, int]


class ChatTemplate:
    """It raises a `ValueError` for what it cannot compile or render."""

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.source = source
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _refuse, "strftime_now": _DATE.strftime}
        try:
            self._template = environment.from_string(source, special_tokens)
        except (TemplateError, RecursionError) as error:
            raise ValueError(str(error)) from None

    def prompt(self, messages: list[Message], tools: list[Any] | None = None) -> str:
        """Returns the chat up to where the assistant's next message begins."""
        return _unmarked(self._render(messages, tools, add_generation_prompt=True))

    def scored_spans(self, record: Record) -> tuple[str, list[Span]]:
        """Returns the chat's text, and where each scored message lies in it with its ending."""
        marked = self._render(record.messages, record.tools)
        text, turns = _unmarked(marked), [*_assistant_turns(record.messages)]
        self._check_nothing_is_lost(record, text)
        if len(spans := [*_marked_spans(marked)]) == len(turns):
            return text, [it for n, it in zip(turns, spans, strict=True) if n in record.scored]
        return text, [self._span(record, text, place) for place in record.scored]

    def _span(self, record: Record, text: str, place: int) -> Span:
        messages, tools = record.messages[: place + 1], record.tools
        through = _unmarked(self._render(messages, tools))
        before = self.prompt(messages[:-1], tools) if place else through + " "
        if text.startswith(through) and through.startswith(before):
            return len(before), len(through)
        # Some templates write a turn differently once others follow it. Then it is found by what
        # surrounds a stand-in for it.
        stand_in = [*messages[:-1], {"role": "assistant", "content": _STAND_IN}]
        whole = _unmarked(self._render(stand_in + record.messages[place + 1 :], tools))
        head, is_found, tail = whole.partition(_STAND_IN)
        if not is_found:
            raise ValueError(f"loses message {place + 1} in the chat template")
        ending = _unmarked(self._render(stand_in, tools)).partition(_STAND_IN)[2]
        rest = tail[shared_length(ending, tail) :]
        return shared_length(head, text), len(text) - shared_length(rest[::-1], text[::-1])

    def _check_nothing_is_lost(self, record: Record, text: str) -> None:
        remedy = "the chat template leaves out. Give another in `model.chat_template`"
        if any(
            it["content"].strip() not in text for it in record.messages if it["role"] == "system"
        ):
            raise ValueError(f"has a system message that {remedy}")
        bare = [{k: v for k, v in it.items() if k != "tool_calls"} for it in record.messages]
        has_calls = any(it.get("tool_calls") for it in record.messages)
        if has_calls and _unmarked(self._render(bare, record.tools)) == text:
            raise ValueError(f"has tool calls that {remedy}")

    def _render(self, messages: list[Message], tools: list[Any] | None, **options: bool) -> str:
        given = {"messages": messages, "tools": tools, "add_generation_prompt": False}
        try:
            return self._template.render(given | options)
        except Exception as error:  # a template is a program, which may fail in any way
            raise ValueError(f"is refused by the chat template ({error!s:.200})") from None


class _Generation(Extension):
    """`{% generation %}`, by which a template marks the assistant's part itself."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_marked"), [], [], body)

    def _marked(self, caller: Callable[[], str]) -> str:
        return f"{_OPEN}{caller()}{_CLOSE}"


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Returns how many of their first items are equal."""
    count = min(len(one), len(other))
    if one[:count] == other[:count]:
        return count
    return next(place for place in range(count) if one[place] != other[place])


def _assistant_turns(messages: list[Message]) -> Iterator[int]:
    return (place for place, message in enumerate(messages) if message["role"] == "assistant")


def _marked_spans(marked: str) -> Iterator[Span]:
    before, *parts = marked.split(_OPEN)
    start = len(_unmarked(before))
    for part in parts:
        yield start, start + len(part.partition(_CLOSE)[0])
        start += len(_unmarked(part))


def _unmarked(text: str) -> str:
    return text.replace(_OPEN, "").replace(_CLOSE, "")


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
