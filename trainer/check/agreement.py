"""Makes the same update on one replica and on all, times the job's step, and rehearses it."""

import math
import time
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from gradrail._checks import Agreement, CheckOrder, NetworkCheck, Rehearsal
from gradrail._spec import parse_spec
from gradrail._spec.optimization import GlobalNorm, Percentile

from ..core.state import map_named_arrays, named_arrays
from ..data.encoding import Array
from ..engines import load_backend
from ..engines.interface import Backend, Engine, StepInputs, UpdateMetrics
from .job import JobUnderCheck
from .rehearsal import rehearse

# Adam's first update is the gradient's sign, which hides a wrong scale and magnifies rounding. So
# the check uses SGD and compares its velocity: the clipped gradient times the learning rate.
_SGD = {"name": "sgd", "momentum": 0.5, "schedule": "constant"}
_LEARNING_RATE = 1e-6
_TIMED_SECONDS, _MOST_TIMED_STEPS = 2.0, 50


class _Update(NamedTuple):
    metrics: UpdateMetrics
    velocities: dict[str, Array]


def check_agreement(order: CheckOrder) -> Agreement:
    assert order.replicas
    every, one = (
        load_backend()(order.accelerator, replicas, pod=order.worker_config.pod)
        for replicas in (order.replicas, 1)
    )
    job = JobUnderCheck(order, every)
    engine = every.make_engine(job.task, job.spec, job.batch_rows)
    step_ms, finite = _time_steps(engine, job)
    peak = every.peak_bytes()
    problems = [] if finite else ["The job's own first steps are not finite."]
    if not _replicas_are_equal(engine, order.replicas):
        problems.append("After the job's own first steps, the replicas hold different weights.")
    networks = _compare(job, one, every)
    problems += [
        problem for found in networks for problem in _disagreements(found, order.tolerance)
    ]
    uses_xla = engine.uses_xla
    del engine  # the rehearsal needs its memory
    rehearsal = Rehearsal() if problems else rehearse(order, job)
    return Agreement(
        accelerator=order.accelerator,
        replicas=order.replicas,
        xla=uses_xla,
        tolerance=order.tolerance,
        networks=networks,
        step_ms=step_ms,
        peak_bytes=peak,
        problems=[*problems, *filter(None, [rehearsal.problem])],
        rehearsal=rehearsal,
    )


def _compare(job: JobUnderCheck, one: Backend, every: Backend) -> list[NetworkCheck]:
    """Makes one update of each network from the same state, on one replica and on all."""
    document = job.spec.model_dump(mode="json") | {"optimizer": _SGD}
    for network in job.spec.networks if job.spec.networks[1:] else ():
        document[network]["optimizer"] = {}
    spec, task = parse_spec(document), copy(job.task)
    task.updates_per_step = dict.fromkeys(task.networks, 1)
    alone, shared = (backend.make_engine(task, spec, job.batch_rows) for backend in (one, every))
    inputs = _with_hyperparams(
        job.inputs(1), {f"{name}/learning_rate": 0 for name in task.networks}
    )
    # A step with a learning rate of 0 applies any weight clipping. A second gives the gradient
    # norms.
    alone.run(inputs)
    norms = alone.dry_run(inputs)
    start = map_named_arrays(lambda _, array: np.asarray(array), alone.get_state())
    start = {n: own._replace(recent_norms=own.recent_norms + math.inf) for n, own in start.items()}
    changes = {f"{name}/learning_rate": _LEARNING_RATE for name in task.networks}
    for name in task.networks:  # halve the threshold, so that the update is clipped
        if isinstance(spec.settings(name).clipping, GlobalNorm | Percentile):
            changes[f"{name}/clip_threshold"] = norms[name]["grad_norm"].item() / 2
    for engine in (alone, shared):
        engine.set_state(start)
    losses = shared.replica_losses(inputs)
    single, reduced = (
        _run_update(engine, _with_hyperparams(inputs, changes)) for engine in (alone, shared)
    )
    return [_network(name, losses, single, reduced) for name in task.networks]


def _with_hyperparams(inputs: StepInputs, hyperparams: dict[str, float]) -> StepInputs:
    columns = {name: np.array([value], np.float32) for name, value in hyperparams.items()}
    return inputs._replace(hyperparams={**inputs.hyperparams, **columns})


def _run_update(engine: Engine, inputs: StepInputs) -> _Update:
    metrics, velocities = engine.run(inputs), {}
    for network, state in engine.get_state().items():
        parts = [np.ravel(array) for _, array in sorted(state.slots["velocity"].items())]
        velocities[network] = np.concatenate(parts, dtype=np.float64)
    return _Update(metrics, velocities)


def _network(
    name: str, losses: list[dict[str, float]], single: _Update, reduced: _Update
) -> NetworkCheck:
    alone, shared = ({k: v.item(0) for k, v in u.metrics[name].items()} for u in (single, reduced))
    size = float(np.linalg.norm(single.velocities[name]))
    apart = float(np.linalg.norm(reduced.velocities[name] - single.velocities[name]))
    return NetworkCheck(
        name=name,
        replica_losses=[own[name] for own in losses if name in own],
        reduced_loss=shared.get("loss"),
        single_loss=alone.get("loss"),
        reduced_norm=shared["grad_norm"],
        single_norm=alone["grad_norm"],
        clipped=bool(shared["clipped"]),
        update_difference=apart / size if size else math.nan,
    )


def _disagreements(found: NetworkCheck, tolerance: float) -> Iterator[str]:
    """Yields a message for each comparison that fails. Each is written so that a NaN fails it."""
    name = found.name
    if found.reduced_loss is not None and found.single_loss is not None:
        # A WGAN's loss may be the small difference of large terms.
        allowed = tolerance * max(sum(map(abs, found.replica_losses)), 0.01)
        if not abs(sum(found.replica_losses) - found.reduced_loss) <= allowed:
            yield f"The replicas' losses of the {name} do not add up to the reduced loss."
        if not abs(found.reduced_loss - found.single_loss) <= allowed:
            yield f"The {name}'s reduced loss is not that of one replica."
    if not abs(found.reduced_norm - found.single_norm) <= tolerance * found.single_norm:
        yield f"The {name}'s reduced gradient has another norm than that of one replica."
    if math.isnan(found.update_difference):
        yield f"The {name}'s update is zero or not finite, so there is nothing to compare."
    elif found.update_difference > tolerance:
        yield f"The {name}'s update on all replicas is not that on one."


def _time_steps(engine: Engine, job: JobUnderCheck) -> tuple[float, bool]:
    """Returns the median milliseconds of a compiled step, and whether no update was skipped."""
    inputs, times, faults = job.inputs(1), list[float](), 0.0
    while len(times) < 3 or (sum(times[1:]) < _TIMED_SECONDS and len(times) < _MOST_TIMED_STEPS):
        began = time.perf_counter()
        metrics = engine.run(inputs)
        times.append(time.perf_counter() - began)
        faults += sum(network["fault"].sum() for network in metrics.values())
    return 1000 * float(np.median(times[1:])), not faults


def _replicas_are_equal(engine: Engine, replicas: int) -> bool:
    def content(replica: int) -> dict[str, bytes]:
        return {
            name: np.asarray(a).tobytes() for name, a in named_arrays(engine.get_state(replica))
        }

    first = content(0)
    return all(content(replica) == first for replica in range(1, replicas))
