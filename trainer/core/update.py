"""One update of one network: clip the gradient, step the optimizer, and keep it all or nothing."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from keras import ops, tree

from gradrail._spec import Spec
from gradrail._spec.optimization import Clipping, Optimizer

from . import clipping, optimizers
from .norms import Norm, global_norm
from .objective import Objective
from .state import Arrays, NetworkState, Tensor


class UpdateRule(NamedTuple):
    """What the spec and the task have fixed about a network's updates."""

    optimizer: Optimizer
    clipping: Clipping
    unit_axes: clipping.UnitAxes
    ema_decay: float | None = None
    skips_spikes: bool = False
    initial_task_state: Arrays = {}  # noqa: RUF012


class BatchGradient(NamedTuple):
    """What an engine computes from a global batch. Every replica holds the same."""

    gradients: Arrays
    """Of the mean loss."""
    metrics: dict[str, Tensor]
    """The means of `loss` and of the task's other metrics. A private network has none."""
    layer_state: Arrays
    """As the forward pass left it."""
    params: Arrays = {}  # noqa: RUF012
    """All the trainable weights as it left them, if it has set any."""
    task_state: Arrays = {}  # noqa: RUF012

    def with_task_state(self, objective: Objective, network: str, old: Arrays) -> "BatchGradient":
        task_state, metrics = objective.next_task_state(network, old, self.metrics)
        return self._replace(task_state=task_state, metrics=metrics)


class Proposal(NamedTuple):
    """An update before it is checked."""

    gradients: Arrays
    """Before clipping."""
    norm: Norm
    clipped: clipping.Clipped
    params: Arrays
    """Before any constraint."""
    slots: dict[str, Arrays]
    learning_rate: Tensor
    count: Tensor


def rules_for(objective: Objective, spec: Spec) -> dict[str, UpdateRule]:
    return {
        name: UpdateRule(
            *spec.settings(name),
            model.unit_axes,
            objective.ema_decay.get(name),
            spec.guard.skip_spikes,
            objective.initial_task_state(name),
        )
        for name, model in objective.networks.items()
    }


def initial_state(rule: UpdateRule, params: Arrays, layer_state: Arrays) -> NetworkState:
    window = np.full(clipping.SKIP_WINDOW, np.inf, np.float32)
    return NetworkState(
        params=params,
        layer_state=layer_state,
        ema={} if rule.ema_decay is None else dict(params),
        slots=optimizers.initial_slots(rule.optimizer, params),
        recent_norms=clipping.initial_norms(rule.clipping),
        updates=np.zeros((), np.int64),
        optimizer_updates=np.zeros((), np.int64),
        applied_norms={"window": window} if rule.skips_spikes else {},
        task_state=dict(rule.initial_task_state),
    )


def propose_update(
    rule: UpdateRule,
    state: NetworkState,
    gradients: Arrays,
    learning_rate: Tensor,
    clip_threshold: Tensor,
) -> Proposal:
    norm = global_norm(gradients)
    clipped = clipping.clip(
        rule.clipping,
        gradients,
        clip_threshold,
        norm=norm,
        recent_norms=state.recent_norms,
        params=state.params,
        unit_axes=rule.unit_axes,
    )
    count = state.optimizer_updates + 1
    params, slots = optimizers.apply_gradients(
        rule.optimizer, state.params, clipped.gradients, state.slots, learning_rate, count
    )
    return Proposal(gradients, norm, clipped, params, slots, learning_rate, count)


def apply_update(
    rule: UpdateRule,
    state: NetworkState,
    batch: BatchGradient,
    learning_rate: Tensor,
    clip_threshold: Tensor,
    constrain: Callable[[Arrays], Arrays] | None = None,
    measure: Callable[[Proposal, Tensor], dict[str, Tensor]] | None = None,
) -> tuple[NetworkState, dict[str, Tensor]]:
    """Returns the next state and the update's metrics, with any that `measure` adds.

    If anything is not finite, or a spike is to be skipped, the next state is the old one. All
    replicas call this with the same arguments, so they all decide alike.
    """
    start = state._replace(params=batch.params or state.params)
    proposal = propose_update(rule, start, batch.gradients, learning_rate, clip_threshold)
    _, norm, clipped, unconstrained, slots, _, count = proposal
    params = constrain(unconstrained) if constrain else unconstrained
    proposed = NetworkState(
        params=params,
        layer_state=batch.layer_state,
        ema=_update_ema(state, params, rule.ema_decay),
        slots=slots,
        recent_norms=clipping.remember_norm(rule.clipping, state.recent_norms, norm),
        updates=state.updates + 1,
        optimizer_updates=count,
        applied_norms={n: clipping.append_norm(w, norm) for n, w in state.applied_norms.items()},
        task_state=batch.task_state,
    )

    checks = [  # in the order of FAULTS, and then SKIPPED_SPIKE
        ops.isfinite(batch.metrics.get("loss", 0.0)),
        ops.isfinite(norm.scaled),
        _all_finite(unconstrained, slots, batch.layer_state),
        *(ops.logical_not(clipping.is_spike(norm, w)) for w in state.applied_norms.values()),
    ]
    accepted = ops.all(passed := ops.stack(checks))
    numbers = ops.arange(1, len(checks) + 1, dtype="float32")
    fault = ops.where(accepted, 0.0, ops.min(ops.where(passed, float(len(checks)), numbers)))
    # `where` and not `cond`, so that every replica runs the same operations whatever the outcome.
    state = tree.map_structure(lambda new, old: ops.where(accepted, new, old), proposed, state)
    # `measure` gets the stored arrays, or XLA would have to write the proposed ones out as well.
    applied = proposal._replace(params=state.params, slots=state.slots)
    return state, {
        **batch.metrics,
        "grad_norm": norm.value,
        "clipped": ops.cast(ops.logical_and(clipped.changed, accepted), "float32"),
        "clip_threshold": clipped.threshold,
        "fault": fault,
        **(measure(applied, fault) if measure else {}),
    }


def _update_ema(state: NetworkState, params: Arrays, decay: float | None) -> Arrays:
    if decay is None:
        return {}
    # The decay warms up, so that a short job's average is not mostly its random first weights.
    age = ops.cast(state.updates, "float32")
    kept = ops.minimum(decay, age / (age + 9))
    return {name: kept * state.ema[name] + (1 - kept) * params[name] for name in params}


def _all_finite(params: Arrays, slots: dict[str, Arrays], layer_state: Arrays) -> Tensor:
    """The slots count too: an infinite mean square leaves its weight finite, but stuck for good."""
    checks = [ops.isfinite(array) for array in layer_state.values()]
    for name, weight in params.items():
        own = [weight, *(slot[name] for slot in slots.values())]
        checks.append(reduce(ops.logical_and, map(ops.isfinite, own)))
    return ops.all(ops.stack([ops.all(check) for check in checks]))
