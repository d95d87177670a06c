"""Finds out what this machine can train on, without importing TensorFlow into the worker."""

import shutil
import subprocess
import sys

from gradrail._sampling import require_trainer
from gradrail._spec.job import Accelerator
from gradrail.errors import GradrailError

DEFAULT_CPU_REPLICAS = 8
_COUNT_GPUS = "import tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))"


def detect(wanted: str, replicas: int | None) -> tuple[Accelerator, int]:
    """The kind of device to offer, and how many. Nothing here touches the network."""
    require_trainer("Training")
    if wanted == "tpu":
        raise GradrailError("This release has no TPU worker. Use the accelerator `cpu` or `gpu`.")
    gpus = _count_gpus() if wanted != "cpu" and shutil.which("nvidia-smi") else 0
    if wanted != "gpu" and not gpus:
        return "cpu", replicas or DEFAULT_CPU_REPLICAS
    if gpus < (replicas or 1):
        raise GradrailError(
            f"TensorFlow sees {gpus} GPUs here, and {replicas or 1} are asked for. Check "
            "`nvidia-smi`, CUDA_VISIBLE_DEVICES, and that Gradrail has its `cuda` extra."
        )
    return "gpu", replicas or gpus


def _count_gpus() -> int:
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _COUNT_GPUS], capture_output=True, text=True
    )
    if probe.returncode:
        raise GradrailError(f"TensorFlow failed while looking for GPUs:\n{probe.stderr[-2000:]}")
    return int(probe.stdout.split()[-1])
