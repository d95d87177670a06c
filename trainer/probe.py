"""Prints the devices of one kind on which the engine can compute.

It runs as a process of its own, so that the devices are free again when it ends.
"""

import signal
import sys
from importlib import import_module
from typing import cast

from gradrail._protocol import ProbeResult, WorkerConfig
from gradrail._spec.job import Accelerator

from .engines import load_backend
from .failures import summary


def probe(accelerator: Accelerator, worker_config: WorkerConfig) -> ProbeResult:
    import_module(".loop.train", __package__)  # a worker is unwell if its trainer cannot import
    return load_backend().probe(accelerator, worker_config.pod)


if __name__ == "__main__":
    signal.alarm(600)  # exits even if a device hangs and the worker has been killed
    try:
        found = probe(cast(Accelerator, sys.argv[1]), WorkerConfig.model_validate_json(sys.argv[2]))
    except Exception as error:
        found = ProbeResult(count=0, trouble=f"{summary(error)}.")
    print(found.model_dump_json())
