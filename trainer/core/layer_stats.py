"""Measures one update layer by layer."""

from collections.abc import Callable, Mapping, Sequence

from keras import ops

from gradrail._spec.optimization import Optimizer

from .optimizers import last_change
from .state import Arrays, Tensor
from .update import Proposal


def measure_layers(
    layers: Mapping[str, Sequence[str]],
    optimizer: Optimizer,
    proposal: Proposal,
    unpack: Callable[[Arrays], Arrays] = dict,
    is_applied: Tensor = True,
) -> Tensor:
    """Returns a table of [layers, `LAYER_STATS`]. `layers` lists the names of each one's weights.

    `unpack` gives arrays by those names, if the engine holds them in another form. Nothing here
    reads the old state, which XLA would otherwise copy at every step before it overwrites it.
    """

    def squared_norms(arrays: Arrays, scale: Tensor = 1.0) -> Tensor:
        named = unpack(arrays)
        return ops.stack(
            [sum(ops.sum(ops.square(named[n] * scale)) for n in own) for own in layers.values()]
        )

    def change_of(name: str) -> Tensor:
        slots = {slot: arrays[name] for slot, arrays in proposal.slots.items()}
        gradient = clipped.gradients[name]
        return last_change(optimizer, gradient, slots, proposal.learning_rate, proposal.count)

    scale, clipped = proposal.norm.scale, proposal.clipped
    raw = squared_norms(proposal.gradients, scale)
    kept = raw if clipped.keeps_direction else squared_norms(clipped.gradients)
    changes = squared_norms({name: change_of(name) for name in proposal.params})
    ratios = ops.sqrt(ops.divide_no_nan(changes, squared_norms(proposal.params)))
    ratios = ops.where(is_applied, ratios, 0.0)
    return ops.stack([ops.sqrt(raw) / scale, ratios, ops.divide_no_nan(kept, ops.sum(kept))], 1)
