"""`gradrail check --tpu`: compiles the job's step for a TPU, and says whether it would fit."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from gradrail._checks import CheckOrder, Compilation
from gradrail._chips import Topology
from gradrail.errors import GradrailError

from ..engines import load_backend, tpu_topologies
from .job import JobUnderCheck


def compile_for_tpu(order: CheckOrder) -> Compilation:
    assert order.topology
    return compile_on(tpu_topologies.describe_cores(Topology.parse(order.topology)), order)


def compile_on(cores: Sequence[Any], order: CheckOrder) -> Compilation:
    """Compiles the step for `cores`, which are JAX devices of any kind, and reports its memory."""
    assert order.topology
    job, capacity = JobUnderCheck(order), Topology.parse(order.topology).chip.core_bytes
    replicas = order.replicas or min(len(cores), job.spec.batch_size)
    if replicas > len(cores):
        raise GradrailError(
            f"The job asks for {replicas} replicas, and {order.topology} has {len(cores)} cores."
        )
    began = time.perf_counter()
    # Only shapes are needed, and a batch too large for the chip may be too large for this machine.
    given = job.task, job.spec, job.inputs(1, rows=1), job.batch_rows, cores[:replicas]
    compile_step = partial(load_backend().compile_step, *given)
    needed, capacity = tpu_topologies.memory_needed(compile_step, capacity)
    return Compilation(
        topology=order.topology,
        device=cores[0].device_kind,
        replicas=replicas,
        seconds=time.perf_counter() - began,
        device_bytes=needed,
        capacity_bytes=capacity,
        fits=needed is not None and needed <= capacity,
    )
