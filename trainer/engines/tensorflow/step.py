"""One training step on one replica, as a pure function of the state.

An update has three parts: this replica's gradients, their sum over the replicas, and `core`'s
`apply_update`. XLA compiles the first and the last, and the all-reduce runs between them.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import nest

from gradrail._spec import Spec

from ...core.batch_share import BatchShare, holding
from ...core.objective import Inputs, Loss, Objective, Variables
from ...core.packing import join
from ...core.remat import rematerializing
from ...core.state import Arrays, Hyperparams, NetworkState, State
from ...core.step import Frozen, Updater, variables_of
from ...core.update import BatchGradient, initial_state
from ..interface import StepInputs
from . import gradients, tuning
from .control_flow import TracedOnce, map_micro_batches, repeat, split_like
from .remat import checkpoint
from .rng import PhiloxRng, secret_noise
from .stages import Staged, sum_over_replicas


class ReplicaInputs(NamedTuple):
    """One replica's part of a step's inputs."""

    batches: Inputs
    """As [batches in a step, this replica's examples, ...]."""
    positions: tf.Tensor
    """Where each example stands in the global batch."""
    example_weights: tf.Tensor
    """1 / the global batch size for each example, and 0 for padding."""
    loss_factor: tf.Tensor
    """1, unless a drill spoils this replica's loss on purpose."""
    rng_key: tf.Tensor
    hyperparams: Hyperparams


def _all_reduce_in_strategy(vector: tf.Tensor) -> tf.Tensor:
    return tf.distribute.get_replica_context().all_reduce("sum", vector)


class CompileTarget(NamedTuple):
    """The devices that a step is traced for."""

    replicas: int
    on_cpu: bool = True
    jit: bool = True
    """Whether to ask for XLA. A TPU compiles the whole step without being asked."""
    all_reduce: Callable[[tf.Tensor], tf.Tensor] = _all_reduce_in_strategy
    variant: str | None = None


class ReplicaStep:
    def __init__(
        self, objective: Objective, spec: Spec, batch_rows: int, target: CompileTarget
    ) -> None:
        self._objective, self._spec, self._target = objective, spec, target
        self._batch_rows = batch_rows
        self._updater = updater = Updater(objective, spec)
        self._private_network, self.packings = updater.private_network, updater.packings
        self._sharing = objective.coupling.sharing(
            batch_rows, target.replicas, spec.micro_batch_size
        )
        self._layers_run_on = tuning.layer_runtime(
            objective, spec, on_cpu=target.on_cpu, jit=target.jit, variant=target.variant
        )
        layers_jit = target.jit and self._layers_run_on not in tuning.UNCOMPILED
        # On a CPU, XLA runs a convolution inside a loop over ten times slower than outside one. So
        # the loops over such networks' micro-batches and updates are left to TensorFlow.
        avoids_loops = target.on_cpu and layers_jit and objective.has_convolutions
        self._jit_micro_batches = avoids_loops and spec.micro_batch_size is not None
        shortcuts = {name: it for name in updater.rules if (it := objective.shortcut(name))}
        has_loops = spec.micro_batch_size or max(objective.updates_per_step.values()) > 1
        has_loops = has_loops or bool(shortcuts)
        jit_whole_batch = layers_jit and not self._jit_micro_batches
        self._prepare = self._traced(self._prepare_inputs, jit_whole_batch)
        # A private network's loop stays in XLA. Its built-in convolutions multiply image patches.
        self._local = {
            name: self._traced(
                partial(self._local_part, objective, name),
                layers_jit if name == self._private_network else jit_whole_batch,
            )
            for name in updater.rules
        }
        for name, (cheaper, applies) in shortcuts.items():
            short = self._traced(partial(self._local_part, cheaper, name), jit_whole_batch)
            self._local[name] = partial(_either, name, applies, short, self._local[name])
        self._apply = {
            n: TracedOnce(partial(self._apply_sum, n), target.jit) for n in updater.rules
        }
        # One replica needs no all-reduce, so XLA can compile its whole step as one program.
        self.is_one_program = (
            target.replicas == 1
            and self._layers_run_on not in tuning.UNCOMPILED
            and not (avoids_loops and has_loops)
        )
        self._whole_step = TracedOnce(self._step, target.jit)

    def _traced(self, function: Callable[..., Any], jit: bool) -> Callable[..., Any]:
        """`function` takes the replica's inputs last."""
        if not self._sharing.sums_statistics:
            return TracedOnce(function, jit)

        def with_share(*arguments: Any) -> Any:
            with holding(BatchShare(arguments[-1].example_weights > 0, sum_over_replicas)):
                return function(*arguments)

        return Staged(with_share, self._target.all_reduce, jit)

    def __call__(
        self, state: State, frozen: Frozen, inputs: ReplicaInputs
    ) -> tuple[State, dict[str, tf.Tensor]]:
        """Returns the next state and, for each network, a row of metrics for each update."""
        step: Callable[..., tuple[State, dict[str, tf.Tensor]]]
        step = self._whole_step if self.is_one_program else self._step
        return step(state, frozen, inputs)

    def _step(
        self, state: State, frozen: Frozen, inputs: ReplicaInputs
    ) -> tuple[State, dict[str, tf.Tensor]]:
        def update(network: str, index: Any, own: NetworkState) -> tuple[NetworkState, tf.Tensor]:
            variables = variables_of(state | {network: own}, frozen)
            examples = nest.map_structure(itemgetter(index), prepared[network])
            batch = self._all_reduce(self._local[network](variables, examples, inputs))
            own, metrics = self._apply[network](own, batch, tf.convert_to_tensor(index), inputs)
            return own, join(list(metrics.values()))

        state, tables = dict(state), {}
        prepared = self._prepare(variables_of(state, frozen), inputs)
        for network, count in self._objective.updates_per_step.items():
            state[network], tables[network] = repeat(
                partial(update, network), count, state[network], unroll=not self.is_one_program
            )
        return state, tables

    def _prepare_inputs(self, packed: Variables, inputs: ReplicaInputs) -> Mapping[str, Inputs]:
        def prepare(batches: Inputs, positions: tf.Tensor) -> Mapping[str, Inputs]:
            needs_own_xla = self._layers_run_on in tuning.UNCOMPILED
            rng = PhiloxRng(inputs.rng_key, positions, self._batch_rows, jit=needs_own_xla)
            return self._objective.prepare_inputs(variables, batches, rng)

        variables, most = self._updater.unpack(packed), self._sharing.micro_batch_size
        with tuning.faster_layers(self._objective, self._spec, self._layers_run_on):
            return map_micro_batches(
                prepare, inputs.batches, inputs.positions, most, self._jit_micro_batches
            )

    def _local_part(
        self,
        objective: Objective,
        network: str,
        packed: Variables,
        examples: Inputs,
        inputs: ReplicaInputs,
    ) -> BatchGradient:
        """Returns this replica's part of the global batch's gradient and metrics."""
        variables, most = self._updater.unpack(packed), self._sharing.micro_batch_size
        loss = Loss(objective, network, variables, inputs.hyperparams)
        if network == self._private_network:
            with tuning.faster_layers(self._objective, self._spec, "vectorized_map"):
                part = gradients.clipped_gradient_sum(
                    loss, examples, inputs.example_weights, most, on_cpu=self._target.on_cpu
                )
        else:
            with (
                tuning.faster_layers(self._objective, self._spec, self._layers_run_on),
                rematerializing(self._objective, self._spec, checkpoint),
            ):
                part = gradients.local_gradients(
                    loss,
                    examples,
                    inputs.example_weights,
                    inputs.loss_factor,
                    most,
                    self._jit_micro_batches,
                )
        return self._updater.pack(network, part, loss.params)

    def _all_reduce(self, part: BatchGradient) -> BatchGradient:
        """Sums gradients and metrics as one vector, so that an update costs one all-reduce.

        Layer state needs no sum, because it is the same on every replica.
        """
        if self._target.replicas == 1:
            return part
        summed = part.gradients, part.metrics
        total, metrics = split_like(summed, self._target.all_reduce(join(nest.flatten(summed))))
        return part._replace(gradients=total, metrics=metrics)

    def _apply_sum(
        self,
        network: str,
        state: NetworkState,
        batch: BatchGradient,
        update_index: tf.Tensor,
        inputs: ReplicaInputs,
    ) -> tuple[NetworkState, dict[str, tf.Tensor]]:
        @cache
        def noise() -> tf.Tensor:
            return secret_noise(inputs.rng_key, update_index, self.packings[network].size)

        return self._updater.apply(
            network, state, batch, inputs.hyperparams, lambda at, count: noise()[at : at + count]
        )

    def shard(self, step: StepInputs, replica: int) -> ReplicaInputs:
        """Cuts one replica's examples from the global batches.

        All replicas get equally many. Past the end of the batch, the last example repeats with a
        weight of 0. If the batch cannot be split, each gets all of it and weighs only its own.
        """
        size = math.ceil(self._batch_rows / self._target.replicas)
        wanted = np.arange(size) + replica * size
        is_own = wanted < self._batch_rows
        if self._sharing.is_whole:
            wanted = np.arange(self._batch_rows)
            is_own = wanted // size == replica
        positions = tf.constant(np.minimum(wanted, self._batch_rows - 1), tf.int32)
        return ReplicaInputs(
            {name: tf.gather(rows, positions, axis=1) for name, rows in step.batches.items()},
            positions,
            tf.constant(is_own / self._batch_rows, tf.float32),
            tf.constant(1.0) if replica else step.hyperparams["drill"],
            step.rng_keys,
            step.hyperparams,
        )

    def initial_state(self) -> State:
        state = {}
        for name, model in self._objective.networks.items():
            params, _, layer_state, _ = nest.map_structure(tf.convert_to_tensor, model.initial)
            packed = self.packings[name].pack(params)
            state[name] = initial_state(self._updater.rules[name], packed, layer_state)
        return state

    def frozen_weights(self) -> Frozen:
        frozen = {name: model.initial.frozen for name, model in self._objective.networks.items()}
        tensors: Frozen = nest.map_structure(tf.convert_to_tensor, frozen)
        return tensors

    def trace(self, state: State, frozen: Frozen, inputs: ReplicaInputs) -> None:
        """Call this outside the strategy, so that no replica's device gets into the traces."""
        self._whole_step.trace(state, frozen, inputs)

    def metric_shapes(self) -> dict[str, dict[str, list[int]]]:
        """Returns the metrics that each network's rows are joined from. Trace the step first."""
        return {
            network: {name: metric.shape.as_list() for name, metric in apply.outputs[1].items()}
            for network, apply in self._apply.items()
        }

    def local_losses(
        self, state: State, frozen: Frozen, inputs: ReplicaInputs
    ) -> dict[str, tf.Tensor]:
        """Returns this replica's part of the loss of each network's first update."""
        variables, losses = variables_of(state, frozen), {}
        for network, prepared in self._prepare(variables, inputs).items():
            if network != self._private_network:
                first = nest.map_structure(itemgetter(0), prepared)
                losses[network] = self._local[network](variables, first, inputs).metrics["loss"]
        return losses


def _either(
    network: str,
    applies: Callable[[Arrays], tf.Tensor],
    short: Callable[..., Any],
    full: Callable[..., Any],
    variables: Variables,
    *more: Any,
) -> Any:
    branches = (partial(branch, variables, *more) for branch in (short, full))
    return tf.cond(applies(variables[network].task_state), *branches)
