"""Defaults that depend on the data and on the Lipschitz method.

No one set of values trains images, tables and points in the plane well. `benchmarks/quality.py`
and `benchmarks/own_data.py` measure the ones below.
"""

from typing import Any

from .base import choice
from .data import kind_of

_POINTS = {
    "model": {"architecture": "mlp", "width": 64, "latent": 8},
    "batch_size": 256,
    "steps": 5000,
}
_IMAGES = {"model": {"architecture": "dcgan", "latent": 64}}
_TABLE = {
    "model": {"architecture": "mlp", "width": 192, "depth": 2, "latent": 64, "init": "he"},
    "batch_size": 256,
    "steps": 4000,
}
# By the data and the Lipschitz method. The digits under the penalty use the fields' defaults.
RECIPES: dict[tuple[str, str], dict[str, Any]] = {
    ("digits", "gradient_penalty"): {},
    ("digits", "weight_clipping"): {"optimizer": {"name": "rmsprop"}},
    ("images", "gradient_penalty"): _IMAGES,
    ("images", "weight_clipping"): {**_IMAGES, "optimizer": {"name": "rmsprop"}},
    ("tables and arrays", "gradient_penalty"): {
        **_TABLE,
        "lipschitz": {"method": "gradient_penalty", "weight": 3},
        "optimizer": {"name": "adam", "learning_rate": 1.5e-3, "beta1": 0, "beta2": 0.99},
    },
    ("tables and arrays", "weight_clipping"): {**_TABLE, "optimizer": {"name": "rmsprop"}},
    ("built-in points", "gradient_penalty"): {
        **_POINTS,
        "lipschitz": {"method": "gradient_penalty", "weight": 0.1},
        "optimizer": {"name": "adam", "learning_rate": 2e-3},
    },
    ("built-in points", "weight_clipping"): {
        **_POINTS,
        "lipschitz": {"method": "weight_clipping", "limit": 0.1},
        "optimizer": {"name": "adam", "learning_rate": 5e-4},
    },
}
_TAGS = {"model": "architecture", "lipschitz": "method", "optimizer": "name"}


def with_recipe(spec: dict[str, Any]) -> dict[str, Any]:
    """`spec`, with the recipe that suits it filling in what it leaves out."""
    data = spec["data"] if isinstance(spec.get("data"), dict) else {}
    if data.get("builtin"):
        kind = "digits" if kind_of(data) == "images" else "built-in points"
    else:
        kind = "images" if kind_of(data) == "images" else "tables and arrays"
    clipped = _named(spec.get("lipschitz"), "method") == "weight_clipping"
    return _fill(spec, RECIPES[kind, "weight_clipping" if clipped else "gradient_penalty"])


def _named(section: Any, tag: str) -> Any:
    return choice(section.get(tag) if isinstance(section, dict) else section)


def _fill(given: dict[str, Any], recipe: dict[str, Any]) -> dict[str, Any]:
    filled = {**recipe, **given}
    for field in recipe.keys() & given.keys() & _TAGS.keys():
        section, tag = given[field], _TAGS[field]
        # A recipe's values are for its own variant: Adam's learning rate is no use to SGD.
        if _named(section, tag) in (None, recipe[field][tag]) and isinstance(section, dict | str):
            filled[field] = {**recipe[field], **(section if isinstance(section, dict) else {})}
    return filled
