"""Decides whether the data, the optimization or the precision is to blame for a step."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from gradrail._spec import Spec
from gradrail.resources import Diagnosis, ExampleGradient, LayerGradient

from ..core.norms import global_norm
from ..data.encoding import Array
from ..tasks.base import Task
from . import layers, wording
from .probe import Probe, Step, Update, rows_of

_LISTED_EXAMPLES, _LISTED_LAYERS = 5, 5
# Culprits are at most this share of a batch, and this many times larger than its other examples.
_FEW, _STANDS_OUT = 0.25, 10
# An example that by itself passes the limit so many times is suspect in any run.
_GLARING = 100


class Limits(NamedTuple):
    """The highest gradient norm and loss of one network that the guard would take for sound."""

    usual_norm: float
    norm: float
    loss: float


class Incident(NamedTuple):
    """A step at which something went wrong, or about which someone has asked."""

    step: int
    network: str
    limits: Mapping[str, Limits]
    """What the guard knew before this step."""
    symptom: Literal["step", "decline", "none"]
    """What the guard saw: trouble in this step's gradient, a run gone wrong, or nothing."""
    most_culprits: int | None = None
    """If set, more examples than this that stand out only moderately are a sign of the weights."""


class Case(NamedTuple):
    """An incident, with all that is needed to repeat its step."""

    incident: Incident
    step: Step
    indices: Array
    """Which examples are in the step's batches."""


class Diagnostician:
    def __init__(
        self, task: Task, spec: Spec, replicas: int, compile: Callable[..., Any], tap: layers.Tap
    ) -> None:
        self._tap = tap
        self._task, self._probe = task, Probe(task, spec, replicas, compile)
        self._sees_data = next(iter(task.updates_per_step))

    def diagnose(self, case: Case) -> Diagnosis:
        update = self._worst_update(case, case.step)
        limits = case.incident.limits[update.network]
        each, losses = self._probe.each_example(update, case.step.hyperparams)
        # An example's part of the batch's norm or loss, as a share of the most that is sound.
        with np.errstate(invalid="ignore", divide="ignore"):
            weights = np.maximum(each / limits.norm, np.abs(losses) / limits.loss) / len(each)
        weights = np.where(np.isnan(weights), math.inf, weights)
        worst_first = np.argsort(-weights, kind="stable")
        odd_loss = (
            update.loss if update.norm <= limits.norm and abs(update.loss) > limits.loss else None
        )
        facts = wording.Facts(
            case.incident.step, update.norm, limits.usual_norm, odd_loss, len(each), update.fault
        )
        diagnosis = Diagnosis(
            step=case.incident.step,
            network=update.network,
            cause="unknown",
            examples=self._examples(case, update, each, worst_first[:_LISTED_EXAMPLES]),
            layers=self._layers(update),
            message="",
        )
        diagnosis.layer = diagnosis.layers[0].name

        if _is_sound(case, update):
            diagnosis.cause = "optimization" if case.incident.symptom == "decline" else "unknown"
            diagnosis.message = wording.ordinary_step(diagnosis, facts, case.incident.symptom)
            return diagnosis
        if origin := self._origin(case, update, worst_first):
            diagnosis.network, diagnosis.layer = origin.network, origin.layer
        if (norm := self._norm_in_float32(case)) is not None:
            diagnosis.cause = "numerics"
        elif (rows := self._suspects(case, update, weights, worst_first)).size and (
            norm := self._norm_without(case, update, rows, worst_first)
        ) is not None:
            diagnosis.cause, diagnosis.examples = "data", self._examples(case, update, each, rows)
        elif len(each) > 1:  # with a batch of one, nothing tells the example from the weights
            diagnosis.cause = "optimization"
        names = self._task.data.names_of([example.index for example in diagnosis.examples])
        diagnosis.message = wording.troubled_step(
            diagnosis, facts, update.network, origin, names, norm
        )
        return diagnosis

    def weigh_strays(self, case: Case, count: int) -> Diagnosis:
        """Measures the first `count` examples of the step, which are known to be far out."""
        update = next(self._probe.updates(case.step))
        each, _ = self._probe.each_example(update, case.step.hyperparams)
        found = self._layers(update)
        origin = self._origin(case, update, np.arange(len(each)))
        return Diagnosis(
            step=0,
            network=update.network,
            cause="data",
            layer=origin.layer if origin else found[0].name,
            examples=self._examples(case, update, each, np.arange(count)),
            layers=found,
            message="",
        )

    def _worst_update(self, case: Case, step: Step) -> Update:
        """Returns the first update that is not sound, or else the largest that saw data."""
        largest = None
        for update in self._probe.updates(step):
            if not _is_sound(case, update):
                return update
            if update.network == self._sees_data and not (largest and largest.norm >= update.norm):
                largest = update
        assert largest
        return largest

    def _norm_in_float32(self, case: Case) -> float | None:
        """Returns the step's gradient norm in float32, if that alone makes it sound."""
        if not layers.has_low_precision(self._task.networks):
            return None
        with self._task.plain_layers(), layers.in_float32(self._task.networks):
            update = self._worst_update(case, case.step)
        return update.norm if _is_sound(case, update) else None

    def _suspects(self, case: Case, update: Update, weights: Array, worst_first: Array) -> Array:
        """Returns the rows that stand out from the batch, if they are few."""
        is_heavy = weights > 0.5
        if not is_heavy.any():
            is_heavy = weights > _STANDS_OUT * np.quantile(weights, 1 - _FEW)
        rows = worst_first[: np.count_nonzero(is_heavy)]
        is_few = len(rows) <= max(_FEW * len(weights), 1) and len(rows) < len(weights)
        if case.incident.most_culprits is not None and weights.max() < _GLARING:
            is_few &= len(rows) <= case.incident.most_culprits
        return rows if is_few and update.network == self._sees_data else rows[:0]

    def _norm_without(
        self, case: Case, update: Update, rows: Array, worst_first: Array
    ) -> float | None:
        """Puts a typical example in these rows. Returns the norm, if that makes the update sound.

        Only the data is replaced. A generator's fakes and every random number stay as they were.
        """
        typical = worst_first[(len(rows) + len(worst_first)) // 2]
        batches = {name: np.array(batch) for name, batch in case.step.batches.items()}
        for batch in batches.values():
            batch[update.number, rows] = batch[update.number, typical]
        repeated = self._probe.updates(case.step._replace(batches=batches))
        again = next(it for it in repeated if it.number == update.number)
        return again.norm if _is_sound(case, again) else None

    def _origin(self, case: Case, update: Update, worst_first: Array) -> layers.Passage | None:
        some = rows_of(update.examples, sorted(worst_first[: self._probe.rows_at_once]))
        given = update.network, update.variables, some, case.step.hyperparams
        with self._task.plain_layers(), layers.watching(self._task.networks, self._tap) as passages:
            self._probe.prepare(case.step)  # this is where a generator makes the critic's fakes
            self._probe.differentiate(*given)
        return layers.find_origin(passages, may_be_large=self._task.has_large_activations)

    def _examples(
        self, case: Case, update: Update, each: Array, rows: Array
    ) -> list[ExampleGradient]:
        if update.network != self._sees_data:
            return []
        found: dict[int, ExampleGradient] = {}
        for index, norm in zip(case.indices[update.number, rows].tolist(), each[rows], strict=True):
            source = self._task.data.source_of(index)
            found.setdefault(index, ExampleGradient(index=index, source=source, grad_norm=norm))
        return list(found.values())

    def _layers(self, update: Update) -> list[LayerGradient]:
        """Of layers whose gradient is not finite, the last comes first: gradients flow backward."""
        norms = {
            layer: float(global_norm({name: update.gradients[name] for name in names}).value)
            for layer, names in self._task.networks[update.network].weights_by_layer.items()
        }
        total = sum(norm * norm for norm in norms.values())
        ranked = sorted(norms, key=lambda it: math.inf if math.isnan(norms[it]) else norms[it])
        return [
            LayerGradient(
                name=it, grad_norm=norms[it], share=norms[it] ** 2 / total if total else 0
            )
            for it in ranked[::-1][:_LISTED_LAYERS]
        ]


def _is_sound(case: Case, update: Update) -> bool:
    limits = case.incident.limits[update.network]
    return not update.fault and update.norm <= limits.norm and abs(update.loss) <= limits.loss
