"""Holds the training state on the replicas, and runs a block of steps in one `tf.function` call."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow import nest

from gradrail._spec import Spec

from ...core.objective import Objective, StepRng
from ...core.state import Arrays, State
from ...core.step import split_metrics
from .. import heap
from ..interface import Engine, StepInputs, UpdateMetrics
from .control_flow import TracedOnce
from .devices import cpu_has_xla
from .rng import PhiloxRng
from .step import CompileTarget, ReplicaInputs, ReplicaStep

# Otherwise a TPU is told that every dimension may vary, and pads for it.
_STATIC_SHAPES = tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)


class TensorFlowEngine(Engine):
    def __init__(
        self,
        objective: Objective,
        spec: Spec,
        strategy: tf.distribute.Strategy,
        batch_rows: int,
        variant: str | None = None,
    ) -> None:
        if spec.deterministic:  # for the rest of the process, which serves one job
            tf.config.experimental.enable_op_determinism()
        self._strategy = strategy
        self._device = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0])
        kind = self._device.device_type
        self.uses_xla = kind != "CPU" or cpu_has_xla()
        target = CompileTarget(
            strategy.num_replicas_in_sync,
            kind == "CPU",
            jit=self.uses_xla and kind != "TPU",
            variant=variant,
        )
        self._step = ReplicaStep(objective, spec, batch_rows, target)
        initial = self._step.initial_state(), self._step.frozen_weights()
        with strategy.scope():
            self._state, self._frozen = nest.map_structure(_replica_local_variable, initial)
        self._updates_in_place = self._step.is_one_program and target.jit
        self._compiled_in_place = TracedOnce(self._train_in_place, jit=True)
        self._traced_block: Any = None

    def run(self, inputs: StepInputs) -> UpdateMetrics:
        return self._run(inputs)

    def dry_run(self, inputs: StepInputs) -> UpdateMetrics:
        if self._updates_in_place:
            return self._run(inputs, is_dry=True)
        before = nest.map_structure(tf.identity, self._local(self._state))
        metrics = self._run(inputs)
        _assign(self._state, before)
        return metrics

    def _run(self, inputs: StepInputs, *, is_dry: bool = False) -> UpdateMetrics:
        is_first = self._traced_block is None
        run_block, tensors = self.trace(inputs), nest.map_structure(tf.constant, (inputs, is_dry))
        with self._near_the_devices(), heap.trimming() if is_first else nullcontext():
            tables = run_block(*tensors)
        return {
            network: split_metrics(tables[network].numpy(), shapes)
            for network, shapes in self._step.metric_shapes().items()
        }

    def _run_block(self, inputs: StepInputs, is_dry: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns a table for each network, of [steps, its updates in a step, metrics]."""

        def run_step(index: tf.Tensor, tables: dict[str, tf.TensorArray]) -> tuple[Any, ...]:
            step = nest.map_structure(lambda rows: rows[index], inputs)
            if self._updates_in_place:
                with tf.device(self._device):  # XLA can assign only its own device's variables
                    metrics = self._compiled_in_place(self._step.shard(step, 0), is_dry)
            else:
                metrics = self._on_each_replica(self._train_replica, step)[0]  # all replicas agree
            return index + 1, {name: tables[name].write(index, metrics[name]) for name in tables}

        steps = tf.shape(inputs.rng_keys)[0]
        empty = {network: tf.TensorArray(tf.float32, size=steps) for network in self._state}
        _, tables = tf.while_loop(
            lambda index, _: index < steps, run_step, (0, empty), parallel_iterations=1
        )
        return {network: table.stack() for network, table in tables.items()}

    def _train_replica(self, inputs: ReplicaInputs) -> dict[str, tf.Tensor]:
        state, frozen = nest.map_structure(tf.identity, (self._state, self._frozen))
        state, metrics = self._step(state, frozen, inputs)
        _assign(self._state, state)
        return metrics

    def _train_in_place(self, inputs: ReplicaInputs, is_dry: tf.Tensor) -> dict[str, tf.Tensor]:
        """Does for a single replica what `_train_replica` does, in less memory.

        XLA compiles the assignments too, so it writes the new state over the old. A dry run
        assigns the old state again, since a copy to go back to would use the memory saved.
        """
        variables = self._local(self._state)
        old, frozen = nest.map_structure(tf.identity, (variables, self._local(self._frozen)))
        new, metrics = self._step(old, frozen, inputs)
        _assign(variables, nest.map_structure(partial(tf.where, is_dry), old, new))
        return metrics

    def get_state(self, replica: int = 0) -> State:
        local = self._local(self._state, replica)
        return {name: self._step.packings[name].unpack_state(own) for name, own in local.items()}

    def set_state(self, state: State) -> None:
        for network, variables in self._state.items():
            packed = self._step.packings[network].pack_state(state[network])
            nest.map_structure(lambda v, new: v.assign(np.asarray(new)), variables, packed)

    def frozen_weights(self, network: str) -> Arrays:
        own = {} if self._device.device_type == "TPU" else self._local(self._frozen[network])
        return {name: tf.identity(variable) for name, variable in own.items()}

    def replica_losses(self, inputs: StepInputs) -> list[dict[str, float]]:
        def losses(own: ReplicaInputs) -> dict[str, tf.Tensor]:
            state, frozen = nest.map_structure(tf.identity, (self._state, self._frozen))
            return self._step.local_losses(state, frozen, own)

        self.trace(inputs)
        on_each = tf.function(lambda step: self._on_each_replica(losses, step), autograph=False)
        with self._near_the_devices():
            found = on_each(_first_step(inputs))
        return [{network: float(loss) for network, loss in each.items()} for each in found]

    def step_rng(self, key: NDArray[Any], batch_rows: int) -> StepRng:
        return PhiloxRng(tf.constant(key), tf.range(batch_rows), batch_rows, jit=cpu_has_xla())

    def trace(self, inputs: StepInputs) -> Any:
        """Returns `_run_block`, traced once for blocks of any length with inputs like these."""
        if self._traced_block is None:
            state, frozen = self._local((self._state, self._frozen))
            self._step.trace(state, frozen, self._step.shard(_first_step(inputs), 0))
            signature = nest.map_structure(
                lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), inputs
            )
            # A concrete function cannot retrace: it refuses arguments of any other signature.
            function = tf.function(self._run_block, autograph=False)
            self._traced_block = function.get_concrete_function(signature, tf.TensorSpec([], bool))
        return self._traced_block

    def _on_each_replica(self, function: Callable[[ReplicaInputs], Any], step: StepInputs) -> Any:
        shards = self._strategy.experimental_distribute_values_from_function(
            lambda context: self._step.shard(step, context.replica_id_in_sync_group)
        )
        results = self._strategy.run(function, (shards,), options=_STATIC_SHAPES)
        return self._strategy.experimental_local_results(results)

    def _local(self, variables: Any, replica: int = 0) -> Any:
        """Returns one replica's own copies of distributed variables."""
        copies_of = self._strategy.experimental_local_results
        return nest.map_structure(lambda variable: copies_of(variable)[replica], variables)

    def _near_the_devices(self) -> AbstractContextManager[Any]:
        """Runs a block on a TPU slice's first host, so that its steps do not cross the network."""
        if self._device.device_type != "TPU":
            return nullcontext()
        scope: AbstractContextManager[Any]
        scope = tf.device(self._device.replace(device_type="CPU", device_index=0).to_string())
        return scope


def _first_step(inputs: StepInputs) -> StepInputs:
    first: StepInputs = nest.map_structure(lambda rows: tf.constant(rows[0]), inputs)
    return first


def _assign(variables: State, values: State) -> None:
    nest.map_structure(lambda variable, value: variable.assign(value), variables, values)


def _replica_local_variable(value: tf.Tensor) -> tf.Variable:
    # Each replica assigns its own copy. They stay equal because all compute from the same sum.
    return tf.Variable(
        value,
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )
