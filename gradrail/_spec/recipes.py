"""Defaults that depend on the data and on the Lipschitz method.

No one set of values trains both images and points in the plane well. `benchmarks/quality.py`
measures the ones below.
"""

from typing import Any

from .base import choice

_POINTS = {
    "model": {"architecture": "mlp", "width": 64, "latent": 8},
    "batch_size": 256,
    "steps": 5000,
}
# By the kind of data and the Lipschitz method. Images under the penalty use the fields' defaults.
RECIPES: dict[tuple[str, str], dict[str, Any]] = {
    ("images", "gradient_penalty"): {},
    ("images", "weight_clipping"): {"optimizer": {"name": "rmsprop"}},
    ("points", "gradient_penalty"): {
        **_POINTS,
        "lipschitz": {"method": "gradient_penalty", "weight": 0.1},
        "optimizer": {"name": "adam", "learning_rate": 2e-3},
    },
    ("points", "weight_clipping"): {
        **_POINTS,
        "lipschitz": {"method": "weight_clipping", "limit": 0.1},
        "optimizer": {"name": "adam", "learning_rate": 5e-4},
    },
}
_TAGS = {"model": "architecture", "lipschitz": "method", "optimizer": "name"}


def with_recipe(spec: dict[str, Any]) -> dict[str, Any]:
    """`spec`, with the recipe that suits it filling in what it leaves out."""
    kind = "images" if _named(spec.get("data"), "builtin") == "digits" else "points"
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
