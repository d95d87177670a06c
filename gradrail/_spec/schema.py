"""The spec's JSON Schema for editors, which allows the short forms that people write."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter

from . import Spec

_TAGS = ("architecture", "method", "name", "type")
# The extra type that a field accepts besides its own, by section and field.
_ALSO = {
    "Data": {"size": "integer", "label": "number", "feature": "number", "sheet": "number"},
}


@cache
def editor_schema() -> dict[str, Any]:
    schema = _loosened(TypeAdapter(Spec).json_schema())
    schema["$defs"]["WganSpec"]["properties"]["task"] = {"enum": ["wgan", "gan"]}
    for name, section in (sections := schema["$defs"]).items():
        fields = section["properties"]
        for field, kind in _ALSO.get(name, {}).items():
            fields[field]["anyOf"].append({"type": kind})
        for field in fields.keys() & {"classes", "categories", "missing"}:
            fields[field]["items"] = {"type": ["string", "number"]}
            fields[field]["type"] = ["array", "integer"] if field == "classes" else "array"
        if "code" in fields:  # a custom model's module may bring the data
            section["required"].remove("data")
        for tag in (fields[tag] for tag in _TAGS if tag in fields):
            if alone := tag.get("enum") or ("const" in tag and [tag["const"]]):
                sections[name] = {"anyOf": [section, {"enum": alone}]}  # as in `optimizer: sgd`
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Job spec",
        **schema,
    }


def _loosened(node: Any) -> Any:
    """Replaces `oneOf` with `anyOf`, because a section without its tag fits several variants."""
    if isinstance(node, dict):
        kept = {key: _loosened(value) for key, value in node.items() if key != "discriminator"}
        return {"anyOf" if key == "oneOf" else key: value for key, value in kept.items()}
    return [*map(_loosened, node)] if isinstance(node, list) else node
