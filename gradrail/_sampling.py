"""Runs a job's model in a process of its own, so that the caller never loads TensorFlow."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from ._protocol import PredictOrder, SampleOrder
from .errors import GradrailError

_MODULES = (
    "tensorflow",
    "keras",
    "sklearn",
    "PIL",
    "pandas",
    "openpyxl",
    "google_crc32c",
)


def require_trainer(purpose: str) -> None:
    if not all(map(find_spec, _MODULES)):
        raise GradrailError(
            f"{purpose} needs TensorFlow, which comes as an extra. In Gradrail's folder, run "
            '`pip install ".[cpu]"`, or `pip install ".[cuda]"` for NVIDIA GPUs.'
        )


def trainer_environment(folder: Path) -> dict[str, str]:
    # Gradrail's own variables hold secrets, and none of them is the trainer's business.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GRADRAIL_")}
    # A Keras home of its own, so that no one's keras.json changes what a spec means.
    return environment | {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(folder)}


def fulfil(order: SampleOrder | PredictOrder) -> None:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "gradrail.trainer.results"],
        input=order.model_dump_json(),
        capture_output=True,
        env=trainer_environment(order.folder),
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise GradrailError(done.stdout or f"The model could not be run:\n{done.stderr[-2000:]}")
