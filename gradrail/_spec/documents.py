"""Reads JSON and YAML into plain values, within limits, and edits such documents."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from gradrail.errors import SpecError

from .explain import show
from .extent import MAX_DEPTH, TOO_DEEP, ShallowScanner, check_extent, check_yaml_extent
from .yaml_errors import in_words

MAX_BYTES = 64 * 1024
TOO_LARGE = f"The spec is larger than the limit of {MAX_BYTES // 1024} KiB."
TEXT_FIELDS = (
    *("name", "publish_as", "init_from.job", "code.path", "code.dataset"),
    *(f"data.{field}" for field in ("path", "dataset", "uri", "label", "separator", "decimal")),
)

Document = dict[str, Any]


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError.at("", f"Cannot read {path}: {error.strerror}.") from None
    return load_document(content, is_json=path.suffix.lower() == ".json")


def load_document(content: bytes, *, is_json: bool) -> Document:
    document = _load(content, is_json=is_json)
    if document is None:
        raise SpecError.at("", "The spec is empty. It needs at least `task` and `data`.")
    if not isinstance(document, dict):
        raise SpecError.at("", f"Expected a mapping of fields to values, not {show(document)}.")
    return document


def merge(
    base: Mapping[str, Any], patch: Mapping[str, Any], fields: Container[str] | None = None
) -> Document:
    """Applies a JSON merge patch (RFC 7396): mappings merge, and null removes a field.

    If `fields` is given, a null whose key is in neither `fields` nor `base` is kept, so that
    validation reports the unknown key.
    """
    merged = dict(base)
    for key, value in patch.items():
        if value is None and (key in base or fields is None or key in fields):
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            old = base.get(key)
            merged[key] = merge(old if isinstance(old, Mapping) else {}, value, fields)
        else:
            merged[key] = value
    return merged


def nested(patch: Mapping[str, Any]) -> Document:
    """Returns the patch with its dotted keys, such as `optimizer.learning_rate`, as mappings."""
    found: Document = {}
    for path, value in patch.items():
        keys = path.split(".", MAX_DEPTH) if isinstance(path, str) else [path]
        for key in reversed(keys[1:]):
            value = {key: value}
        found = _joined(found, {keys[0]: value})
    return found


def _joined(one: Any, other: Any) -> Any:
    """Unlike `merge`, it keeps nulls."""
    if not (isinstance(one, Mapping) and isinstance(other, Mapping)):
        return other
    return {**one, **{key: _joined(one.get(key), value) for key, value in other.items()}}


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> Document:
    """Returns the merge patch that turns `old` into `new`."""
    patch: Document = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != (before := old.get(key)):
            both_mappings = isinstance(value, Mapping) and isinstance(before, Mapping)
            patch[key] = difference(old[key], value) if both_mappings else value
    return patch


def leaves(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the dotted path and the value of everything that is not a mapping."""
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_within(path: str, fields: Iterable[str]) -> bool:
    """True if the dotted path is one of the fields, or lies inside one."""
    return any(f"{path}.".startswith(f"{field}.") for field in fields)


def parse_assignments(assignments: Iterable[str]) -> Document:
    """Parses `a.b=value` assignments into a merge patch. The values are YAML."""
    patch: Document = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        *parents, last = keys = path.strip().split(".")
        if not equals or not all(keys):
            raise SpecError.at("", f"{show(assignment)} is not of the form `field.path=value`.")
        section = patch
        for key in parents:
            if not isinstance(section.get(key), dict):
                section[key] = {}
            section = section[key]
        # A name is text whatever it looks like: `name=2026` and `name=a: b` mean just that.
        is_list = path == "data.label" and text.startswith("[") and text.endswith("]")
        is_text = path in TEXT_FIELDS and text != "null" and not is_list
        section[last] = text if is_text else _load(text.encode(errors="replace"), is_json=False)
    return patch


def _load(content: bytes, *, is_json: bool) -> Any:
    if not content.strip():
        return None
    if len(content) > MAX_BYTES:
        raise SpecError.at("", TOO_LARGE)
    try:
        value = json.loads(content, object_pairs_hook=_unique) if is_json else _load_yaml(content)
    except (RecursionError, MaxDepthExceededError):
        raise SpecError.at("", TOO_DEEP) from None
    except (UnicodeError, ReaderError):
        raise SpecError.at("", "The spec is not plain UTF-8 text. Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise SpecError.at("", f"Not valid YAML{where}: {_printable(in_words(error))}") from None
    # ruamel lets the errors of int(), date() and the like through for values such as `!!int x`.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        language = "JSON" if is_json else "YAML"
        raise SpecError.at("", f"Not valid {language}: {_printable(str(error))}.") from None
    check_extent(value)
    return value


def _load_yaml(content: bytes) -> Any:
    check_yaml_extent(content)
    yaml = YAML(typ="safe", pure=True)  # the pure loader reads YAML 1.2, where 1e-4 is a number
    yaml.Scanner, yaml.max_depth = ShallowScanner, MAX_DEPTH
    # a reused anchor is valid, and each warning takes nine lines
    yaml.composer.warn_double_anchors = False
    if (root := yaml.compose(content)) is None:
        return None
    check_extent(root)  # before constructing it, which expands every `<<` merge
    return yaml.constructor.construct_document(root)


def _printable(text: str) -> str:
    return text[:250].encode(errors="replace").decode()


def _unique(pairs: list[tuple[str, Any]]) -> Document:
    document: Document = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"the field {show(key)} is given twice")
        document[key] = value
    return document
