"""Asks libtpu's compiler about a TPU that need not be here. Both engines reach it through JAX."""

import os
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies

from gradrail._chips import Topology
from gradrail.errors import GradrailError

_SIZE = r"([\d.]+)([BKMGT])"
# The two ways in which libtpu's releases say what a program needs and what a core has.
_SHORTAGE = re.compile(
    rf"Used {_SIZE} of {_SIZE} hbm|\({_SIZE}\) exceeds available HBM \({_SIZE}\)"
)


def memory_needed(compile_step: Callable[[], Any], capacity: int) -> tuple[int | None, int]:
    """Returns the bytes that a step needs on each core, and that each has.

    `compile_step` gives the compiler's statistics of its memory.
    If the compiler runs out of memory without saying how much it needs, the first is None.
    """
    try:
        memory = compile_step()
    except jax.errors.JaxRuntimeError as error:
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        sizes = shortage(str(error))
        return sizes if sizes and sizes[0] > sizes[1] else (None, capacity)
    parts = ("argument", "output", "temp", "generated_code")
    total = sum(getattr(memory, f"{part}_size_in_bytes") for part in parts)
    return int(total - memory.alias_size_in_bytes), capacity


def shortage(message: str) -> tuple[int, int] | None:
    """The bytes needed and the bytes that there are, if the compiler's refusal gives them."""
    if not (found := _SHORTAGE.search(message)):
        return None
    sizes = re.findall(_SIZE, found[0])
    needed, capacity = (int(float(size) * 1024 ** "BKMGT".index(unit)) for size, unit in sizes)
    return needed, capacity


def describe_cores(topology: Topology) -> list[Any]:
    """Returns JAX devices for the topology. libtpu is told all it would ask a metadata server."""
    os.environ.pop("TPU_LOAD_LIBRARY", None)
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_ACCELERATOR_TYPE=topology.chip.accelerator_type(topology.chips),
        TPU_WORKER_HOSTNAMES="localhost",
    )
    try:
        return list(topologies.get_topology_desc(topology.name, "tpu").devices)
    except jax.errors.JaxRuntimeError as error:
        raise GradrailError(f"libtpu does not know {topology.name}: {error}") from None
