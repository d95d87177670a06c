"""Defaults that depend on the task, the data and the method.

No one set of values trains images, tables, text and points in the plane well. The benchmarks
measure the ones below.
"""

from typing import Any

from .base import choice
from .data import SOURCES, kind_of
from .documents import Document, merge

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
_TABLE_PENALTY = {
    "lipschitz": {"method": "gradient_penalty", "weight": 3},
    "optimizer": {"name": "adam", "learning_rate": 1.5e-3, "beta1": 0, "beta2": 0.99},
}
_NO_MOMENTUM = {"name": "adam", "beta1": 0, "beta2": 0.99}
_RELATIVISTIC = {
    "lipschitz": {"method": "r1_r2"},
    "critic_steps": 1,
    "optimizer": {**_NO_MOMENTUM, "learning_rate": 1e-3},
}
_RMSPROP = {"optimizer": {"name": "rmsprop"}}
_COSINE = {"name": "cosine", "warmup_steps": 100}
_ADAM = {"name": "adam", "beta1": 0.9, "beta2": 0.99, "schedule": _COSINE}
_TEXT = {
    "data": {"holdout": 0.1},
    "clipping": {"method": "global_norm", "threshold": 1.0},
    "batch_size": 32,
}
_FINE_TUNING = {
    **_TEXT,
    "batch_size": 4,
    "steps": 200,
    "checkpoints": {"every": 50},
    "eval": {"every": 50, "samples": 200},
}
_SHORT_ADAM = {**_ADAM, "epsilon": 1e-8, "schedule": {"name": "cosine", "warmup_steps": 5}}
_CLASSES = {
    "data": {"holdout": 0.1},
    "optimizer": {**_ADAM, "learning_rate": 2e-3},
    "eval": {"samples": 10_000},
}
_CUSTOM = {"data": {"holdout": 0.1}, "optimizer": {**_ADAM, "learning_rate": 1e-3}}
_PRIVATE = {"data": {"holdout": 0}, "clipping": {"method": "none"}}
_PRIVATE_WGAN = {**_PRIVATE, "batch_size": 256, "steps": 1000}
_PRIVATE_CLASSES = {
    **_PRIVATE,
    "optimizer": {"name": "sgd", "learning_rate": 2.0, "schedule": {"name": "linear"}},
    "batch_size": 512,
    "steps": 400,
}
_PRIVATE_ADAM = {"name": "adam", "beta1": 0.9, "schedule": "linear"}
_PRIVATE_NUMBERS = {**_PRIVATE_CLASSES, "optimizer": {**_PRIVATE_ADAM, "learning_rate": 5e-3}}
# The recipes by task and case. A private job's `privacy` case is merged over its ordinary one.
RECIPES: dict[str, dict[str, Document]] = {
    "wgan": {
        "digits, gradient_penalty": {},
        "digits, weight_clipping": _RMSPROP,
        "images, gradient_penalty": _IMAGES,
        "images, weight_clipping": _IMAGES | _RMSPROP,
        "tables and arrays, gradient_penalty": _TABLE | _TABLE_PENALTY,
        "tables and arrays, weight_clipping": _TABLE | _RMSPROP,
        "built-in points, gradient_penalty": {
            **_POINTS,
            "lipschitz": {"method": "gradient_penalty", "weight": 0.1},
            "optimizer": {"name": "adam", "learning_rate": 2e-3},
        },
        "built-in points, weight_clipping": {
            **_POINTS,
            "lipschitz": {"method": "weight_clipping", "limit": 0.1},
            "optimizer": {"name": "adam", "learning_rate": 5e-4},
        },
        "relativistic": _RELATIVISTIC,
        "relativistic, images": {
            **_RELATIVISTIC,
            "model": {
                "architecture": "dcgan",
                "latent": 128,
                "width": 16,
                "smallest_side": 4,
                "init": "he",
            },
            "lipschitz": {"method": "r1_r2", "weight": 1, "every": 8},
            "ema": {"decay": 0.998},
            "optimizer": {**_NO_MOMENTUM, "learning_rate": 2e-3, "schedule": {"name": "linear"}},
            "batch_size": 32,
            "steps": 14_000,
            "eval": {"every": 2000},
            "checkpoints": {"every": 2000},
        },
        "privacy": {**_PRIVATE_WGAN, "model": {"architecture": "mlp", "width": 64, "depth": 2}},
        "privacy, images": {**_PRIVATE_WGAN, "model": {"architecture": "dcgan", "width": 16}},
    },
    "language_model": {
        "lstm": {**_TEXT, "optimizer": {**_ADAM, "learning_rate": 6e-3}, "steps": 3000},
        "transformer": {**_TEXT, "optimizer": {**_ADAM, "learning_rate": 6e-3}, "steps": 2000},
        "privacy": {
            **_PRIVATE,
            "model": {"architecture": "lstm", "width": 128},
            "batch_size": 256,
            "steps": 500,
        },
        "pretrained, with lora": {
            **_FINE_TUNING,
            "optimizer": {**_SHORT_ADAM, "learning_rate": 5e-4},
        },
        "pretrained, every weight": {
            **_FINE_TUNING,
            "optimizer": {**_SHORT_ADAM, "learning_rate": 5e-5},
        },
        "privacy, pretrained": {
            **_PRIVATE,
            "optimizer": {**_PRIVATE_ADAM, "learning_rate": 2e-3},
            "batch_size": 64,
            "micro_batch_size": 4,
            "steps": 100,
        },
    },
    "classifier": {
        "images": {**_CLASSES, "model": {"architecture": "cnn"}},
        "tables and arrays": {**_CLASSES, "model": {"architecture": "mlp"}},
        "privacy, images": {
            **_PRIVATE_CLASSES,
            "model": {"architecture": "cnn", "width": 16, "activation": "tanh"},
        },
        "privacy, tables and arrays": {
            **_PRIVATE_CLASSES,
            "model": {"architecture": "mlp", "width": 64, "depth": 1},
        },
    },
    "regression": {
        "images": {**_CLASSES, "model": {"architecture": "cnn"}},
        "tables and arrays": {
            **_CLASSES,
            "model": {"architecture": "mlp", "width": 512, "depth": 1, "dropout": 0.3},
        },
        "privacy, images": {
            **_PRIVATE_NUMBERS,
            "model": {"architecture": "cnn", "width": 16, "activation": "tanh"},
        },
        "privacy, tables and arrays": {
            **_PRIVATE_NUMBERS,
            "model": {"architecture": "mlp", "width": 64, "depth": 1, "dropout": 0},
        },
    },
    "tabular": {
        "any table": {
            "data": {"holdout": 0.1, "keep_format": True},
            "optimizer": {
                **_ADAM,
                "learning_rate": 2e-3,
                "schedule": {"name": "cosine", "warmup_steps": 20},
            },
            "batch_size": 512,
            "steps": 3000,
            "early_stopping": {"patience": 3},
        },
        "privacy": {
            **_PRIVATE,
            "privacy": {"discovery": 0.2},
            "optimizer": {**_PRIVATE_ADAM, "learning_rate": 0.013, "beta2": 0.99},
            "model": {"architecture": "any_order", "width": 64, "depth": 1, "dropout": 0},
            "ema": {"decay": 0.95},
            "batch_size": 1024,
            "steps": 1000,
        },
    },
    "custom": {"any data": _CUSTOM, "privacy": _PRIVATE_NUMBERS},
}
_TAGS = {"model": "architecture", "lipschitz": "method", "optimizer": "name", "clipping": "method"}
_REPLACED = ("optimizer", "clipping")
_ADAMS = ("adam", "adamw")
_FEATURE_SAMPLES = 500


def wgan_recipe(spec: Document) -> Document:
    """Returns `spec` with what it leaves out filled in from the recipe that suits it."""
    kind = _family(spec)
    if _section(spec, "data").get("builtin"):
        kind = "digits" if kind == "images" else "built-in points"
    clipped = _named(spec.get("lipschitz"), "method") == "weight_clipping"
    method = "weight_clipping" if clipped else "gradient_penalty"
    cases = RECIPES["wgan"]
    private = cases.get(f"privacy, {kind}", cases["privacy"])
    recipe, evaluation = dict(cases[f"{kind}, {method}"]), _section(spec, "eval")
    if choice(spec.get("objective")) == "relativistic":
        recipe |= cases.get(f"relativistic, {kind}", cases["relativistic"])
    if evaluation.get("features") and "samples" not in evaluation:
        recipe = merge(recipe, {"eval": {"feature_samples": _FEATURE_SAMPLES}})
    return _with_recipe(spec, recipe, private)


def language_model_recipe(spec: Document) -> Document:
    data, cases = _section(spec, "data"), RECIPES["language_model"]
    implied = {"kind": "text"} if any(map(data.get, SOURCES[1:])) else {}
    model = _section(spec, "model")
    if "pretrained" in model or _named(model, "architecture") == "pretrained":
        spec = {**spec, "model": {"architecture": "pretrained", **model}}
        is_whole = model.get("lora") in (None, False)
        recipe = cases[f"pretrained, {'every weight' if is_whole else 'with lora'}"]
        return _with_recipe(_with_data(spec, implied), recipe, cases["privacy, pretrained"])
    if spec.get("privacy") and not (data.get("vocabulary") or model.get("tokenizer")):
        implied["tokens"] = "bytes"
    is_transformer = _named(spec.get("model"), "architecture") == "transformer"
    recipe = cases["transformer" if is_transformer else "lstm"]
    return _with_recipe(_with_data(spec, implied), recipe, cases["privacy"])


def classifier_recipe(spec: Document) -> Document:
    family, cases = _family(spec), RECIPES["classifier"]
    if spec.get("privacy") and family == "images" and not spec["data"].get("builtin"):
        spec = _with_data(spec, {"classes": 10})
    return _with_recipe(spec, cases[family], cases[f"privacy, {family}"])


def regression_recipe(spec: Document) -> Document:
    family, cases = _family(spec), RECIPES["regression"]
    return _with_recipe(spec, cases[family], cases[f"privacy, {family}"])


def tabular_recipe(spec: Document) -> Document:
    cases, data = RECIPES["tabular"], _section(spec, "data")
    implied = {"kind": "table"} if any(map(data.get, SOURCES[1:])) and not kind_of(data) else {}
    recipe = dict(cases["any table"])
    if spec.get("privacy") or (data.get("holdout") == 0 and not _section(spec, "eval").get("data")):
        del recipe["early_stopping"]
    return _with_recipe(_with_data(spec, implied), recipe, cases["privacy"])


def custom_recipe(spec: Document) -> Document:
    cases = RECIPES["custom"]
    return _with_recipe({"model": "custom"} | spec, cases["any data"], cases["privacy"])


def _with_own_model(spec: Document) -> Document:
    """A job with `code` has a custom model, and a custom model's module may bring the data."""
    model = spec.get("model")
    if spec.get("code") and not _named(model, "architecture") and isinstance(model, dict | None):
        spec = {**spec, "model": {**(model or {}), "architecture": "custom"}}
    return {"data": {}} | spec if _named(spec.get("model"), "architecture") == "custom" else spec


def _family(spec: Document) -> str:
    return "images" if kind_of(_section(spec, "data")) == "images" else "tables and arrays"


def _with_recipe(spec: Document, recipe: Document, private: Document) -> Document:
    spec = _with_own_model(spec)
    if _section(spec, "eval").get("data"):
        recipe = merge(recipe, {"data": {"holdout": 0}})
    if spec.get("privacy"):
        recipe = merge(recipe, private) | {f: private[f] for f in _REPLACED if f in private}
        if type(examples := _section(spec, "privacy").get("examples")) is int:
            recipe["batch_size"] = min(recipe["batch_size"], max(examples // 4, 1))
    filled = {**recipe, **spec}
    for field in recipe.keys() & spec.keys():
        if isinstance(recipe[field], dict) and isinstance(spec[field], dict | str):
            filled[field] = _filled(field, spec[field], recipe[field])
    if "data" not in spec:
        filled.pop("data", None)
    return filled


def _filled(field: str, given: Document | str, recipe: Document) -> Document | str:
    if field not in _TAGS:
        return {**recipe, **given} if isinstance(given, dict) else given
    tag = _TAGS[field]
    own = given if isinstance(given, dict) else {tag: given}
    variant = _named(own, tag) or ("global_norm" if field == "clipping" else recipe[tag])
    if variant == recipe[tag] or (variant in _ADAMS and recipe[tag] in _ADAMS):
        return {**recipe, **own}
    # A recipe's values are for its own variant: Adam's learning rate is no use to SGD.
    return {**{key: recipe[key] for key in recipe.keys() & {"schedule"}}, **own}


def _with_data(spec: Document, implied: Document) -> Document:
    data = spec.get("data")
    if not isinstance(data, dict):
        return spec
    return {**spec, "data": data | {key: data.get(key) or value for key, value in implied.items()}}


def _section(spec: Document, field: str) -> Document:
    return section if isinstance(section := spec.get(field), dict) else {}


def _named(section: Any, tag: str) -> Any:
    return choice(section.get(tag) if isinstance(section, dict) else section)
