"""Holds the training state on the replicas, and runs each step as one compiled program."""

from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from gradrail._spec import Spec

from ...core.objective import Objective, StepRng
from ...core.packing import Packing, VectorPacking
from ...core.state import Arrays, Deferred, ModelVariables, NetworkState, State, Tensor
from ...core.step import split_metrics
from .. import heap
from ..interface import Engine, StepInputs, UpdateMetrics
from . import tuning
from .program import each_step, trace
from .rng import PhiloxRng
from .sharding import Placement, put
from .step import MAX_COUNT, GlobalStep


class JaxEngine(Engine):
    uses_xla = True

    def __init__(
        self,
        objective: Objective,
        spec: Spec,
        placement: Placement,
        batch_rows: int,
        variant: str | None = None,
    ) -> None:
        self._step, self._placement = GlobalStep(objective, spec, batch_rows, placement), placement
        self.is_sharded = placement.shards_state
        self._options = tuning.compiler_options(objective, spec, placement, variant)
        first, self._frozen = {}, {}
        for name, model in objective.networks.items():
            params, frozen, layer_state, _ = model.initial
            self._frozen[name] = self._put_weights(self._step.frozen_packings[name], frozen)
            first[name] = ModelVariables(
                self._put_weights(self._step.packings[name], params),
                {},
                {path: put(it, placement.whole) for path, it in layer_state.items()},
            )
        # The optimizer's state is made on the devices, so that no host ever holds all of it.
        shardings = self._step.shardings(jax.eval_shape(self._step.initial_state, first))
        self._state: State = jax.jit(self._step.initial_state, out_shardings=shardings)(first)
        self._compiled: Any = None
        self._names = [*objective.networks]
        self._layer_state_names = {n: [*it.layer_state] for n, it in first.items()}

    def run(self, inputs: StepInputs) -> UpdateMetrics:
        return self._run(inputs, is_dry=False)

    def dry_run(self, inputs: StepInputs) -> UpdateMetrics:
        if len(inputs.rng_keys) == 1:
            return self._run(inputs, is_dry=True)
        before = jax.tree.map(jax.numpy.copy, self._state)
        metrics, self._state = self.run(inputs), before
        return metrics

    def _run(self, inputs: StepInputs, *, is_dry: bool) -> UpdateMetrics:
        """Steps are queued without waiting, so the devices stay busy while the next is prepared."""
        tables = []
        for batches, key, scalars in each_step(inputs, is_dry=is_dry):
            if self._placement.replicas > 1:
                batches = {n: put(it, self._placement.of_batches(it)) for n, it in batches.items()}
                key, scalars = (put(it, self._placement.whole) for it in (key, scalars))
            arguments = self._state, self._frozen, batches, key, scalars
            if not self._compiled:
                traced = trace(self._step, inputs.hyperparams, *arguments)
                self._compiled = traced.lower().compile(self._options)
                heap.trim()
            self._state, table = self._compiled(*arguments)
            tables.append(table)
        return {
            network: split_metrics(np.stack([table[network] for table in tables]), shapes)
            for network, shapes in self._step.metric_shapes.items()
        }

    def get_state(self, replica: int = 0) -> State:
        return {name: self._view(name, replica) for name in self._names}

    def set_state(self, state: State) -> None:
        for name in self._names:
            own, packing = state[name], self._step.packings[name]
            counts: dict[str, Any] = {
                field: np.int32(min(int(np.asarray(getattr(own, field))), MAX_COUNT))
                for field in ("updates", "optimizer_updates")
            }
            rest = own._replace(params={}, ema={}, slots={}, **counts)
            rest = jax.tree.map(partial(put, sharding=self._placement.whole), rest)
            weights = partial(self._put_weights, packing)
            # The old arrays go first, or both would have to fit. `state` may still hold some.
            del self._state[name]
            self._state[name] = rest._replace(
                params=weights(own.params),
                ema=weights(own.ema),
                slots={slot: weights(arrays) for slot, arrays in own.slots.items()},
            )

    def frozen_weights(self, network: str) -> Arrays:
        own, shapes = self._frozen[network], self._step.frozen_packings[network].shapes
        if not self.is_sharded:
            return {name: array.addressable_data(0) for name, array in own.items()}
        return {n: it for n, it in own.items() if it.is_fully_addressable and it.shape == shapes[n]}

    def replica_losses(self, inputs: StepInputs) -> list[dict[str, float]]:
        first = jax.tree.map(lambda rows: put(rows[0], self._placement.whole), inputs)
        compute = jax.jit(self._step.replica_losses, out_shardings=self._placement.whole)
        found = jax.device_get(compute(self._state, self._frozen, first))
        replicas = range(self._placement.replicas)
        return [{network: float(each[n]) for network, each in found.items()} for n in replicas]

    def step_rng(self, key: NDArray[Any], batch_rows: int) -> StepRng:
        return PhiloxRng(key, batch_rows)

    def _put_weights(self, packing: Packing, arrays: Arrays) -> Arrays:
        """Reads one array at a time, unless they are few enough to be joined."""
        is_joined = isinstance(packing, VectorPacking)
        groups = [arrays] if is_joined else [{name: array} for name, array in arrays.items()]
        return {
            name: put(packed, self._placement.of_weight(packed))
            for group in groups
            for name, packed in packing.pack({n: np.asarray(a) for n, a in group.items()}).items()
        }

    def _view(self, network: str, replica: int) -> NetworkState:
        own, packing = self._state[network], self._step.packings[network]
        fetch = partial(self._fetch, replica=replica)

        def weights(packed: Arrays) -> Arrays:
            if isinstance(packing, VectorPacking):
                return packing.unpack(jax.tree.map(fetch, packed))
            shapes = packing.shapes.items() if packed else ()
            return {
                name: Deferred(shape, packed[name].dtype, partial(unpadded, name, packed[name]))
                for name, shape in shapes
            }

        def unpadded(name: str, array: Tensor) -> Tensor:
            return packing.unpack({name: fetch(array)})[name]

        return NetworkState(
            params=weights(own.params),
            layer_state={n: fetch(own.layer_state[n]) for n in self._layer_state_names[network]},
            ema=weights(own.ema),
            slots={slot: weights(arrays) for slot, arrays in own.slots.items()},
            recent_norms=fetch(own.recent_norms),
            updates=fetch(own.updates).astype(np.int64),
            optimizer_updates=fetch(own.optimizer_updates).astype(np.int64),
            applied_norms=jax.tree.map(fetch, own.applied_norms),
            task_state=jax.tree.map(fetch, own.task_state),
        )

    def _fetch(self, array: Tensor, replica: int) -> NDArray[Any]:
        """Returns a copy. If other hosts hold parts of the array, they must all call this too."""
        if not (array.is_fully_addressable or array.is_fully_replicated):
            array = jax.jit(_same, out_shardings=self._placement.whole)(array)
        if array.is_fully_replicated:
            return np.array(array.addressable_data(replica))
        # `numpy.array` would leave a second copy with the array, and so gather the whole state.
        values = np.empty(array.shape, array.dtype)
        for shard in array.addressable_shards:
            values[shard.index] = jax.numpy.copy(shard.data)
        return values


def _same(array: Tensor) -> Tensor:
    return array
