"""A classifier of images, rows or points."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from gradrail._protocol import CONFUSION_FILE
from gradrail._spec.base import suggest
from gradrail._spec.classifier import ClassifierSpec

from ..core.keras_internals import logits_behind
from ..core.objective import Inputs
from ..core.state import ModelVariables, Tensor
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..errors import InputError
from ..evaluation import classes
from ..evaluation.assessment import Assessment, Estimate, Flaw
from ..models.coupling import Trial
from ..models.custom import check_outputs
from ..models.predictors import as_logits
from ..user_code.module import UserModule
from .base import Compile, EvalResult
from .cross_entropy import CrossEntropyTask, check_they_are_logits
from .predictor import Predictor
from .single import Each

# A class is overlooked if under this share of its examples are found, given at least so many.
_MIN_RECALL, _MIN_EXAMPLES = 0.1, 5
# How many training examples are tried of a class that was never predicted, and of how many classes.
_TRIED_EXAMPLES, _TRIED_CLASSES = 50, 20


class Classifier(CrossEntropyTask, Predictor):
    trivial_model = "guessing from the class shares"

    def __init__(
        self, spec: ClassifierSpec, data: Dataset, module: UserModule | None, compile: Compile
    ) -> None:
        self._classes = list(data.encoding.classes)
        self.class_weights = _class_weights(spec, data.encoding.classes)
        if spec.class_weight and module and module.has("loss"):
            raise InputError("class_weight: it would not reach your own `loss`. Weigh them there.")
        super().__init__(spec, data, module, compile)

    def predict(self, model: Any, batch: Inputs) -> tuple[Tensor, Tensor]:
        return as_logits(model(self.arguments(batch)[0]))[:, None], batch["labels"][:, None]

    def check_model(self, trial: Trial, title: str) -> None:
        outputs = self.try_model(trial)
        check_outputs(outputs, [(len(self._classes),)], title)
        check_they_are_logits(as_logits(outputs), title)
        self.ends_in_softmax = logits_behind(outputs) is not None

    def count_targets(self, data: Dataset) -> Array:
        assert data.labels is not None
        return np.bincount(data.labels[data.training], minlength=len(self._classes))

    def details(self, logits: Tensor) -> dict[str, Tensor]:
        return {"log_chances": ops.log_softmax(logits[:, 0])}

    def complete(self, result: EvalResult, each: Each, variables: ModelVariables) -> EvalResult:
        found = result.assessment
        assert found
        labels, predicted = each["targets"][:, 0], each["log_chances"].argmax(axis=1)
        confusion = classes.confusion_matrix(labels, predicted, len(self._classes))
        balanced, auc = (
            classes.balanced_accuracy(confusion),
            classes.auc(labels, each["log_chances"]),
        )
        by_chance = 1 / len(np.unique(labels))
        if found.learning in ("nothing", "unclear"):
            if auc.at_least > 0.5:
                found = found._replace(learning="partly")
            elif auc.error > 0.1:  # a good model's AUC could not have shown it
                found = found._replace(learning="unclear")
        gain = Estimate(balanced.mean - by_chance, balanced.error)
        chooses_no_better = gain.at_least <= 0 and found.gain.at_least <= 0
        flaws = [*self._describe(self._overlooked(confusion, variables), found, chooses_no_better)]
        table = {"classes": self._classes, "counts": confusion.tolist()}
        return result._replace(
            metrics=result.metrics
            | {"eval/balanced_accuracy": balanced.mean, "eval/auc": auc.mean},
            assessment=found._replace(
                headline="eval/balanced_accuracy",
                gain=gain,
                trivial=found.trivial | {"eval/balanced_accuracy": by_chance, "eval/auc": 0.5},
                flaws=[*flaws, *found.flaws],
            ),
            files={CONFUSION_FILE: json.dumps(table).encode()},
        )

    def _overlooked(self, confusion: Array, variables: ModelVariables) -> list[str]:
        """Returns the classes that the model hardly ever finds.

        A rare class may have too few held-out examples to show it, so training examples are tried.
        """
        hits, totals = confusion.diagonal().copy(), confusion.sum(axis=1)
        untested = np.flatnonzero((totals < _MIN_EXAMPLES) & (hits == 0))[:_TRIED_CLASSES]
        training = self.data.training
        for label in () if self.data.is_private else untested:
            own = training[self.data.labels_of(training) == label][:_TRIED_EXAMPLES]
            if not len(own):
                continue
            given = self.data.take(own, np.random.default_rng(0)), self.data.labels_of(own)
            is_hit = self.run_on(variables, self.eval_metrics, *given)["accuracy"]
            hits[label] += np.count_nonzero(is_hit)
            totals[label] += len(is_hit)
        is_overlooked = (totals >= _MIN_EXAMPLES) & (hits < _MIN_RECALL * totals)
        return [self._classes[label] for label in np.flatnonzero(is_overlooked)]

    def _describe(
        self, overlooked: list[str], found: Assessment, chooses_no_better: bool
    ) -> Iterator[Flaw]:
        """`chooses_no_better` than always naming the commonest class, by either accuracy."""
        counts = self.data.encoding.classes
        rare = [name for name in overlooked if counts[name] < np.mean([*counts.values()]) / 2]
        # A model that has learnt nothing overlooks common classes too, and no weights would help.
        if not overlooked or (found.learning == "nothing" and rare != overlooked):
            return
        names = ", ".join(f"`{name:.40}`" for name in overlooked[:3])
        names += f" and {len(overlooked) - 3} more" if overlooked[3:] else ""
        first = (
            "Set `class_weight: balanced`"
            if rare and self.class_weights is None
            else "Train longer"
        )
        yield Flaw(
            f"It hardly ever finds the class{'es' * bool(overlooked[1:])} {names}, which its "
            f"accuracy does not show. {first}, or add such examples.",
            ruins=chooses_no_better
            or (found.learning != "learnt" and len(overlooked) == len(counts) - 1),
        )


def _class_weights(spec: ClassifierSpec, counts: dict[str, int]) -> Array | None:
    """`balanced` weights are scikit-learn's, whose mean over the examples is 1."""
    if spec.class_weight is None:
        return None
    if spec.class_weight == "balanced":
        sizes: Array = np.array([*counts.values()], np.float64).clip(1)
        return np.asarray(sum(counts.values()) / (len(counts) * sizes))
    weights = dict.fromkeys(counts, 1.0)
    spellings = {name.casefold(): name for name in counts} | {name: name for name in counts}
    for given, weight in spec.class_weight.items():
        if not (name := spellings.get(given) or spellings.get(given.casefold())):
            raise InputError(
                f"class_weight: the data has no class {given!r:.60}. {suggest(given, counts)}"
            )
        weights[name] = weight
    return np.array([*weights.values()])
