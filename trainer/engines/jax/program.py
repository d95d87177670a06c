"""A step as the program that XLA compiles, and the arguments that it takes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct

from gradrail._spec import Spec

from ...core.objective import Objective
from ...core.packing import Packing
from ...core.state import Arrays, ModelVariables, State, Tensor
from ...core.step import Frozen
from ..interface import StepInputs
from .sharding import Placement
from .step import GlobalStep


def each_step(inputs: StepInputs, *, is_dry: bool) -> Iterator[tuple[Arrays, Tensor, Tensor]]:
    """Yields each step's batches, its key and one vector of all its scalars, for few transfers."""
    columns = [inputs.hyperparams[name] for name in sorted(inputs.hyperparams)]
    scalars = np.stack([*columns, np.full(len(inputs.rng_keys), is_dry)], 1, dtype=np.float32)
    for index, key in enumerate(inputs.rng_keys):
        yield {name: rows[index] for name, rows in inputs.batches.items()}, key, scalars[index]


def trace(step: GlobalStep, hyperparams: Iterable[str], state: State, *arguments: Any) -> Any:
    """Traces a step that writes the new state over the old."""

    def run(state: State, frozen: Frozen, batches: Arrays, key: Tensor, scalars: Tensor) -> Any:
        values = dict(zip(sorted(hyperparams), scalars[:-1], strict=True))
        return step(state, frozen, StepInputs(batches, key, values), scalars[-1] > 0)

    outputs = step.shardings(state), step.placement.whole
    return jax.jit(run, donate_argnums=0, out_shardings=outputs).trace(state, *arguments)


def trace_without_state(
    objective: Objective, spec: Spec, inputs: StepInputs, batch_rows: int, devices: Sequence[Any]
) -> Any:
    """Traces the same step from shapes alone, so that the devices need not exist."""
    step = GlobalStep(objective, spec, batch_rows, placement := Placement(devices, spec))

    def placed(array: Tensor, sharding: Any = placement.whole) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    def packed(packing: Packing, weights: Arrays) -> Arrays:
        shapes = jax.eval_shape(packing.pack, {name: placed(it) for name, it in weights.items()})
        return {name: placed(it, placement.of_weight(it)) for name, it in shapes.items()}

    first, frozen = {}, {}
    for name, model in objective.networks.items():
        layer_state = {path: placed(it) for path, it in model.initial.layer_state.items()}
        first[name] = ModelVariables(
            packed(step.packings[name], model.initial.params), {}, layer_state
        )
        frozen[name] = packed(step.frozen_packings[name], model.initial.frozen)
    state = jax.eval_shape(step.initial_state, first)
    batches, key, scalars = next(each_step(inputs, is_dry=False))
    for name, rows in batches.items():
        whole = ShapeDtypeStruct((len(rows), batch_rows, *rows.shape[2:]), rows.dtype)
        batches[name] = placed(whole, placement.of_batches(whole))
    state = jax.tree.map(placed, state, step.shardings(state))
    return trace(step, inputs.hyperparams, state, frozen, batches, placed(key), placed(scalars))
