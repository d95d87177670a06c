"""Measures one update layer by layer."""

from collections.abc import Callable, Mapping, Sequence

from keras import ops

from .state import Arrays, NetworkState, Tensor
from .update import Proposal


def measure_layers(
    layers: Mapping[str, Sequence[str]],
    state: NetworkState,
    gradients: Arrays,
    proposal: Proposal,
    unpack: Callable[[Arrays], Arrays] = dict,
) -> Tensor:
    """Returns a table of [layers, `LAYER_STATS`]. `layers` lists the names of each one's weights.

    `unpack` gives arrays by those names, if the engine holds them in another form.
    """

    def squared_norms(arrays: Arrays, scale: Tensor = 1.0) -> Tensor:
        named = unpack(arrays)
        return ops.stack(
            [sum(ops.sum(ops.square(named[n] * scale)) for n in own) for own in layers.values()]
        )

    scale, clipped = proposal.norm.scale, proposal.clipped
    raw = squared_norms(gradients, scale)
    kept = raw if clipped.keeps_direction else squared_norms(clipped.gradients)
    changes = {name: proposal.params[name] - weight for name, weight in state.params.items()}
    ratios = ops.sqrt(ops.divide_no_nan(squared_norms(changes), squared_norms(state.params)))
    return ops.stack([ops.sqrt(raw) / scale, ratios, ops.divide_no_nan(kept, ops.sum(kept))], 1)
