"""Whether the trainer is installed, and the environment that its processes get."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

from ._files import NO_METADATA
from ._spec.job import EngineName
from .errors import GradrailError

ENGINES: tuple[EngineName, ...] = get_args(EngineName)
ENGINE_TITLES = {"tensorflow": "TensorFlow", "jax": "JAX"}
# For each engine, its extra for each accelerator.
EXTRAS = {
    "tensorflow": {"cpu": "cpu", "gpu": "cuda", "tpu": "tpu"},
    "jax": {"cpu": "jax", "gpu": "jax-cuda", "tpu": "jax-tpu"},
}
_MODULES = (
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
# A CPU's step allocates its large buffers anew, which is slow in pages of 4 KiB.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# Without these, TensorFlow's TPU build claims the chips on import and queries a metadata server.
_NO_TPU: dict[str, str | None] = {
    "TPU_LOAD_LIBRARY": "0",
    "TPU_SKIP_MDS_QUERY": "1",
    "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": None,
    "NEXT_PLUGGABLE_DEVICE_USE_C_API": None,
    "JAX_PLATFORMS": "cpu",  # until the JAX engine has a job, and chooses its devices
}


def can_read_tables() -> bool:
    return all(map(find_spec, _MODULES))


def installed_engine(preferred: EngineName | None = None) -> EngineName | None:
    """Returns that engine if it is installed, or else another that is. TensorFlow comes first."""
    if not (can_read_tables() and find_spec("keras")):
        return None
    return next((name for name in (preferred, *ENGINES) if name and find_spec(name)), None)


def has_trainer() -> bool:
    return installed_engine() is not None


def require_trainer(purpose: str, engine: EngineName | None = None) -> EngineName:
    """Returns the engine to use: that one or, if it is None, the default."""
    if (found := installed_engine(engine)) and engine in (None, found):
        return found
    cpu, gpu, tpu = EXTRAS[engine := engine or "tensorflow"].values()
    raise GradrailError(
        f"{purpose} needs {ENGINE_TITLES[engine]}, which comes as an extra. In Gradrail's folder, "
        f'run `pip install ".[{cpu}]"`, or the same with `{gpu}` for NVIDIA GPUs or `{tpu}` for '
        "TPUs."
    )


def trainer_environment(
    folder: Path, changes: Mapping[str, str | None] | None = None, engine: EngineName | None = None
) -> dict[str, str]:
    """Returns the environment for a trainer process. A `None` in `changes` removes a variable."""
    # A separate Keras home keeps a user's keras.json from changing what a spec means.
    backend = engine or installed_engine() or "tensorflow"
    keras = {"KERAS_BACKEND": backend, "KERAS_HOME": str(folder)}
    log = {"PYTHONIOENCODING": "utf-8:backslashreplace"}  # it quotes data, whatever the locale
    found = {**NO_METADATA, **os.environ, **keras, **log, **_NO_TPU, **(changes or {})}
    # Gradrail's own variables may hold secrets, and the trainer needs none of them.
    return {k: v for k, v in found.items() if v is not None and not k.startswith("GRADRAIL_")}


def processor() -> list[str]:
    """Returns the lines in which Linux names this machine's processor and its instructions."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"(?m)^(?:model name|CPU part|flags|Features).*", first)
