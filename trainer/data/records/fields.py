"""Makes a chat, a pair or a text of one row, whichever usual names its fields have."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from gradrail._spec.data import Data

Form = Literal["chat", "pair", "text"]
Message = dict[str, Any]

_CHATS = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "instruction", "question", "input")
_COMPLETIONS = ("completion", "output", "response", "answer")
# Beside a prompt of another name, one of these is the rest of it.
_CONTEXTS = ("input", "context")
_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"},
}


class Record(NamedTuple):
    form: Form
    messages: list[Message]
    """A text is one message of the assistant's."""
    scored: list[int]
    """The places of the messages that the model is to learn."""
    tools: list[Any] | None = None


class RecordReader:
    """Its complaints are `ValueError`s, and never quote the data, which may be private."""

    def __init__(self, config: Data) -> None:
        self._prompts = (config.prompt.casefold(),) if config.prompt else _PROMPTS
        self._completions = (config.completion.casefold(),) if config.completion else _COMPLETIONS
        self._is_named = bool(config.prompt or config.completion)

    def is_header(self, names: list[str]) -> bool:
        known = (*_CHATS, *self._prompts, *self._completions, "text")
        return any(name.casefold() in known for name in names)

    def read(self, row: Any) -> Record:
        if isinstance(row, ValueError):
            raise row
        if not isinstance(row, dict | list):
            raise ValueError('is not an object, such as {"prompt": "…", "completion": "…"}')
        fields = _by_lower_name(row if isinstance(row, dict) else {"messages": row})
        if (chat := _first(fields, _CHATS)) and not self._is_named:
            messages = _messages(fields[chat], chat)
            return _chat(messages, range(len(messages)), fields)
        prompt, completion = _first(fields, self._prompts), _first(fields, self._completions)
        if prompt and completion:
            return _pair(fields, prompt, completion)
        if "text" in fields and not (prompt or completion or self._is_named):
            return Record("text", [_message("assistant", _filled(fields["text"], "text"))], [0])
        lacks = "`messages`, `prompt` and `completion`, or `text`"
        if prompt or completion or self._is_named:
            lacks = f"`{self._completions[0] if prompt else self._prompts[0]}`"
        raise ValueError(
            f"has no {lacks}. If yours have other names, give them in `data.prompt` and "
            "`data.completion`"
        )


def _pair(fields: dict[str, Any], prompt: str, completion: str) -> Record:
    if isinstance(fields[prompt], list):
        before, after = _messages(fields[prompt], prompt), fields[completion]
        after = [_message("assistant", after)] if isinstance(after, str) else after
        messages = before + _messages(after, completion)
        return _chat(messages, range(len(before), len(messages)), fields)
    names = (it for it in dict.fromkeys((prompt, *_CONTEXTS)) if it in fields and it != completion)
    parts = [_text(fields[name], name) for name in names]
    if not "".join(parts).strip():
        raise ValueError(f"has an empty `{prompt}`. A record with no prompt goes under `text`")
    messages = [
        *_system(fields),
        _message("user", "\n\n".join(filter(None, parts))),
        _message("assistant", _filled(fields[completion], completion)),
    ]
    return Record("pair", messages, [len(messages) - 1])


def _chat(messages: list[Message], places: Iterable[int], fields: dict[str, Any]) -> Record:
    """A message with `weight: 0` is only context, as in OpenAI's format."""
    scored = [
        n for n in places if messages[n]["role"] == "assistant" and messages[n].get("weight") != 0
    ]
    if not scored:
        raise ValueError("has no message of the role `assistant`, so there is nothing to learn")
    for place in (place for place in scored if not messages[place].get("tool_calls")):
        _filled(messages[place]["content"], f"message {place + 1}")
    tools = _as_list(fields.get("tools"))
    first = [] if messages[0]["role"] == "system" else _system(fields)
    scored = [place + len(first) for place in scored]
    return Record("chat", first + messages, scored, tools if isinstance(tools, list) else None)


def _system(fields: dict[str, Any]) -> list[Message]:
    text = _text(fields.get("system", ""), "system")
    return [_message("system", text)] if text else []


def _messages(given: Any, name: str) -> list[Message]:
    if not isinstance(given := _as_list(given), list):
        raise ValueError(f"has `{name}` that is not a JSON list of messages")
    found = []
    for number, item in enumerate(given, start=1):
        own = _by_lower_name(item) if isinstance(item, dict) else {}
        role = _ROLES.get(str(own.pop("role", None) or own.pop("from", None)).strip().lower())
        content = own.pop("content", own.pop("value", "" if own.get("tool_calls") else None))
        if not role:
            raise ValueError(
                f"has no `role` of system, user, assistant or tool in message {number}"
            )
        if content is None:
            raise ValueError(f"has no `content` in message {number}")
        found.append(_message(role, _text(content, f"message {number}")) | own)
    return found


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _as_list(value: Any) -> Any:
    """In a CSV file, a list is written as JSON."""
    with suppress(ValueError):
        return from_json(value) if isinstance(value, str) else value


def _text(value: Any, name: str) -> str:
    if isinstance(value, list) and all(isinstance(it, dict) and "text" in it for it in value):
        return "".join(_text(it["text"], name) for it in value)
    if not isinstance(value, str | int | float) or value != value:
        raise ValueError(f"has something other than text in `{name}`")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _filled(value: Any, name: str) -> str:
    if not (text := _text(value, name)).strip():
        raise ValueError(f"has an empty `{name}`, so there is nothing to learn")
    return text


def _by_lower_name(row: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().casefold(): value for key, value in row.items() if value is not None}


def _first(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in fields), None)
