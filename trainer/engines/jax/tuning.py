"""Chooses faster ways to compute the networks. None of them changes the mathematics.

The networks are made of plain Keras layers. While a step is traced for a CPU, some of those layers
are given another `call`. docs/speed.md says what each choice gains.
"""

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

# The libraries that XLA has for a CPU's matrix multiplications, the usual one first.
VARIANTS = ("ynnpack", "eigen")
_ON_CPU = {
    # This pass would remove the barriers that `remat` and the convolutions rely on.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
}


def compiler_options(spec: Spec, placement: Placement, variant: str | None) -> dict[str, Any]:
    if not placement.on_cpu:
        return {"xla_gpu_deterministic_ops": True} if spec.deterministic else {}
    options = _ON_CPU | ({"xla_cpu_experimental_ynn_fusion_type": ""} if variant == "eigen" else {})
    if placement.shards_state:  # one sum of all the gradients would need them whole at once
        options["xla_disable_hlo_passes"] = "cse_barrier_expander,cpu-all-reduce-combiner"
    return options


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
