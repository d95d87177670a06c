"""Chooses faster ways to compute the networks. None of them changes the mathematics.

The networks are made of plain Keras layers. While a step is traced for a CPU, some of those layers
are given another `call`. docs/speed.md says what each choice gains.
"""

import math
import os
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from keras.layers import Conv2D, Conv2DTranspose, MaxPooling2D

from gradrail._spec import Spec

from ...core.objective import Objective
from ...core.stateless import named_layers, replaced_calls
from . import convolutions
from .pooling import max_pool
from .sharding import Placement

# A pass over a batch with fewer multiplications than this is too small to share between threads.
_SMALL_PASS = 5_000_000
_LEVEL = "xla_backend_optimization_level"
_ON_CPU = {
    # This pass would remove the barriers that `remat` and the convolutions rely on.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
}


def variants(objective: Objective, spec: Spec) -> tuple[str, ...]:
    """Returns XLA's libraries for a CPU's matrix multiplications, the usual one first."""
    return ("eigen", "ynnpack") if _is_small(objective, spec) else ("ynnpack", "eigen")


def compiler_options(
    objective: Objective, spec: Spec, placement: Placement, variant: str | None
) -> dict[str, Any]:
    if not placement.on_cpu:
        return {"xla_gpu_deterministic_ops": True} if spec.deterministic else {}
    options = dict(_ON_CPU)
    if (variant or variants(objective, spec)[0]) == "eigen":
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    if not _is_small(objective, spec):  # a small step's threads work on separate operations instead
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    elif _LEVEL not in os.environ.get("XLA_FLAGS", ""):  # it compiles sooner, and runs as fast
        options[_LEVEL] = 1
    if placement.shards_state:  # one sum of all the gradients would need them whole at once
        options["xla_disable_hlo_passes"] = "cse_barrier_expander,cpu-all-reduce-combiner"
    return options


def _is_small(objective: Objective, spec: Spec) -> bool:
    """Only in a built-in MLP does each weight multiply once for each example."""
    weights = (it.initial.params.values() for it in objective.networks.values())
    largest = max(sum(math.prod(weight.shape) for weight in own) for own in weights)
    return spec.model.architecture == "mlp" and largest * spec.batch_size < _SMALL_PASS


def faster_layers(
    objective: Objective, spec: Spec, placement: Placement
) -> AbstractContextManager[None]:
    models = objective.networks.values() if placement.on_cpu else ()
    layers = [layer for model in models for layer in named_layers(model.keras_model).values()]
    use = convolutions.Use(is_divided=placement.replicas > 1, is_per_example=bool(spec.privacy))
    calls: dict[type, Any] = {
        Conv2D: partial(convolutions.convolve, use),
        Conv2DTranspose: partial(convolutions.convolve_transposed, use),
    }
    return replaced_calls(layers, calls | ({} if spec.custom else {MaxPooling2D: max_pool}))


def avoids_loops(objective: Objective, spec: Spec, placement: Placement) -> bool:
    """A user's network may have XLA's own convolutions, which a CPU runs slowly inside a loop."""
    return placement.on_cpu and bool(spec.custom) and objective.has_convolutions
