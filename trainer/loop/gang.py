"""One attempt on several hosts. The chief runs the loop, and the others do as it broadcasts.

It sends the state and each block's inputs. So followers read no data and make no decisions, a
tuning or a stop reaches all at the same step, and a private job's secrets are drawn once.
"""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradrail._protocol import Assignment, Ended, WorkerConfig
from gradrail._spec import Spec, parse_spec
from gradrail._spec.uploads import NETWORK_FILES

from ..core.objective import StepRng
from ..core.state import Arrays, Deferred, State, Tensor, map_named_arrays, named_arrays
from ..data.dataset import Dataset
from ..data.pretrained import open_pretrained
from ..engines import load_backend
from ..engines.interface import Backend, Engine, StepInputs, UpdateMetrics
from ..results.files import ENCODING
from ..tasks import make_task
from ..tasks.base import Task
from ..user_code.loading import load_module


class ChiefEngine(Engine):
    """Has the followers make every call that it makes on its own host's engine."""

    def __init__(self, backend: Backend, task: Task, spec: Spec, batch_rows: int) -> None:
        self._backend = backend
        encoding, files = task.data.encoding.model_dump_json(), task.data.pretrained
        commit = (files and files.commit) or ""
        self._send("begin", {"encoding": encoding, "rows": batch_rows, "commit": commit})
        self._engine = backend.make_engine(task, spec, batch_rows)
        self.uses_xla, self.is_sharded = self._engine.uses_xla, self._engine.is_sharded
        self.set_state(self.get_state())  # in case the hosts' first weights differ

    def run(self, inputs: StepInputs) -> UpdateMetrics:
        self._send("run", dict(named_arrays(inputs._asdict())))
        return self._engine.run(inputs)

    def dry_run(self, inputs: StepInputs) -> UpdateMetrics:
        self._send("dry_run", dict(named_arrays(inputs._asdict())))
        return self._engine.dry_run(inputs)

    def get_state(self, replica: int = 0) -> State:
        def fetch(name: str, array: Tensor) -> Tensor:
            self._send("fetch", {"name": name})
            return np.asarray(array)

        def with_followers(name: str, array: Tensor) -> Tensor:
            is_local = isinstance(array, np.ndarray) or not self.is_sharded
            return (
                array
                if is_local
                else Deferred(array.shape, array.dtype, partial(fetch, name, array))
            )

        state: State = map_named_arrays(with_followers, self._engine.get_state(replica))
        return state

    def set_state(self, state: State) -> None:
        for name, array in named_arrays(state):  # one at a time, so that no host holds them all
            self._send("keep", {"name": name, "values": np.asarray(array)})
        self._engine.set_state(state)
        self._send("set_state", {})

    def frozen_weights(self, network: str) -> Arrays:
        return self._engine.frozen_weights(network)

    def replica_losses(self, inputs: StepInputs) -> list[dict[str, float]]:
        return self._engine.replica_losses(inputs)

    def step_rng(self, key: NDArray[Any], batch_rows: int) -> StepRng:
        return self._engine.step_rng(key, batch_rows)

    def dismiss(self) -> None:
        self._send("dismiss", {})

    def _send(self, call: str, arrays: Mapping[str, Any]) -> None:
        np.savez(message := io.BytesIO(), allow_pickle=False, call=call, **arrays)
        self._backend.broadcast(message.getvalue())


def follow(assignment: Assignment, folder: Path, worker_config: WorkerConfig) -> Ended:
    """Trains on this host's part of the batches, until the chief dismisses it."""
    backend = load_backend()(assignment.accelerator, assignment.replicas, assignment.gang)
    spec, kept = parse_spec(assignment.spec), dict[str, Path]()
    while True:
        arrays = dict(np.load(io.BytesIO(backend.broadcast()), allow_pickle=False))
        match str(arrays.pop("call")):
            case "begin":
                encoding, files = ENCODING.validate_json(str(arrays["encoding"])), None
                if (use := spec.pretrained) and use.file in NETWORK_FILES:
                    use = use._replace(revision=str(arrays["commit"]))
                    name = assignment.filenames.get(use.file, "")
                    files = open_pretrained(use, worker_config, folder, name)
                data = Dataset(np.empty(0), encoding, pretrained=files)
                module = load_module(spec, worker_config, folder, assignment.filenames)
                backend.configure(spec, data.shape)
                task = make_task(spec, data, module, backend.compile)
                engine = backend.make_engine(task, spec, int(arrays["rows"]))
                for network in task.networks.values():
                    network.free_initial_params()
            case "keep":
                file = kept[str(arrays["name"])] = folder / f"array-{len(kept)}.npy"
                np.save(file, arrays["values"])
            case "set_state":
                engine.set_state(_state_from(kept, engine.get_state()))
                while kept:
                    kept.popitem()[1].unlink()
            case "fetch":
                np.asarray(dict(named_arrays(engine.get_state()))[str(arrays["name"])])
            case "run":
                engine.run(_inputs_from(arrays))
            case "dry_run":
                engine.dry_run(_inputs_from(arrays))
            case _:
                return Ended(outcome="dismissed")


def _state_from(files: Mapping[str, Path], like: State) -> State:
    def read(name: str, old: Tensor) -> Deferred:
        return Deferred(old.shape, old.dtype, partial(np.load, files[name]))

    state: State = map_named_arrays(read, like)
    return state


def _inputs_from(arrays: Arrays) -> StepInputs:
    def under(prefix: str) -> Arrays:
        return {
            name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)
        }

    return StepInputs(under("batches/"), arrays["rng_keys"], under("hyperparams/"))
