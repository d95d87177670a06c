"""Turns pydantic's errors into messages that name the field, the value and the remedy."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import ValidationError

from gradrail.errors import FieldProblem

from .base import IDENTIFIER_RULE, Section, choices, suggest
from .job import NestedError
from .optimization import Overrides

MAX_PROBLEMS = 20
_BOUNDS = {
    "greater_than": ("small", "above"),
    "greater_than_equal": ("small", "of at least"),
    "less_than": ("large", "below"),
    "less_than_equal": ("large", "of at most"),
}
_REMEDIES = {
    "finite_number": "is not a finite number. Use an ordinary one, such as 1e-4.",
    "float_parsing": "is not a number. Write it as 0.5 or 1e-4, with a decimal point and no unit.",
    "float_type": "is not a number. Write one such as 10, or leave the field out.",
    "int_parsing": "is not a whole number. Write it in digits alone, such as 2000.",
    "int_type": "is not a whole number. Write one such as 10, or leave the field out.",
    "int_from_float": "is not a whole number. Round it.",
    "int_parsing_size": "is too large. Use a smaller number.",
    "string_type": "is not text. Put it in quotes.",
    "bool_parsing": "is neither true nor false. Write one of those.",
    "list_type": "is not a list. Write it as [1, 2, 3].",
}


def show(value: Any) -> str:
    """Formats a value for a message: short, and with no control characters."""
    if value is None:
        return "an empty value"
    return str(value).lower() if isinstance(value, bool) else reprlib.repr(value)


def sections(annotation: Any) -> list[type[Section]]:
    """Returns the sections that a field of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [section for argument in get_args(annotation) for section in sections(argument)]


def variant_name(section: type[Section]) -> str:
    return str(section.model_fields[section.tag].default)


def explain(error: ValidationError, root: type[Section]) -> list[FieldProblem]:
    """Returns the problems of a document that failed validation as `root`."""
    return list(_problems(error, root, (), ()))[:MAX_PROBLEMS]


def plain_message(error: Mapping[str, Any]) -> str:
    """Returns the message for an error whose wording does not depend on its section."""
    kind, value, context = error["type"], show(error.get("input")), error.get("ctx", {})
    if kind == "missing":
        return "is required. Add it."
    if kind in _BOUNDS:
        size, relation = _BOUNDS[kind]
        [bound] = context.values()
        bound = f"{bound:.7g}" if isinstance(bound, float) else bound
        return f"{value} is too {size}. Use a number {relation} {bound}."
    if kind == "string_pattern_mismatch":
        rule = IDENTIFIER_RULE if "A-Z" in context["pattern"] else "no control characters"
        return f"{value} is not allowed. Use {rule}."
    if kind in _REMEDIES:
        return f"{value} {_REMEDIES[kind]}"
    return f"{value} is not allowed. {error['msg']}."


def _problems(
    error: ValidationError, root: type[Section], shown: tuple[str, ...], start: tuple[str, ...]
) -> Iterator[FieldProblem]:
    for item in error.errors(include_url=False):
        kind, context = item["type"], item.get("ctx", {})
        if isinstance(nested := context.get("error"), NestedError):
            yield from _problems(nested.error, root, (nested.network,), (nested.field,))
            continue
        path, owner, held = _locate(root, (*start, *item["loc"]))
        if kind == "conflict":
            path, message = [*path, context["field"]], context["message"]
        elif kind in ("extra_forbidden", "invalid_key"):
            message = f"is not a field here. {_where_it_belongs(path[-1], owner, root)}"
        elif kind == "union_tag_invalid":
            given = item["input"][held[0].tag]
            path = [*path, held[0].tag]
            message = f"{show(given)} is not known. {suggest(given, map(variant_name, held))}"
        elif kind == "literal_error":
            known = map(str, choices(owner.model_fields[path[-1]].annotation))
            message = f"{show(item['input'])} is not known. {suggest(item['input'], known)}"
        elif kind in ("model_type", "model_attributes_type", "dict_type"):
            names = dict.fromkeys(name for section in held for name in section.model_fields)
            fields = f" with any of: {', '.join(names)}" if held else ""
            message = f"{show(item['input'])} is not a mapping. Write {{field: value}}{fields}."
        elif kind == "missing":
            message = f"is required. Add it, as in `{_EXAMPLES.get(path[-1], path[-1] + ': ...')}`."
        else:
            message = plain_message(item)
        parts = (part if part.isprintable() else show(part) for part in (*shown, *path) if part)
        yield FieldProblem(field=".".join(part[:60] for part in parts), message=message)


# What other training tools call a field.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "epochs": "steps",
    "iterations": "steps",
    "n_critic": "critic_steps",
    "clipnorm": "threshold",
    "max_norm": "threshold",
    "ratio": "threshold",
    "image_size": "size",
    "resize": "size",
    "delimiter": "separator",
    "sep": "separator",
    "seq_len": "sequence_length",
    "block_size": "sequence_length",
    "context": "sequence_length",
    "max_grad_norm": "clip",
    "l2_norm_clip": "clip",
    "target": "label",
    "max_length": "sequence_length",
    "max_seq_length": "sequence_length",
    "r": "rank",
    "lora_alpha": "alpha",
    "lora_dropout": "dropout",
    "target_modules": "targets",
    "n_trials": "trials",
    "n_jobs": "parallel",
    "direction": "order",
}
_EXAMPLES = {
    "data": "data: {builtin: digits}",
    "epsilon": "epsilon: 3",
    "pretrained": "pretrained: HuggingFaceTB/SmolLM2-135M",
}


def _locate(
    root: type[Section], location: Sequence[str | int]
) -> tuple[list[str], type[Section], list[type[Section]]]:
    """Returns the field's path as the user wrote it, its section, and the sections it can hold."""
    path: list[str] = []
    owner, held, is_key = root, [root], False
    for part in map(str, location):
        if len(held) > 1 and held[0].tag:  # pydantic puts the chosen variant's name into the path
            held = [section for section in held if variant_name(section) == part]
            continue
        path.append(part)
        if held and not is_key:
            owner = held[0]
            field = owner.model_fields.get(part)
            held = sections(field.annotation) if field else []
        is_key = part in ("targets", "columns", "space") and not is_key
    return path, owner, held


def _where_it_belongs(name: str, owner: type[Section], root: type[Section]) -> str:
    if ":" in name:
        return "Put a space after the colon."
    if "." in name:
        parent, _, child = name.partition(".")
        return f"Write a path as nested mappings: {{{show(parent)}: {{{show(child)}: ...}}}}."
    if name == "search":
        return "Start a search with `gradrail search`, or post it beside `spec` to /groups."
    if (usual := _OTHER_NAMES.get(name.lower())) in owner.model_fields:
        return f"Did you mean `{usual}`?"
    name = usual or name
    homes = [
        (field, section)
        for field, info in root.model_fields.items()
        for section in sections(info.annotation)
        if name in section.model_fields and section is not Overrides
    ]
    siblings = [s for field, s in homes if owner in sections(root.model_fields[field].annotation)]
    if siblings:
        variants = " or ".join(f"`{s.tag}: {variant_name(s)}`" for s in siblings)
        remedy = f"Remove it, or change `{owner.tag}`."
        return f"It goes with {variants}, not `{variant_name(owner)}`. {remedy}"
    if name in root.model_fields:
        return "Move it to the top level of the spec."
    if homes:
        home = homes[0][0]
        return f"Did you mean `{home}.{name}`? Write it as `{home}: {{{name}: ...}}`."
    return suggest(name, owner.model_fields)
