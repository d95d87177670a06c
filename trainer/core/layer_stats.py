"""Measures one update layer by layer."""

from collections.abc import Mapping, Sequence
from functools import reduce

from keras import ops

from gradrail._spec.optimization import Optimizer

from .optimizers import last_change
from .packing import Packing
from .state import Tensor
from .update import Proposal


def measure_layers(
    layers: Mapping[str, Sequence[str]],
    optimizer: Optimizer,
    proposal: Proposal,
    packing: Packing | None = None,
    is_applied: Tensor = True,
) -> Tensor:
    """Returns a table of [layers, `LAYER_STATS`]. `layers` lists the names of each one's weights.

    `packing` is the form in which the engine holds the arrays, if it has its own. Nothing here
    reads the old state, which XLA would otherwise copy at every step before it overwrites it.
    """

    def change_of(name: str) -> Tensor:
        slots = {slot: arrays[name] for slot, arrays in proposal.slots.items()}
        gradient = clipped.gradients[name]
        return last_change(optimizer, gradient, slots, proposal.learning_rate, proposal.count)

    scale, clipped = proposal.norm.scale, proposal.clipped
    groups = [
        {name: change_of(name) for name in proposal.params},
        proposal.params,
        {name: gradient * scale for name, gradient in proposal.gradients.items()},
        *([] if clipped.keeps_direction else [clipped.gradients]),
    ]
    squares = (packing or Packing(proposal.params)).squared_norms(groups)
    table = ops.stack([reduce(ops.add, map(squares.get, own)) for own in layers.values()], 1)
    changes, weights, raw, kept = (table[row] for row in (0, 1, 2, -1))
    ratios = ops.sqrt(ops.divide_no_nan(changes, weights))
    ratios = ops.where(is_applied, ratios, 0.0)
    return ops.stack([ops.sqrt(raw) / scale, ratios, ops.divide_no_nan(kept, ops.sum(kept))], 1)
