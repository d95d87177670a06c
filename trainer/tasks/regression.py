"""A model that predicts one or several numbers."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from keras import ops

from gradrail._spec.regression import TARGET_METRIC, RegressionSpec

from ..core.objective import Inputs
from ..core.state import ModelVariables, Tensor
from ..data.encoding import Array
from ..errors import InputError
from ..evaluation.assessment import Assessment, Estimate, Flaw, by_loss_saved
from ..models.coupling import Trial
from ..models.predictors import as_rows
from .base import EvalResult, GuardRules
from .predictor import Predictor
from .single import Each

_LOSSES = {
    "mse": ops.square,
    "mae": ops.abs,
    "huber": lambda errors: ops.where(
        ops.abs(errors) <= 1, 0.5 * ops.square(errors), ops.abs(errors) - 0.5
    ),
}
_MEASURED_LABELS, _MAX_REPORTED, _HUBER_ROUNDS = 100_000, 30, 20


class RegressionRules(GuardRules):
    def loss_ceiling(self, first_loss: float) -> float:
        # One rare label can make a batch's squared error many times the usual one.
        return 1000 * max(first_loss, 1.0)


class Regression(Predictor):
    guard_rules: GuardRules = RegressionRules()
    _spec: RegressionSpec

    def standard_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        return {"loss": self.eval_metrics(model, batch)["loss"]}

    def eval_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        predicted, labels = as_rows(model(self.arguments(batch)[0])), batch["labels"]
        return {"loss": self._loss(predicted - labels), "predicted": predicted, "labels": labels}

    def check_model(self, trial: Trial, title: str) -> None:
        count, wanted = as_rows(self.try_model(trial)).shape[1], len(self.data.encoding.targets)
        if count != wanted:
            raise InputError(
                f"{title} gives {count:,} values for an example, and should give {wanted}. End it "
                "with `Dense(outputs)`."
            )

    def trivial_standard_loss(self) -> float:
        labels = self._known_labels
        return float(np.mean(self._loss(labels - self._best_constant)))

    def judge(self, each: Each, variables: ModelVariables) -> EvalResult:
        """With several targets, the scores are the means of each one's."""
        targets, (scale, _) = self.data.encoding.targets, self.data.encoding.target_scale_and_offset
        labels = each["labels"].astype(np.float64)
        errors, mean_errors = each["predicted"] - labels, self._known_labels.mean(axis=0) - labels
        own, trivial = (_scores(it, labels, scale) for it in (errors, mean_errors))
        metrics = {"eval/loss": float(each["loss"].mean(dtype=float))}
        metrics |= {f"eval/{name}": float(values.mean()) for name, values in own.items()}
        for place, target in enumerate(targets[:_MAX_REPORTED] if targets[1:] else ()):
            metrics |= {f"{TARGET_METRIC}{target.name}/{n}": float(own[n][place]) for n in own}

        trivial_losses = np.asarray(self._loss(self._best_constant - labels))
        learning, flaws = by_loss_saved(trivial_losses, each["loss"])
        with np.errstate(invalid="ignore", over="ignore"):
            saved = (mean_errors**2 - errors**2) / np.maximum((mean_errors**2).mean(axis=0), 1e-30)
        found = Assessment(
            learning=learning,
            comparison=f"on held-out data its RMSE is {own['rmse'].mean():.3g}, against "
            f"{trivial['rmse'].mean():.3g} for predicting the mean, and its R² "
            f"{own['r2'].mean():.2f}",
            headline="eval/r2",
            gain=Estimate.of(saved.mean(axis=1)),
            trivial={f"eval/{name}": float(values.mean()) for name, values in trivial.items()},
            flaws=[*flaws, *self._unlearnt_targets(saved)] if learning == "learnt" else [],
        )
        return EvalResult(metrics, metrics["eval/loss"], None, found)

    def _unlearnt_targets(self, saved: Array) -> Iterator[Flaw]:
        pairs = zip(self.data.encoding.targets, map(Estimate.of, saved.T), strict=True)
        names = [f"`{it.name:.40}`" for it, gain in pairs if gain.mean <= 0 and gain.at_most < 0.5]
        if names and saved.shape[1] > 1:
            yield Flaw(
                f"It does no better than the mean on {', '.join(names[:3])}. The data may say "
                "nothing about that."
            )

    def _loss(self, errors: Tensor) -> Tensor:
        return ops.mean(_LOSSES[self._spec.loss](ops.cast(errors, "float32")), axis=1)

    @cached_property
    def _known_labels(self) -> Array:
        """As the network learns them. A private job takes them from its public `eval.data`."""
        data = self.data.test if self.data.is_private else self.data
        assert data
        chosen = data.without_strays(np.random.default_rng(0).permutation(data.training))
        scale, offset = self.data.encoding.target_scale_and_offset
        return np.asarray((data.labels_of(chosen[:_MEASURED_LABELS]) - offset) / scale)

    @cached_property
    def _best_constant(self) -> Array:
        """The one prediction with the lowest loss. Huber's is found by reweighting the mean."""
        labels = self._known_labels
        centre: Array = (
            labels.mean(axis=0) if self._spec.loss == "mse" else np.median(labels, axis=0)
        )
        for _ in range(_HUBER_ROUNDS if self._spec.loss == "huber" else 0):
            centre = np.average(labels, axis=0, weights=1 / np.maximum(np.abs(labels - centre), 1))
        return centre


def _scores(errors: Array, labels: Array, scale: Array) -> dict[str, Array]:
    """Returns each target's scores, in the label's own units."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares, variance = np.square(errors).mean(axis=0), labels.var(axis=0)
        return {
            "rmse": np.sqrt(squares) * scale,
            "mae": np.abs(errors).mean(axis=0) * scale,
            "r2": np.where(variance > 0, 1 - squares / np.where(variance > 0, variance, 1), 0),
        }
