"""Defaults that depend on the data and on the Lipschitz method.

No one set of values trains both images and points in the plane well. `benchmarks/quality.py`
measures the ones below.
"""

from typing import Any

from .base import choice

POINTS: dict[str, Any] = {}
WEIGHT_CLIPPING: dict[str, Any] = {}
_TAGS = {"model": "architecture", "lipschitz": "method", "optimizer": "name", "schedule": "name"}


def with_recipe(spec: dict[str, Any]) -> dict[str, Any]:
    """`spec`, with the recipes that suit it filling in what it leaves out."""
    if _named(spec.get("lipschitz"), "method") == "weight_clipping":
        spec = _fill(spec, WEIGHT_CLIPPING)
    if _named(spec.get("data"), "builtin") != "digits":
        spec = _fill(spec, POINTS)
    return spec


def _named(section: Any, tag: str) -> Any:
    return choice(section.get(tag) if isinstance(section, dict) else section)


def _fill(given: dict[str, Any], recipe: dict[str, Any]) -> dict[str, Any]:
    filled = {**recipe, **given}
    for field in recipe.keys() & given.keys():
        section, tag = given[field], _TAGS.get(field)
        if tag and isinstance(section, str):
            section = {tag: section}
        if not (isinstance(section, dict) and isinstance(recipe[field], dict)):
            continue
        # A recipe's values are for its own variant: Adam's learning rate is no use to SGD.
        if not tag or _named(section, tag) in (None, recipe[field][tag]):
            filled[field] = _fill(section, recipe[field])
    return filled
