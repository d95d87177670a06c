"""Whether the trainer is installed, and the environment that its processes get."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from ._files import NO_METADATA
from .errors import GradrailError

_MODULES = (
    "tensorflow",
    "keras",
    "sklearn",
    "PIL",
    "pandas",
    "openpyxl",
    "google_crc32c",
    "safetensors",
    "faker",
    "jinja2",
)
NO_GPUS: dict[str, str | None] = {"CUDA_VISIBLE_DEVICES": "-1"}
# Without these, TensorFlow's TPU build claims the chips on import and queries a metadata server.
_NO_TPU: dict[str, str | None] = {
    "TPU_LOAD_LIBRARY": "0",
    "TPU_SKIP_MDS_QUERY": "1",
    "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": None,
    "NEXT_PLUGGABLE_DEVICE_USE_C_API": None,
}


def can_read_tables() -> bool:
    return all(find_spec(name) for name in _MODULES if name not in ("tensorflow", "keras"))


def has_trainer() -> bool:
    return all(map(find_spec, _MODULES))


def require_trainer(purpose: str) -> None:
    if not has_trainer():
        raise GradrailError(
            f"{purpose} needs TensorFlow, which comes as an extra. In Gradrail's folder, run "
            '`pip install ".[cpu]"`, or the same with `cuda` for NVIDIA GPUs or `tpu` for TPUs.'
        )


def trainer_environment(
    folder: Path, changes: Mapping[str, str | None] | None = None
) -> dict[str, str]:
    """Returns the environment for a trainer process. A `None` in `changes` removes a variable."""
    # A separate Keras home keeps a user's keras.json from changing what a spec means.
    keras = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(folder)}
    found = {**NO_METADATA, **os.environ, **keras, **_NO_TPU, **(changes or {})}
    # Gradrail's own variables may hold secrets, and the trainer needs none of them.
    return {k: v for k, v in found.items() if v is not None and not k.startswith("GRADRAIL_")}
