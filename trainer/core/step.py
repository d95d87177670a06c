"""The part of a step that is the same on every engine: all that follows the batch's gradient."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

from gradrail._spec import Spec
from gradrail._spec.optimization import Clipping

from .layer_stats import measure_layers
from .norms import global_norm
from .objective import Objective, Variables
from .packing import Packing, packing_for
from .privacy import add_dp_noise
from .state import LAYER_STATS, Arrays, Hyperparams, ModelVariables, NetworkState, State, Tensor
from .update import BatchGradient, Proposal, apply_update, rules_for

# Each network's frozen weights.
Frozen = dict[str, Arrays]


class Updater:
    """Updates a job's networks, whose weights, gradients and optimizer state it takes packed."""

    def __init__(
        self,
        objective: Objective,
        spec: Spec,
        make_packing: Callable[[Arrays, Clipping], Packing] = packing_for,
    ) -> None:
        self._objective, self._spec = objective, spec
        self.private_network = spec.networks[0] if spec.privacy else None
        self.rules = rules_for(objective, spec)
        self.packings = {
            name: make_packing(model.initial.params, self.rules[name].clipping)
            for name, model in objective.networks.items()
        }

    def unpack(self, packed: Variables) -> Variables:
        return {
            name: variables._replace(params=self.packings[name].unpack(variables.params))
            for name, variables in packed.items()
        }

    def pack(self, network: str, batch: BatchGradient, params: Arrays) -> BatchGradient:
        """`params` are the weights from before the forward pass, which may have set some."""
        pack = self.packings[network].pack
        assigned = pack(params | batch.params) if batch.params else {}
        return batch._replace(gradients=pack(batch.gradients), params=assigned)

    def apply(
        self,
        network: str,
        state: NetworkState,
        batch: BatchGradient,
        hyperparams: Hyperparams,
        secret_noise: Callable[[int, int], Tensor],
    ) -> tuple[NetworkState, dict[str, Tensor]]:
        """Returns the network's next state and the update's metrics.

        `secret_noise(start, count)` gives a stretch of the standard normal values for DP-SGD.
        """
        packing = self.packings[network]
        if network == self.private_network:
            noise = packing.from_slices(secret_noise)
            batch = batch._replace(gradients=self._privatise(batch.gradients, noise, hyperparams))
        constrain = self._objective.constraint(network, hyperparams)
        state, metrics = apply_update(
            self.rules[network],
            state,
            batch.with_task_state(self._objective, network, state.task_state),
            hyperparams[f"{network}/learning_rate"],
            hyperparams[f"{network}/clip_threshold"],
            constrain and (lambda params: packing.pack(constrain(packing.unpack(params)))),
            partial(self._sample_layers, network, hyperparams),
        )
        metrics |= self._objective.param_metrics(network, packing.unpack(state.params), hyperparams)
        if network == self.private_network:  # it reports no loss, so this must show a blow-up
            metrics[f"{network}/weight_norm"] = global_norm(state.params).value
        return state, metrics

    def _sample_layers(
        self, network: str, hyperparams: Hyperparams, proposal: Proposal, fault: Tensor
    ) -> dict[str, Tensor]:
        """Returns the `layers` metric, which is all zeros at the steps that are not sampled."""
        if not self._spec.guard.layer_stats_every:
            return {}
        layers = self._objective.networks[network].weights_by_layer
        optimizer, packing = self.rules[network].optimizer, self.packings[network]
        measure = partial(measure_layers, layers, optimizer, proposal, packing, fault == 0)
        shape = len(layers), len(LAYER_STATS)
        # The choice is made to wait for `fault`, the update's last result. Otherwise XLA hands it
        # to another CPU thread, which costs a small step twice as much.
        is_sampled = hyperparams["sample_layers"] * (1 + fault) > 0
        return {"layers": ops.cond(is_sampled, lambda: measure(), lambda: ops.zeros(shape))}

    def _privatise(self, clipped_sum: Arrays, noise: Arrays, hyperparams: Hyperparams) -> Arrays:
        """Adds the noise once, to the sum over all replicas. A drill comes after the noise."""
        assert self._spec.privacy
        multiplier = self._spec.privacy.noise_multiplier
        assert multiplier is not None  # the server has worked it out
        bound = hyperparams["example_clip"]
        mean = add_dp_noise(clipped_sum, noise, bound, multiplier, self._spec.batch_size)
        return {name: gradient * hyperparams["drill"] for name, gradient in mean.items()}


def variables_of(state: State, frozen: Frozen) -> Variables:
    return {
        n: ModelVariables(own.params, frozen[n], own.layer_state, own.task_state)
        for n, own in state.items()
    }


def micro_batches(examples: int, max_size: int | None) -> tuple[int, int]:
    """Returns the fewest micro-batches that hold the examples, and their common size."""
    count = math.ceil(examples / (max_size or examples))
    return count, math.ceil(examples / count)


def split_metrics(table: NDArray[Any], shapes: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Undoes the joining of each update's metrics, in a table of [steps, updates, values]."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = zip(shapes.items(), np.split(table, ends[:-1], axis=2), strict=True)
    return {name: part.reshape(*table.shape[:2], *shape) for (name, shape), part in parts}
