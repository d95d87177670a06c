"""What the tasks share that train one network by cross-entropy."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from keras import ops

from ..core.objective import Inputs
from ..core.state import ModelVariables, Tensor
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..errors import InputError
from ..evaluation.assessment import Assessment, Estimate, by_loss_saved
from .base import EvalResult, GuardRules
from .single import Each, SingleModelTask


class CrossEntropyRules(GuardRules):
    def loss_ceiling(self, first_loss: float) -> float:
        # Saturated units keep the gradient small, so a blow-up may show only in the loss.
        return 5 * max(first_loss, 2.0)

    def is_fitted(self, metrics: Mapping[str, float]) -> bool:
        return metrics.get("accuracy", 0) >= 0.999


class CrossEntropyTask(SingleModelTask):
    guard_rules: GuardRules = CrossEntropyRules()
    trivial_model: str
    """Words for the model that ignores its input, and predicts each target by its frequency."""
    class_weights: Array | None = None

    @abstractmethod
    def predict(self, model: Any, batch: Inputs) -> tuple[Tensor, Tensor]:
        """Returns logits as [examples, predictions, classes], and their targets."""

    @abstractmethod
    def count_targets(self, data: Dataset) -> Array:
        """Returns how often each class or token is the target, in all of the data or a sample."""

    def standard_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        return self._score(*self.predict(model, batch))

    def _score(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        is_target = ops.equal(targets[:, :, None], ops.arange(logits.shape[2]))
        losses = -ops.sum(ops.where(is_target, ops.log_softmax(logits), 0.0), axis=2)
        if self.class_weights is not None:
            losses *= ops.take(ops.convert_to_tensor(self.class_weights, "float32"), targets)
        hits = ops.cast(ops.equal(ops.argmax(logits, axis=2), targets), "float32")
        return {"loss": ops.mean(losses, axis=1), "accuracy": ops.mean(hits, axis=1)}

    def trivial_standard_loss(self) -> float:
        return float(self._target_shares @ self._trivial_losses)

    @cached_property
    def _target_shares(self) -> Array:
        """A private job takes them from its public `eval.data`."""
        counts = self.count_targets(self.data.test if self.data.is_private else self.data) + 0.5  # type: ignore[arg-type]
        return np.asarray(counts / counts.sum())

    @cached_property
    def _trivial_losses(self) -> Array:
        """The trivial model's loss for each target."""
        weights = 1.0 if self.class_weights is None else self.class_weights
        weighted = self._target_shares * weights
        return np.asarray(-weights * np.log(weighted / weighted.sum()))

    def eval_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        logits, targets = self.predict(model, batch)
        return self._score(logits, targets) | {"targets": targets} | self.details(logits)

    def details(self, logits: Tensor) -> dict[str, Tensor]:
        """Returns what else `complete` needs to know of each example."""
        return {}

    def judge(self, each: Each, variables: ModelVariables) -> EvalResult:
        each["trivial_loss"] = self._trivial_losses[each["targets"]].mean(axis=1)
        each["trivial_accuracy"] = (each["targets"] == self._target_shares.argmax()).mean(axis=1)
        metrics = {f"eval/{n}": float(each[n].mean(dtype=float)) for n in ("loss", "accuracy")}
        result = EvalResult(metrics, metrics["eval/loss"], None, self._assess(each))
        return self.complete(result, each, variables)

    @abstractmethod
    def complete(self, result: EvalResult, each: Each, variables: ModelVariables) -> EvalResult:
        """Adds the task's own scores and flaws."""

    def _assess(self, each: Each) -> Assessment:
        """Tests the differences example by example, which is more exact than by their means."""
        mean = {name: float(each[name].mean(dtype=float)) for name in each}
        gain = Estimate.of(each["accuracy"] - each["trivial_accuracy"])
        learning, flaws = by_loss_saved(each["trivial_loss"], each["loss"])
        return Assessment(
            learning="partly" if learning != "learnt" and gain.at_least > 0 else learning,
            comparison=f"on held-out data its accuracy is {mean['accuracy']:.1%} and its loss "
            f"{mean['loss']:.3g}, against {mean['trivial_accuracy']:.1%} and "
            f"{mean['trivial_loss']:.3g} for {self.trivial_model}",
            headline="eval/accuracy",
            gain=gain,
            trivial={f"eval/{name}": mean[f"trivial_{name}"] for name in ("accuracy", "loss")},
            flaws=flaws,
        )


def check_they_are_logits(logits: Tensor, title: str) -> None:
    values = ops.convert_to_numpy(logits)
    if (values >= 0).all() and np.allclose(values.sum(axis=-1), 1, atol=1e-2):
        raise InputError(
            f"{title} gives probabilities, and should give logits. Remove its softmax."
        )
