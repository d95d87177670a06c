"""What the tasks share that train one network by cross-entropy."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property

import keras
import numpy as np
from keras import ops, tree

from gradrail._spec import Spec

from ..core.objective import Inputs, LossOutput, StepRng, Variables
from ..core.state import Arrays, Hyperparams, ModelVariables, Tensor
from ..core.stateless import StatelessModel
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..evaluation.assessment import Assessment, Estimate, Flaw
from .base import EvalResult, GuardRules, Task

# The shares of the trivial model's loss that a model must save to have learnt anything, and to have
# learnt more than a little.
_LEAST_GAIN, _SMALL_GAIN = 0.01, 0.05


class CrossEntropyRules(GuardRules):
    def loss_ceiling(self, first_loss: float) -> float:
        # Saturated units keep the gradient small, so a blow-up may show only in the loss.
        return 5 * max(first_loss, 2.0)

    def is_fitted(self, metrics: Mapping[str, float]) -> bool:
        return metrics.get("accuracy", 0) >= 0.999


class SupervisedTask(Task):
    guard_rules = CrossEntropyRules()
    eval_batch_size = 250
    trivial_model: str
    """Words for the model that ignores its input, and predicts each target by its frequency."""
    class_weights: Array | None = None

    def __init__(self, spec: Spec, data: Dataset, model: keras.Model) -> None:
        self.data, self._eval_examples = data, spec.eval.samples
        self._micro_batch_size = spec.micro_batch_size
        self.model = StatelessModel(model)
        self.networks, self.updates_per_step = {"model": self.model}, {"model": 1}
        self.ema_decay = {}

    @abstractmethod
    def predict(self, variables: ModelVariables, batch: Inputs) -> tuple[Tensor, Tensor, Arrays]:
        """Returns logits as [examples, predictions, classes], their targets and the layer state."""

    @abstractmethod
    def count_targets(self, data: Dataset) -> Array:
        """Returns how often each class or token is the target, in all of the data or a sample."""

    def prepare_inputs(
        self, variables: Variables, batches: Inputs, rng: StepRng
    ) -> Mapping[str, Inputs]:
        return {"model": dict(batches)}

    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        logits, targets, layer_state = self.predict(variables[network], inputs)
        return LossOutput(self._score(logits, targets), layer_state)

    def _score(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        is_target = ops.equal(targets[:, :, None], ops.arange(logits.shape[2]))
        losses = -ops.sum(ops.where(is_target, ops.log_softmax(logits), 0.0), axis=2)
        if self.class_weights is not None:
            losses *= ops.take(ops.convert_to_tensor(self.class_weights, "float32"), targets)
        hits = ops.cast(ops.equal(ops.argmax(logits, axis=2), targets), "float32")
        return {"loss": ops.mean(losses, axis=1), "accuracy": ops.mean(hits, axis=1)}

    def trivial_training_loss(self) -> float | None:
        if self.data.is_private:
            return None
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

    def evaluate(self, variables: Variables) -> EvalResult:
        if not (unseen := self.data.unseen(self._eval_examples)):
            return EvalResult({}, math.nan, None)
        parts = [self.compare(*found) for found in self.run_on(variables, *unseen)]
        each = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        metrics = {f"eval/{n}": float(each[n].mean(dtype=float)) for n in ("loss", "accuracy")}
        result = EvalResult(metrics, metrics["eval/loss"], None, self._assess(each))
        return self.complete(result, each, variables)

    def run_on(
        self, variables: Variables, examples: Array, labels: Array | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the logits and targets of some examples at a time."""
        own = tree.map_structure(ops.convert_to_tensor, variables["model"])
        size = min(self.eval_batch_size, self._micro_batch_size or self.eval_batch_size)
        random = np.random.default_rng(0)
        for start in range(0, len(examples), size):
            part = slice(start, start + size)
            batch = {"examples": self.data.encoding.encode(examples[part], random)}
            batch |= {} if labels is None else {"labels": labels[part]}
            yield self.predict(own, tree.map_structure(ops.convert_to_tensor, batch))[:2]

    def compare(self, logits: Tensor, targets: Tensor) -> dict[str, Array]:
        """Returns each example's scores, and the trivial model's."""
        found = {name: np.asarray(each) for name, each in self._score(logits, targets).items()}
        found["trivial_loss"] = self._trivial_losses[np.asarray(targets)].mean(axis=1)
        found["trivial_accuracy"] = (np.asarray(targets) == self._target_shares.argmax()).mean(1)
        return found

    @abstractmethod
    def complete(
        self, result: EvalResult, each: dict[str, Array], variables: Variables
    ) -> EvalResult:
        """Adds the task's own scores and flaws. `each` is what `compare` gave for the examples."""

    def _assess(self, each: dict[str, Array]) -> Assessment:
        """Tests the differences example by example, which is more exact than by their means."""
        mean = {name: float(each[name].mean(dtype=float)) for name in each}
        with np.errstate(invalid="ignore", over="ignore"):
            saved = Estimate.of((each["trivial_loss"] - each["loss"]) / mean["trivial_loss"])
        gain = Estimate.of(each["accuracy"] - each["trivial_accuracy"])
        assessment = Assessment(
            learning="nothing",
            comparison=f"on held-out data its accuracy is {mean['accuracy']:.1%} and its loss "
            f"{mean['loss']:.3g}, against {mean['trivial_accuracy']:.1%} and "
            f"{mean['trivial_loss']:.3g} for {self.trivial_model}",
            headline="eval/accuracy",
            gain=gain,
            trivial={f"eval/{name}": mean[f"trivial_{name}"] for name in ("accuracy", "loss")},
        )
        if saved.at_least > 0 and saved.mean > _LEAST_GAIN:
            slight = Flaw(
                "That is only a little better. The data may say little about the target; if it "
                "should, train for more steps or try another learning rate."
            )
            return assessment._replace(
                learning="learnt", flaws=[slight] * (saved.mean < _SMALL_GAIN)
            )
        if gain.at_least > 0:
            return assessment._replace(learning="partly")
        could_be_good = saved.mean > 0 and saved.at_most > 0.5
        return assessment._replace(learning="unclear") if could_be_good else assessment
