"""One training step on the global batch, as a pure function of the state."""

import math
from collections.abc import Mapping
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from gradrail._spec import Spec
from gradrail._spec.optimization import Clipping

from ...core.objective import Inputs, Loss, Objective, Variables
from ...core.packing import Packing, join, packing_for
from ...core.remat import rematerializing
from ...core.state import Arrays, NetworkState, State, Tensor
from ...core.step import Frozen, Updater, variables_of
from ...core.update import BatchGradient, initial_state
from ..interface import StepInputs
from . import gradients, tuning
from .rng import PhiloxRng, secret_noise
from .sharding import PaddedPacking, Placement

# JAX counts in 32 bits. Long before this, a count has ceased to affect an update.
MAX_COUNT = 2**31 - 2**20
# On this engine, joining more weights than this into one vector costs more than it saves, unless
# they lie in as many small tensors as an adapter's do.
_MAX_PACKED, _MANY_TENSORS = 2**18, 64


class GlobalStep:
    """Its inputs are a `StepInputs` without the axis of the steps."""

    def __init__(
        self, objective: Objective, spec: Spec, batch_rows: int, placement: Placement
    ) -> None:
        self._objective, self._spec, self._batch_rows = objective, spec, batch_rows
        self.placement = placement
        self._updater = Updater(objective, spec, self._packing)
        self.packings = self._updater.packings
        self.frozen_packings = {
            name: self._packing(model.initial.frozen) for name, model in objective.networks.items()
        }
        most = spec.micro_batch_size and spec.micro_batch_size * placement.replicas
        most = objective.coupling.sharing(batch_rows, 1, most).micro_batch_size
        self._splitting = gradients.Splitting(placement.by_example, most)
        self.metric_shapes: dict[str, dict[str, tuple[int, ...]]] = {}
        """The metrics that each network's rows are joined from. Tracing the step fills it."""

    def __call__(
        self, state: State, frozen: Frozen, inputs: StepInputs, is_dry: Tensor
    ) -> tuple[State, dict[str, Tensor]]:
        """Returns the next state and, for each network, a row of metrics for each update.

        A dry run returns the old state, since a copy to go back to would double the memory.
        """

        def update(network: str, own: NetworkState, given: Inputs) -> tuple[NetworkState, Tensor]:
            index, examples = given["index"], given["examples"]
            loss = self._loss(network, new | {network: own}, frozen, inputs)
            batch = self._updater.pack(network, self._gradient(loss, examples), loss.params)
            batch = batch._replace(gradients=self.placement.by_weight(batch.gradients))
            noise = partial(secret_noise, inputs.rng_keys, index, self.packings[network].size)
            own, metrics = self._updater.apply(network, own, batch, inputs.hyperparams, noise)
            self.metric_shapes[network] = {name: jnp.shape(it) for name, it in metrics.items()}
            return own, join([jnp.asarray(it, jnp.float32) for it in metrics.values()])

        new, tables = dict(state), {}
        avoids_loops = tuning.avoids_loops(self._objective, self._spec, self.placement)
        with tuning.faster_layers(self._objective, self._spec, self.placement):
            prepared = self._prepare(self._variables(state, frozen), inputs)
            for network, count in self._objective.updates_per_step.items():
                new[network], tables[network] = jax.lax.scan(
                    partial(update, network),
                    _with_bounded_counts(new[network]),
                    {"index": jnp.arange(count), "examples": prepared[network]},
                    unroll=count == 1 or avoids_loops,
                )
        return jax.tree.map(partial(jnp.where, is_dry), state, new), tables

    def replica_losses(self, state: State, frozen: Frozen, inputs: StepInputs) -> Arrays:
        """Returns each replica's part of the loss of each network's first update."""
        prepared, losses = self._prepare(self._variables(state, frozen), inputs), {}
        owners = np.arange(self._batch_rows) // self._rows_of_a_replica
        for network in prepared.keys() - {self._updater.private_network}:
            loss = self._loss(network, state, frozen, inputs)
            each = loss(loss.params, jax.tree.map(itemgetter(0), prepared[network])).metrics["loss"]
            losses[network] = jnp.bincount(owners, each, length=self.placement.replicas) / len(each)
        return losses

    def initial_state(self, first: Variables) -> State:
        """`first` has each network's packed first weights."""
        rules = self._updater.rules
        return {n: initial_state(rules[n], it.params, it.layer_state) for n, it in first.items()}

    def shardings(self, state: State) -> State:
        whole = jax.tree.map(lambda _: self.placement.whole, state)
        split = jax.tree.map(self.placement.of_weight, state)
        return {
            name: whole[name]._replace(params=own.params, ema=own.ema, slots=own.slots)
            for name, own in split.items()
        }

    @property
    def _rows_of_a_replica(self) -> int:
        return math.ceil(self._batch_rows / self.placement.replicas)

    def _packing(self, weights: Arrays, clipping: Clipping | None = None) -> Packing:
        if self.placement.shards_state:
            return PaddedPacking(weights, self.placement.replicas)
        plain = Packing(weights)
        is_worth_it = plain.size <= _MAX_PACKED or len(weights) >= _MANY_TENSORS
        return packing_for(weights, clipping) if clipping and is_worth_it else plain

    def _variables(self, state: State, frozen: Frozen) -> Variables:
        unpacked = {name: self.frozen_packings[name].unpack(own) for name, own in frozen.items()}
        return self._updater.unpack(variables_of(state, unpacked))

    def _loss(self, network: str, state: State, frozen: Frozen, inputs: StepInputs) -> Loss:
        return Loss(self._objective, network, self._variables(state, frozen), inputs.hyperparams)

    def _prepare(self, variables: Variables, inputs: StepInputs) -> Mapping[str, Inputs]:
        def prepare(batches: Inputs, positions: Tensor | None) -> Mapping[str, Inputs]:
            rng = PhiloxRng(inputs.rng_keys, self._batch_rows, positions)
            return self._objective.prepare_inputs(variables, batches, rng)

        by_example = partial(self.placement.by_example, axis=1)
        prepared: Mapping[str, Inputs] = by_example(
            self._splitting.map(prepare, by_example(dict(inputs.batches)))
        )
        return prepared

    def _gradient(self, loss: Loss, examples: Inputs) -> BatchGradient:
        if not (shortcut := loss.objective.shortcut(loss.network)):
            return self._gradient_of(loss, examples)
        losses = loss._replace(objective=shortcut.objective), loss
        applies = shortcut.applies(loss.variables[loss.network].task_state)
        found: BatchGradient = jax.lax.cond(
            applies, *(partial(self._gradient_of, it) for it in losses), examples
        )
        return found

    def _gradient_of(self, loss: Loss, examples: Inputs) -> BatchGradient:
        if loss.network == self._updater.private_network:
            given = loss, examples, self.placement, self._spec.micro_batch_size
            return gradients.clipped_gradient_sum(*given, is_built_in=not self._spec.custom)
        is_drilled = np.arange(self._batch_rows) < self._rows_of_a_replica
        factors = jnp.where(is_drilled, loss.hyperparams["drill"], 1.0)
        with rematerializing(self._objective, self._spec, lambda part: jax.checkpoint(part)()):
            return gradients.mean_gradients(
                loss, examples, factors, self._splitting, is_sharded=self.placement.shards_state
            )


def _with_bounded_counts(state: NetworkState) -> NetworkState:
    return state._replace(
        updates=jnp.minimum(state.updates, MAX_COUNT),
        optimizer_updates=jnp.minimum(state.optimizer_updates, MAX_COUNT),
    )
