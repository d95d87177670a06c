"""What the tasks share that train one network, which may be the user's own."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import tree

from gradrail._protocol import MODEL_FILE, WEIGHTS_FILE
from gradrail._spec import Spec
from gradrail._spec.base import suggest

from ..core.example_rng import fixed_seeds
from ..core.objective import Inputs, LossOutput, StepRng, Variables
from ..core.state import Hyperparams, ModelVariables, Tensor
from ..core.stateless import Forward, StatelessModel
from ..data.dataset import Dataset
from ..data.encoding import Array
from ..errors import InputError
from ..models import custom
from ..models.coupling import Trial, check_promises
from ..results.files import write_model, write_weights
from ..user_code.mistakes import describe
from ..user_code.module import UserModule
from .base import Compile, EvalResult, Task
from .own_loss import OwnLoss, OwnLossRules

REGULARIZATION = "regularization"
# A function of the model and a batch, which gives values by name, with a row for each example.
Measure = Callable[[Any, Inputs], dict[str, Tensor]]
Each = dict[str, Array]
_BASELINE_EXAMPLES = 512


class SingleModelTask(Task):
    eval_batch_size = 250
    own_metrics: list[str]
    """The names under which a module's `loss` gives values, or none if it has no `loss`."""

    def __init__(
        self, spec: Spec, data: Dataset, module: UserModule | None, compile: Compile
    ) -> None:
        self.data, self._spec, self._module, self._compile = data, spec, module, compile
        self.updates_per_step, self.ema_decay, self.own_metrics = {"model": 1}, {}, []
        self._own_loss: OwnLoss | None = None
        self._untrained_loss: float | None = None
        self._evaluable: Array | None = None
        if module:
            self._adopt(module)
        else:
            self.model = StatelessModel(self.build(spec.precision))
        self.networks = {"model": self.model}

    def build(self, precision: str) -> keras.Model:
        """Returns the built-in network that the spec names."""
        raise NotImplementedError

    def standard_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        """Returns each example's loss and other metrics, as the task has them by itself."""
        return {}

    def check_model(self, trial: Trial, title: str) -> None:
        """Raises if a user's model does not give what the task needs."""

    def measure_untrained(self, trial: Trial) -> None:
        """Is called while a user's model still has the weights that it was built with."""

    @abstractmethod
    def judge(self, each: Each, variables: ModelVariables) -> EvalResult:
        """Scores the held-out examples, of which `each` is what `eval_metrics` gave."""

    def eval_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        return self.standard_metrics(model, batch)

    def prepare_inputs(
        self, variables: Variables, batches: Inputs, rng: StepRng
    ) -> Mapping[str, Inputs]:
        is_random = self.model.draws_random_numbers
        seeds = {"seeds": rng.seeds("layers", 1, 1)[:, :, 0]} if is_random else {}
        return {"model": {**batches, **seeds}}

    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        forward = self.forward(variables[network], self._training_metrics, inputs)
        metrics = forward.outputs
        if "accuracy" in self._spec.metric_names() and "accuracy" not in metrics:
            # A module's loss keeps the logits to itself, so they take a second pass.
            again = self.forward(variables[network], self.standard_metrics, inputs).outputs
            metrics = metrics | {"accuracy": again["accuracy"]}
        return LossOutput.of(metrics, forward, REGULARIZATION)

    def forward(
        self, variables: ModelVariables, measure: Measure, batch: Inputs, *, training: bool = True
    ) -> Forward:
        function = partial(measure, self.model.keras_model, batch)
        return self.model.run(
            variables, function, batch.get("seeds"), training=training, as_in_fit=True
        )

    def try_model(self, trial: Trial, batch: Inputs | None = None) -> Any:
        """Returns the model's outputs for made-up examples."""
        given = custom.as_tensors(batch or trial.batch)
        return self.forward(
            trial.variables, lambda model, it: model(self.arguments(it)[0]), given, training=False
        ).outputs

    def as_exported(self, model: keras.Model) -> keras.Model:
        """Returns the model that `model.keras` holds."""
        return model

    def export_own(self, variables: ModelVariables, folder: Path) -> None:
        """Writes a user's model. Not every one can be saved whole, but its weights always can."""
        model, encoding = self.model.keras_model, self.data.encoding
        with keras.StatelessScope(self.model.values_for(model, variables)):
            write_weights(folder, model, encoding)
            if self._saved_model:
                try:
                    write_model(folder, self._saved_model, encoding)
                except (NotImplementedError, TypeError, ValueError) as error:
                    (folder / MODEL_FILE).unlink(missing_ok=True)
                    self._do_without_saving(error)

    def _do_without_saving(self, error: Exception) -> None:
        self._saved_model = None
        print(f"Keras cannot save this model whole, so use `{WEIGHTS_FILE}`. {describe(error)}")

    def arguments(self, batch: Inputs) -> tuple[Any, Any]:
        """Returns the batch's inputs and labels, as a user's model and loss get them."""
        return custom.model_arguments(self._spec, self.data.encoding, dict(batch))

    def trivial_training_loss(self) -> float | None:
        if self.data.is_private:
            return None
        return self._untrained_loss if self._own_loss else self.trivial_standard_loss()

    def trivial_standard_loss(self) -> float | None:
        return None

    def fit_loss(self, metrics: Mapping[str, float]) -> float:
        return metrics["model/loss"] - (0 if self._own_loss else metrics.get(REGULARIZATION, 0))

    def evaluate(self, variables: Variables) -> EvalResult:
        if not (unseen := self.unseen()):
            return EvalResult({}, math.nan, None)
        own = custom.as_tensors(variables["model"])
        each = self.run_on(own, self.eval_metrics, *unseen)
        each |= self.run_on(own, self.own_eval_metrics, *unseen) if self._own_loss else {}
        result = self.judge(each, own)
        found = {f"eval/{n}": float(each[f"own/{n}"].mean(dtype=float)) for n in self.own_metrics}
        metrics = found | result.metrics | {n: found[n] for n in found.keys() & {"eval/loss"}}
        return result._replace(metrics=metrics, score=metrics["eval/loss"])

    def unseen(self) -> tuple[Array, Array | None] | None:
        found, kept = self.data.unseen(self._spec.eval.samples), self._evaluable
        if not found or kept is None:
            return found
        return found[0][kept], None if found[1] is None else found[1][kept]

    def run_on(
        self,
        variables: ModelVariables,
        measure: Measure,
        examples: Array,
        labels: Array | None,
        *,
        training: bool = False,
    ) -> Each:
        """Measures some examples at a time. Any random numbers are the same at every call."""
        run, parts, random = self._measuring(measure, training), [], np.random.default_rng(0)
        for part in self._slices(len(examples)):
            batch = self.data.encoding.batch(
                examples[part], None if labels is None else labels[part], random
            )
            batch["seeds"] = fixed_seeds(len(examples[part]), part.start)
            parts.append(tree.map_structure(np.asarray, run(variables, custom.as_tensors(batch))))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _slices(self, count: int) -> Iterator[slice]:
        """A user's model gets batches as large as in training: only full ones, if it mixes them."""
        size = self._spec.batch_size if self._module else self.eval_batch_size
        size = min(size, self._spec.micro_batch_size or size, count)
        end = count - count % size if self.coupling.whole_batch else count
        return (slice(start, start + size) for start in range(0, end, size))

    @cached_property
    def _measuring(self) -> Callable[[Measure, bool], Callable[..., dict[str, Tensor]]]:
        @cache
        def measuring(measure: Measure, training: bool) -> Callable[..., dict[str, Tensor]]:
            def run(variables: ModelVariables, batch: Inputs) -> dict[str, Tensor]:
                forward = self.forward(variables, measure, batch, training=training)
                found: dict[str, Tensor] = forward.outputs
                if forward.regularization is None or "own/loss" not in found:
                    return found
                return found | {"own/loss": found["own/loss"] + forward.regularization}

            return self._compile(run) if self._module else run

        return measuring

    def _training_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        if self._own_loss:
            return self._own_loss(model, *self.arguments(batch))
        return self.standard_metrics(model, batch)

    def own_eval_metrics(self, model: Any, batch: Inputs) -> dict[str, Tensor]:
        found = self._training_metrics(model, batch)
        return {f"own/{name}": values for name, values in found.items()}

    def _adopt(self, module: UserModule) -> None:
        """Builds the user's model, tries it out, and gives it the weights to start from."""
        spec, encoding, title = self._spec, self.data.encoding, f"The model of `{module.name}`"
        module.check_options("model", "loss", "dataset", "sample")
        model = custom.build_model(module, spec, encoding, spec.precision)
        if module.has("loss"):
            self._own_loss, self.guard_rules = OwnLoss(module), OwnLossRules()
        few = custom.as_tensors(encoding.trial_batch(3, np.random.default_rng(0)))
        self.model = StatelessModel(model)
        self.check_model(Trial(self.model, self._loss_alone, encoding.trial_batch, title), title)
        self.model = StatelessModel(model, partial(self._training_metrics, model, few))

        title += " or its loss" * bool(self._own_loss)
        trial = Trial(self.model, self._loss_alone, encoding.trial_batch, title)
        self.coupling = trial.coupling(spec.precision, is_loss=True)
        check_promises(self.coupling, spec, title)
        if self._own_loss:
            self.own_metrics = self._own_loss.names
            self._own_loss.check_gradient(self._loss_alone, trial)
        self._check_targets()
        if self.coupling.whole_batch:
            print(
                f"{title} {self.coupling.whole_batch}, so each replica computes all of the batch."
            )

        if len(self.data.examples):  # a gang's other hosts have none
            self._leave_out_unevaluable()
            self._untrained_loss = self._measure_training_loss()
            self.measure_untrained(trial)
        if module.start_weights:
            custom.load_weights(model, module.start_weights)
        try:
            self._saved_model = self.as_exported(model)
        except Exception as error:  # a subclassed model need not work on symbolic inputs
            self._do_without_saving(error)

    def _loss_alone(self, variables: ModelVariables, batch: Inputs) -> Forward:
        forward = self.forward(variables, self._training_metrics, batch)
        return forward._replace(outputs=forward.outputs["loss"])

    def _leave_out_unevaluable(self) -> None:
        """A `dataset()` may hold a NaN. Held out, it must not make the model look ruined."""
        if not (unseen := self.unseen()) or not (fields := unseen[0].dtype.names):
            return
        if all(np.isfinite(unseen[0][field]).all() for field in fields):
            return
        variables = custom.as_tensors(self.model.initial)
        is_finite = np.isfinite(self.run_on(variables, self._training_metrics, *unseen)["loss"])
        if is_finite.any() and not is_finite.all():
            self._evaluable = np.flatnonzero(is_finite)
            print(
                f"{(~is_finite).sum():,} held-out examples have no finite loss, and are not scored."
            )

    def _measure_training_loss(self) -> float | None:
        if self.data.is_private or not self._own_loss:
            return None
        random, data = np.random.default_rng(0), self.data
        most = max(_BASELINE_EXAMPLES // self._spec.batch_size, 1) * self._spec.batch_size
        chosen = data.without_strays(random.permutation(data.training))[:most]
        given = data.take(chosen, random), data.labels_of(chosen)
        variables = custom.as_tensors(self.model.initial)
        losses = self.run_on(variables, self.own_eval_metrics, *given, training=True)["own/loss"]
        finite = losses[np.isfinite(losses)]
        return float(finite.mean(dtype=float)) if finite.size else None

    def _check_targets(self) -> None:
        """The server lets any name pass, since only the code can tell which it reports."""
        spec = self._spec
        known = [*spec.metric_names(), REGULARIZATION, "device_hours"]
        known += [name for name in self.own_metrics if name != "loss" and not spec.privacy]
        known += [f"eval/{name}" for name in self.own_metrics if spec.has_unseen_data]
        for name in sorted(spec.targets.keys() - known):
            if name.count("/") < 2:
                raise InputError(
                    f"targets: `{name}` is not measured by this job. {suggest(name, known)}"
                )
