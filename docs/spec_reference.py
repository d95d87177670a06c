"""Rewrites the reference part of `spec.md` from the spec's own classes: `make docs`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gradrail._spec import TASKS
from gradrail._spec.base import Section
from gradrail._spec.documents import leaves
from gradrail._spec.explain import sections, variant_name
from gradrail._spec.job import JobSpec
from gradrail._spec.recipes import RECIPES

PAGE = Path(__file__).parent / "reference/spec.md"
MARKER = "<!-- `make docs` writes what follows. -->\n"
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "maxLength": "length ≤"}


def page() -> str:
    done: set[type] = set()
    lines = [*_recipes(), *_section("## Fields", "", JobSpec, done)]
    for name, task in TASKS.items():
        lines += _section(f"## Fields of `task: {name}`", "", task, done)
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n" + "\n".join(lines)


def _recipes() -> Iterator[str]:
    yield from ("| Task | Case | Defaults that differ |", "|---|---|---|")
    for task, cases in RECIPES.items():
        for case, recipe in cases.items():
            values = [f"`{k}: {v}`" for k, v in leaves(recipe) if k != "lipschitz.method"]
            yield f"| `{task}` | {case} | {', '.join(values) or 'none'} |"
    yield ""


def _section(title: str, path: str, section: type[Section], done: set[type]) -> Iterator[str]:
    done.add(section)
    schema = section.model_json_schema()["properties"]
    yield from (title, "", str(section.__doc__), "")
    rows = [
        f"| `{name}` | {_values(schema[name])} | {_default(field)} | "
        f"{' '.join(str(field.description).split())} |"
        for name, field in section.model_fields.items()
        if field.description and not (section in TASKS.values() and name in JobSpec.model_fields)
    ]
    if rows:
        yield from ("| Field | Values | Default | Meaning |", "|---|---|---|---|", *rows, "")
    for name, field in section.model_fields.items():
        variants = sections(field.annotation)
        for inner in variants:
            tag = (
                f" with `{inner.tag}: {variant_name(inner)}`" if inner.tag and variants[1:] else ""
            )
            alike = [n for n, f in section.model_fields.items() if f.annotation == field.annotation]
            names = " and ".join(f"`{path}{n}`" for n in alike)
            if inner not in done:
                yield from _section(f"### {names}{tag}", f"{path}{name}.", inner, done)


def _values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if "discriminator" in schema:
        return ", ".join(f"`{name}`" for name in sorted(schema["discriminator"]["mapping"]))
    bounds = [f"{sign} {schema[key]:,}" for key, sign in _BOUNDS.items() if key in schema]
    kind = {"object": "mapping", "array": "list", "string": "text"}
    return ", ".join([kind.get(name := schema.get("type", "object"), name), *bounds])


def _default(field: Any) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, BaseModel):
        return f"`{variant_name(type(field.default))}`" if field.default.tag else ""
    return f"`{json.dumps(field.default).strip(chr(34))}`" if field.default is not None else ""


if __name__ == "__main__":
    PAGE.write_text(page())
