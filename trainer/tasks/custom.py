"""Any model with any loss. It is judged against itself: untrained, and cut off from its input."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops, tree

from ..core.objective import Inputs, Variables
from ..core.state import ModelVariables, Tensor
from ..data.encoding import Array
from ..evaluation.assessment import Assessment, Estimate, Flaw, by_loss_saved
from ..models.coupling import Trial
from ..models.custom import as_tensors
from ..results.own_samples import OwnSampler, reconstructions, sample_files
from .base import EvalResult
from .single import Each, SingleModelTask

# A model ignores its input if another example's raises the mean loss, and moves each loss, by no
# more than these shares of the losses' spread. A likelihood's mean stays, since they only swap.
_NO_RISE, _NO_MOVE = 0.02, 0.25
# A loss may hold a large constant, so gains are measured against at most so many of its deviations.
_MOST_DEVIATIONS = 10
_SAMPLES = 64


class _Watched:
    """Stands in for the model, or a layer or method of it, and notes what each call gives.

    With `swaps`, each example's row of every argument is replaced by its neighbour's.
    """

    def __init__(self, inner: Any, outputs: list[Any], *, swaps: bool) -> None:
        self._inner, self._outputs, self._swaps = inner, outputs, swaps

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        return _Watched(found, self._outputs, swaps=self._swaps) if callable(found) else found

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self._swaps:
            arguments, named = tree.map_structure(_rolled, (arguments, named))
        found = self._inner(*arguments, **named)
        if callable(found):  # as from `get_layer`
            return _Watched(found, self._outputs, swaps=self._swaps)
        self._outputs += filter(ops.is_tensor, tree.flatten(found))
        return found


def _rolled(rows: Any) -> Any:
    is_batch = ops.is_tensor(rows) and len(rows.shape)
    return ops.concatenate([rows[1:], rows[:1]]) if is_batch else rows


class CustomTask(SingleModelTask):
    _untrained: Array | None = None
    """The held-out examples' losses before any training."""

    def measure_untrained(self, trial: Trial) -> None:
        assert self._module
        self._sampler = OwnSampler.of(self._module, self.model, self.data.encoding)
        if self._sampler:  # so that a mistake in it is found before training
            self._sampler.draw(trial.variables, 2, 0)
        # A model that is only a table of parameters, such as a mixture's, has no input to ignore.
        run = partial(self.forward, trial.variables, batch=as_tensors(trial.batch))
        own, other = run(self._watched).outputs, run(self._with_other_inputs).outputs
        self._uses_input = not np.allclose(own["loss"], other["other_inputs"], rtol=1e-6, atol=0)
        self._has_labels = self.data.encoding.labels_of(trial.batch) is not None
        if unseen := self.unseen():
            variables = as_tensors(self.model.initial)
            self._untrained = self.run_on(variables, self.own_eval_metrics, *unseen)["own/loss"]

    def evaluate(self, variables: Variables) -> EvalResult:
        result, own = super().evaluate(variables), as_tensors(variables["model"])
        if self._sampler:
            picture, files = sample_files(self._sampler.draw(own, _SAMPLES, 0), self.data.encoding)
        else:
            unseen = self.data.unseen(_SAMPLES)
            picture, files = reconstructions(self.model, own, self.data.encoding, unseen)
        return result._replace(picture=picture, files=files)

    def eval_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        return self._with_other_inputs(model, batch)

    def judge(self, each: Each, variables: ModelVariables) -> EvalResult:
        assert self._untrained is not None
        losses, before = each["own/loss"].astype(np.float64), self._untrained.astype(np.float64)
        loss, untrained = float(losses.mean()), float(before.mean())
        if not math.isfinite(untrained):
            return EvalResult({"eval/loss": loss}, loss, None)
        scale = min(abs(untrained), _MOST_DEVIATIONS * before.std()) or 1.0
        learning, flaws = by_loss_saved(before, losses, scale)
        with np.errstate(invalid="ignore", over="ignore"):
            found = Assessment(
                learning=learning,
                comparison=f"on held-out data its loss is {loss:.4g}, against {untrained:.4g} "
                "before training",
                headline="eval/loss",
                gain=Estimate.of((untrained - losses) / scale),
                trivial={"eval/loss": untrained},
                flaws=[*flaws, *self._flaws(each, variables)] if learning == "learnt" else [],
            )
        return EvalResult({"eval/loss": loss}, loss, None, found)

    def export(self, variables: Variables, folder: Path) -> None:
        self.export_own(variables["model"], folder)

    def _flaws(self, each: Each, variables: ModelVariables) -> Iterator[Flaw]:
        unseen = self.unseen()
        assert unseen
        plain = self.run_on(variables, self._watched, *unseen)
        losses, rises = plain["loss"], each["other_inputs"] - plain["loss"]
        spread = losses.std() + 1e-6 * abs(losses.mean())
        is_unmoved = abs(rises.mean()) <= _NO_RISE * spread and rises.std() <= _NO_MOVE * spread
        if self._uses_input and is_unmoved:
            yield Flaw(
                "It ignores its input: given another example's, its loss is the same. "
                "Try a learning rate ten times lower, or a smaller weight on any penalty.",
                ruins=True,
            )
        elif self._has_labels:
            swapped = self.run_on(variables, self._with_other_labels, *unseen)
            # Labels that are fed to the model, and are not its targets, may matter little.
            are_targets = np.array_equal(swapped["outputs"], plain["outputs"])
            gap = Estimate.of(swapped["loss"] - losses)
            if are_targets and gap.error and gap.at_least <= 0:
                yield Flaw(
                    "It does as well when each example is given another's label. Check that the "
                    "labels are in the order of the examples.",
                    ruins=gap.at_most < 0.5 * losses.std(),
                )

    def _watched(self, model: Any, batch: Inputs, *, swaps: bool = False) -> dict[str, Tensor]:
        outputs: list[Tensor] = []
        found = self.own_eval_metrics(_Watched(model, outputs, swaps=swaps), batch)
        total = sum((ops.sum(ops.cast(it, "float32")) for it in outputs), ops.zeros(()))
        return {"loss": found["own/loss"], "outputs": total[None]}

    def _with_other_inputs(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        return {"other_inputs": self._watched(model, batch, swaps=True)["loss"]}

    def _with_other_labels(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        rolled = {name: _rolled(it) for name, it in batch.items() if "labels" in name.split("/")[0]}
        return self._watched(model, {**batch, **rolled})
