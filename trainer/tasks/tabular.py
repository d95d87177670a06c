"""A model of a table's rows. Each step hides some of a row's columns, and predicts them."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import keras
import numpy as np
from keras import ops

from gradrail._spec.tabular import TabularSpec

from ..core.objective import Inputs, LossOutput, StepRng, Variables
from ..core.state import Hyperparams, Tensor
from ..core.stateless import StatelessModel
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..data.tables.rules import RuleKeeper
from ..data.tables.table import TableEncoding
from ..errors import InputError
from ..evaluation.assessment import Assessment, Estimate
from ..models.any_order import SlotCoding, network
from ..models.layers import LayerFactory
from ..results.any_order import AnyOrderSampler
from ..results.files import write_model
from ..results.rows import RowSampler
from ..user_code.module import UserModule
from .base import Compile, EvalResult, GuardRules, Task
from .synthetic_rows import RowReporter

# The held-out loss is a mean over this many choices of hidden columns, however few the rows are.
_EVAL_ROWS, _EVAL_CHUNK = 10_000, 2000


class TabularRules(GuardRules):
    def loss_ceiling(self, first_loss: float) -> float:
        return 5 * max(first_loss, 1.0)

    def is_fitted(self, metrics: Mapping[str, float]) -> bool:
        return metrics.get("model/loss", math.inf) < 1e-3


class Tabular(Task):
    guard_rules = TabularRules()

    def __init__(
        self, spec: TabularSpec, data: Dataset, module: UserModule | None, compile: Compile
    ) -> None:
        if not isinstance(data.encoding, TableEncoding):
            raise InputError(f"`task: tabular` needs a table, and this is {data.encoding.kind}.")
        self._spec, self.data, self._table = spec, data, data.encoding
        self._coding, self._model = SlotCoding(self._table), StatelessModel(self._build())
        self.networks, self.updates_per_step = {"model": self._model}, {"model": 1}
        self.ema_decay = {"model": spec.ema.decay}
        # Such a column is never drawn, so the network must not come to lean on it.
        computed = RuleKeeper(self._table.rules, self._table.by_name).always_computed
        self._may_be_shown = np.array([it.name not in computed for it in self._table.learnt])

    def prepare_inputs(
        self, variables: Variables, batches: Inputs, rng: StepRng
    ) -> Mapping[str, Inputs]:
        drawn = {"uniform": rng.uniform("hidden columns", 1, [len(self._table.learnt) + 1])}
        if self._model.draws_random_numbers:
            drawn["seeds"] = rng.seeds("layers", 1, 1)[:, :, 0]
        return {"model": {**batches, **drawn}}

    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        slots, is_shown = inputs["examples"], self._shown(inputs["uniform"])
        given = self._coding.inputs(slots, is_shown)
        forward = self._model(variables[network], given, inputs.get("seeds"))
        return LossOutput.of({"loss": self._loss(forward.outputs, slots, is_shown)}, forward, "")

    def evaluate(self, variables: Variables) -> EvalResult:
        scores, picture = self._reporter.evaluate(self._sampler(variables))
        if not scores:
            return EvalResult({}, math.nan, picture)
        if not (unseen := self.data.unseen(self._spec.eval.samples)):
            score = abs(scores.metrics["eval/detection"] - 0.5)
            return EvalResult(scores.metrics, score, picture, scores.assessment)
        losses, trivial = self._held_out_losses(unseen[0])
        loss = float(losses.mean())
        found = _with_loss(scores.assessment, losses, trivial)
        return EvalResult({"eval/loss": loss, **scores.metrics}, loss, picture, found)

    def export(self, variables: Variables, folder: Path) -> None:
        self._reporter.export(self._sampler(variables), folder)
        write_model(folder, self._exported, self._table)

    def _build(self, precision: str | None = None) -> keras.Model:
        make = LayerFactory(self._spec.seed, precision or self._spec.precision)
        return network(self._spec.model, self._table, make)

    @cached_property
    def _exported(self) -> keras.Model:
        return self._build("float32")

    @cached_property
    def _reporter(self) -> RowReporter:
        return RowReporter(self._spec, self.data, self._spec.eval.samples)

    def _sampler(self, variables: Variables) -> RowSampler:
        """Also gives the exported model these weights."""
        self._model.load_into(self._exported, variables["model"])
        return RowSampler(self._table, AnyOrderSampler(self._exported.get_weights(), self._table))

    def _shown(self, uniform: Tensor) -> Tensor:
        """Chooses the columns that come before a random place in a random order."""
        places, cut = uniform[:, 1:], uniform[:, :1]
        is_before = ops.less(places, cut * ops.max(places, axis=1, keepdims=True))
        return ops.logical_and(is_before, self._may_be_shown)

    def _loss(self, outputs: Tensor, slots: Tensor, is_shown: Tensor) -> Tensor:
        """Returns each row's mean cross-entropy over its hidden columns."""
        is_hidden = 1 - ops.cast(is_shown, "float32")
        losses = self._coding.losses(outputs, slots)
        return ops.sum(losses * is_hidden, axis=1) / ops.sum(is_hidden, axis=1)

    def _held_out_losses(self, examples: Array) -> tuple[Array, Array]:
        """Returns each row's loss, and what it is with independent columns."""
        random, repeats = np.random.default_rng(0), math.ceil(_EVAL_ROWS / len(examples))
        rows, parts = np.tile(self._table.encode(examples, random), (repeats, 1)), []
        for slots in np.array_split(rows, math.ceil(len(rows) / _EVAL_CHUNK)):
            is_shown = self._shown(random.random((len(slots), slots.shape[1] + 1), np.float32))
            outputs = self._exported(self._coding.inputs(slots, is_shown))
            parts.append([self._loss(it, slots, is_shown) for it in (outputs, 0 * outputs)])
        own, trivial = np.hstack(parts).reshape(2, repeats, -1).mean(axis=1, dtype=np.float64)
        return own, trivial


def _with_loss(found: Assessment, losses: Array, trivial: Array) -> Assessment:
    """The held-out loss can show learning that a few samples are too noisy to show."""
    has_learnt = Estimate.of(trivial - losses).at_least > 0 and found.learning == "behind"
    return found._replace(
        learning="learnt" if has_learnt else found.learning,
        trivial=found.trivial | {"eval/loss": float(trivial.mean())},
    )
