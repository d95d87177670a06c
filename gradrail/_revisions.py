"""Which releases of the worker can take a job, so that older workers keep working."""

from typing import Any

from ._protocol import STATE_FILE
from ._spec.data import SOURCES
from ._spec.documents import leaves

# Increase this when a job can need something that earlier workers lack. Revision 2 adds checkpoint
# format 2, the fields below, `zscore` clipping, accounting that is correct for a very small δ,
# custom models other than a WGAN's plugin, the tasks `regression` and `tabular`, replays,
# requests for samples and predictions, a choice of engine, pretrained models, and a GAN's newer
# objectives, networks and scores.
REVISION = 2
# The spec's fields that revision 1 refuses, with their defaults.
_NEWER_FIELDS = {
    "deterministic": False,
    "micro_batch_size": None,
    "class_weight": None,
    "code": None,
    "xla": True,
    "remat": False,
    "resources.engine": None,
    "resources.sharding": "none",
    "data.exclude": list[int](),
    "guard.on_bad_example": "cap",
    "guard.skip_spikes": False,
    "guard.layer_stats_every": 50,
    "early_stopping": None,
    "data.rules": list[str](),
    "data.find_rules": True,
    "data.min_category_rows": None,
    "data.locale": None,
    "data.keep_format": False,
    "data.columns.*.kind": None,
    "privacy.discovery": 0,
    "data.prompt": None,
    "data.completion": None,
    "model.tokenizer": None,
    "model.revision": None,
    "eval.prompts": list[str](),
    "eval.answer_tokens": 48,
    "objective": "wasserstein",
    "augment": "none",
    "lipschitz.every": 1,
    "model.smallest_side": 8,
    "eval.features": None,
    "eval.revision": None,
    "eval.feature_samples": None,
    "eval.feature_size": 224,
    "eval.only": False,
}
_NEWER_PREFIXES = (
    *("class_weight.", "code.", "early_stopping.", "model.pretrained", "model.tokenizer"),
    "eval.features",
    *(f"targets.eval/{metric}" for metric in ("auc", "balanced_accuracy", "copies")),
)
_NEWER_VARIANTS = (
    ("lipschitz.method", "r1_r2"),
    ("lipschitz.method", "spectral_norm"),
    ("model.architecture", "r3gan"),
)
_NEWER_COLUMN_TYPES = ("time", "duration", "fake")


def without_unused_fields(spec: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the spec without the newer fields it does not use, so older workers can parse it."""
    if spec.get("task") == "language_model" and not prefix and spec["model"].get("dropout") == 0:
        # Other tasks have this field too, and for them 0 need not be the default.
        spec = spec | {"model": {k: it for k, it in spec["model"].items() if k != "dropout"}}
    return {
        name: without_unused_fields(value, f"{prefix}{'*' if prefix == 'data.columns.' else name}.")
        if isinstance(value, dict)
        else value
        for name, value in spec.items()
        if (prefix + name, value) not in _NEWER_FIELDS.items()
    }


def revision_needed(spec: dict[str, Any]) -> int:
    """Returns the lowest worker `REVISION` that can train a resolved spec."""
    uses_newer = any(
        path in _NEWER_FIELDS
        or path.startswith(_NEWER_PREFIXES)
        or (path.startswith("model.options.") and not isinstance(value, int | float))
        or (path.endswith("clipping.method") and value == "zscore")
        or (path, value) in _NEWER_VARIANTS
        for path, value in leaves(without_unused_fields(spec))
    )
    uses_newer |= spec["task"] in ("regression", "tabular")
    uses_newer |= spec["task"] == "language_model" and bool(spec["model"].get("dropout"))
    uses_newer |= any(
        column["type"] in _NEWER_COLUMN_TYPES or str in (type(column["min"]), type(column["max"]))
        for column in spec["data"]["columns"].values()
    )
    if spec["model"]["architecture"] == "custom":
        uses_newer |= spec["task"] != "wgan" or not any(map(spec["data"].get, SOURCES))
    return 2 if uses_newer or (spec["privacy"] or {}).get("delta", 1) < 1e-8 else 1


def revision_to_read(state_file: str) -> int:
    """Returns the lowest worker `REVISION` that can read this state file."""
    return 2 if state_file == STATE_FILE else 1
