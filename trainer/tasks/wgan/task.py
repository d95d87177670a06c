"""The GAN, with the Wasserstein or the relativistic objective.

A step is `critic_steps` updates of the critic, each on a new batch of real examples and of fakes,
and then one update of the generator against the critic as it then stands.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

import numpy as np
from keras import ops, tree

from gradrail._spec.wgan import STRENGTH, GradientPenalty, WeightClipping, WganSpec

from ...core.example_rng import fixed_seeds
from ...core.objective import Coupling, Inputs, LossOutput, Shortcut, StepRng, Variables
from ...core.state import Arrays, Hyperparams, ModelVariables, Tensor
from ...core.stateless import Forward
from ...data.dataset import Dataset
from ...data.encoding import Pixels
from ...data.tables.table import TableEncoding
from ...errors import InputError
from ...models.gan import GanNetworks
from ...results.sampler import GeneratorExport
from ...user_code.module import UserModule
from ..base import Compile, EvalResult, Task
from . import augmentation
from .collapse import ModeCollapseRules
from .images import ImageReporter
from .penalties import gradient_penalty, zero_centred_penalty
from .report import GanReporter
from .tables import sample_choices

# An update calls networks at most this often. Random layers get other seeds in each call.
_CALLS = 4
# In the task's state, the critic's updates that are still to go without the penalty.
_WAIT = "updates_before_penalty"


class Wgan(Task):
    guard_rules = ModeCollapseRules()
    _skips_penalty = False

    def __init__(
        self, spec: WganSpec, data: Dataset, module: UserModule | None, compile: Compile
    ) -> None:
        self._spec, self.data, self._compile = spec, data, compile
        has_images = isinstance(data.encoding, Pixels)
        if (spec.augment != "none" or spec.eval.features) and not has_images:
            field = "eval.features" if spec.eval.features else "augment"
            raise InputError(f"{field}: it needs images, and this job has none. Remove it.")
        self._images = ImageReporter(spec, data, compile) if has_images else None
        self._is_clipped = isinstance(spec.lipschitz, WeightClipping)
        self._is_lazy = bool(spec.penalty and spec.penalty.every > 1)
        self._gan = GanNetworks(spec, data.encoding, module)
        self.networks = self._gan.networks
        self.updates_per_step = {"critic": spec.critic_steps, "generator": 1}
        self.ema_decay = {"generator": spec.ema.decay}
        self.coupling = Coupling.of_all(self._gan.couplings.values())

    def hyperparams(self, spec: WganSpec) -> dict[str, float]:
        if isinstance(spec.lipschitz, WeightClipping):
            return {"weight_limit": spec.lipschitz.limit}
        return {"penalty_weight": spec.penalty.weight * spec.penalty.every} if spec.penalty else {}

    def shortcut(self, network: str) -> Shortcut | None:
        if network != "critic" or not self._is_lazy:
            return None
        cheaper = copy(self)
        cheaper._skips_penalty = True
        return Shortcut(cheaper, lambda task_state: task_state[_WAIT] > 0)

    def initial_task_state(self, network: str) -> Arrays:
        names = [STRENGTH] * (self._spec.augment == "adaptive")
        if self._spec.penalty and self._is_lazy:
            names += [_WAIT, *self._spec.penalty.metrics]
        return {name: np.zeros((), np.float32) for name in names if network == "critic"}

    def next_task_state(
        self, network: str, task_state: Arrays, metrics: dict[str, Tensor]
    ) -> tuple[Arrays, dict[str, Tensor]]:
        """An update without the penalty reports the last one that was measured."""
        new, spec = dict(task_state), self._spec
        if STRENGTH in new:
            given = new[STRENGTH], metrics["critic/sign"], spec.batch_size
            new[STRENGTH] = augmentation.next_strength(*given)
        if spec.penalty and _WAIT in new:
            was_due = new[_WAIT] < 1
            new |= {n: ops.where(was_due, metrics[n], new[n]) for n in spec.penalty.metrics}
            new[_WAIT] = ops.where(was_due, float(spec.penalty.every), new[_WAIT]) - 1
        return new, metrics | {name: value for name, value in new.items() if name != _WAIT}

    def prepare_inputs(
        self, variables: Variables, batches: Inputs, rng: StepRng
    ) -> Mapping[str, Inputs]:
        count, real = self._spec.critic_steps, batches["examples"]
        # The generator's inputs: a batch for each update of the critic, and the last for its own.
        drawn = {"latents": rng.normal("latent", count + 1, [self._spec.model.latent])}
        if "labels" in batches:  # a fake has its real's class, so the penalty stays within a class
            last = self._draw_labels(rng) if self._spec.privacy else batches["labels"][:1]
            drawn["labels"] = ops.concatenate([batches["labels"], last])
        if isinstance(self.data.encoding, TableEncoding):
            drawn["uniform"] = rng.uniform("choice", count + 1, self.data.shape)
        critic = {
            **batches,
            "mixes": rng.uniform("interpolation", count, [1] * len(self.data.shape)),
        }
        if any(network.draws_random_numbers for network in self.networks.values()):
            drawn["seeds"] = rng.seeds("layers", count + 1, _CALLS)
            critic["seeds"] = drawn["seeds"][:count]

        # The generator does not change between the critic's updates, so one call makes all fakes.
        for_fakes = {name: ops.reshape(x[:count], (-1, *x.shape[2:])) for name, x in drawn.items()}
        fakes = self._generate(variables["generator"], for_fakes, call=3).outputs
        critic["fakes"] = ops.reshape(fakes, real.shape)
        generator = {name: x[count:] for name, x in drawn.items()}
        if self._spec.objective == "relativistic":
            generator["examples"] = real[:1]
        # A real example and its fake are distorted alike.
        for name, x in self._draw_transforms(rng, variables["critic"].task_state).items():
            critic[name], generator[name] = x[:count], x[count:]
        return {"critic": critic, "generator": generator}

    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        if network == "critic":
            return self._critic_loss(variables["critic"], inputs, hyperparams)
        made = self._generate(variables["generator"], inputs, call=0)
        loss = -self._score(variables["critic"], inputs, [1], made.outputs).outputs
        if self._spec.objective == "relativistic":
            real = self._score(variables["critic"], inputs, [2], inputs["examples"])
            loss = ops.softplus(real.outputs + loss)
        return LossOutput.of({"loss": loss}, made, "generator/regularization")

    def _critic_loss(
        self, variables: ModelVariables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        critic = partial(self._score, variables, inputs)
        real, fake = inputs["examples"], inputs["fakes"]
        if any(self._gan.couplings["critic"]):  # it sees fakes alone, as the generator will
            scored = critic([0], real)
            real_scores, fake_scores = scored.outputs, critic([1], fake).outputs
        else:
            scored = critic([0, 1], ops.concatenate([real, fake]))
            real_scores, fake_scores = ops.split(scored.outputs, 2)
        metrics = {"loss": fake_scores - real_scores, "wasserstein": real_scores - fake_scores}
        if self._spec.objective == "relativistic":
            metrics = {"loss": ops.softplus(fake_scores - real_scores)}
        metrics |= {"critic/real": real_scores, "critic/fake": fake_scores}
        if self._spec.augment == "adaptive":
            metrics["critic/sign"] = ops.sign(real_scores - fake_scores)
        if self._spec.penalty:
            metrics |= self._penalty(variables, inputs)
            weight = hyperparams["penalty_weight"]
            if self._is_lazy:
                weight = ops.where(variables.task_state[_WAIT] > 0, 0.0, weight)
            metrics["loss"] += weight * metrics["penalty"]
        return LossOutput.of(metrics, scored, "critic/regularization")

    def _penalty(self, variables: ModelVariables, inputs: Inputs) -> Arrays:
        def critic(*calls: int) -> Callable[[Tensor], Tensor]:
            return lambda examples: self._score(variables, inputs, calls, examples).outputs

        real, fake = inputs["examples"], inputs["fakes"]
        if self._spec.penalty and self._skips_penalty:
            return dict.fromkeys(self._spec.penalty.metrics, ops.zeros(real.shape[:1]))
        if isinstance(self._spec.penalty, GradientPenalty):
            return gradient_penalty(critic(2), real, fake, inputs["mixes"])
        return zero_centred_penalty(critic(0, 1), ops.concatenate([real, fake]))

    def constraint(
        self, network: str, hyperparams: Hyperparams
    ) -> Callable[[Arrays], Arrays] | None:
        """Weight clipping clamps the critic's weights, in place of the penalty."""
        if network != "critic" or not self._is_clipped:
            return super().constraint(network, hyperparams)
        limit, constrained = hyperparams["weight_limit"], self.networks[network].constrained
        return lambda params: {
            n: ops.clip(w, -limit, limit) for n, w in constrained(params).items()
        }

    def param_metrics(
        self, network: str, params: Arrays, hyperparams: Hyperparams
    ) -> dict[str, Tensor]:
        if network != "critic" or not self._is_clipped:
            return {}
        at_limit = [ops.abs(w) >= hyperparams["weight_limit"] for w in tree.flatten(params)]
        count, total = sum(map(ops.sum, at_limit)), sum(map(ops.size, at_limit))
        return {"critic/weights_at_limit": ops.cast(count, "float32") / ops.cast(total, "float32")}

    def evaluate(self, variables: Variables) -> EvalResult:
        critic = tree.map_structure(ops.convert_to_tensor, variables["critic"])
        return self._reporter.evaluate(
            variables["generator"], partial(self._compiled_score, critic)
        )

    def export(self, variables: Variables, folder: Path) -> None:
        self._reporter.export(variables["generator"], folder)

    @cached_property
    def _compiled_score(self) -> Callable[..., Tensor]:
        def score(variables: ModelVariables, examples: Tensor, labels: Tensor | None) -> Tensor:
            inputs = {"seeds": fixed_seeds(examples.shape[0], 0)[:, None]}
            inputs |= {} if labels is None else {"labels": labels}
            return self._score(variables, inputs, [0], examples).outputs

        return self._compile(score)

    @cached_property
    def _reporter(self) -> GanReporter:
        models = self.networks["generator"], self._gan.build_float32_generator()
        export = GeneratorExport(*models, self._spec.model.latent, self.data.encoding)
        return GanReporter(self._spec, self.data, export, self._images)

    def _generate(self, variables: ModelVariables, inputs: Inputs, call: int) -> Forward:
        given = self._with_labels(inputs["latents"], inputs.get("labels"))
        made = self.networks["generator"](variables, given, _seeds(inputs, call))
        if not isinstance(self.data.encoding, TableEncoding):
            return made
        return made._replace(
            outputs=sample_choices(made.outputs, inputs["uniform"], self.data.encoding)
        )

    def _score(
        self, variables: ModelVariables, inputs: Inputs, calls: Sequence[int], examples: Tensor
    ) -> Forward:
        """`examples` are a batch for each of `calls`. All have the labels and transforms given."""
        shared = {
            name: ops.concatenate([x] * len(calls))
            for name, x in inputs.items()
            if name.startswith(("labels", augmentation.PREFIX))
        }
        given = self._with_labels(augmentation.augmented(examples, shared), shared.get("labels"))
        scored = self.networks["critic"](variables, given, _seeds(inputs, *calls))
        return scored._replace(outputs=ops.reshape(scored.outputs, (-1,)))

    def _draw_transforms(self, rng: StepRng, task_state: Arrays) -> Inputs:
        given = rng, self._spec.critic_steps + 1, self.data.shape
        if self._spec.augment == "adaptive":
            return augmentation.draw_adaptive(*given, task_state[STRENGTH])
        return augmentation.draw_diffaugment(*given) if self._spec.augment != "none" else {}

    def _with_labels(self, x: Tensor, labels: Tensor | None) -> Tensor | list[Tensor]:
        return x if labels is None else [x, ops.one_hot(labels, len(self.data.encoding.classes))]

    def _draw_labels(self, rng: StepRng) -> Tensor:
        """Draws one batch of classes by their declared shares, as the real ones are private."""
        counts = list(self.data.encoding.classes.values())
        edges = ops.array([total / sum(counts) for total in accumulate(counts)][:-1], "float32")
        return ops.sum(ops.cast(rng.uniform("class", 1, [1]) >= edges, "int32"), axis=2)


def _seeds(inputs: Inputs, *calls: int) -> Tensor | None:
    """Returns the examples' seeds for these calls, one call's after the other's."""
    if "seeds" not in inputs:
        return None
    return ops.concatenate([inputs["seeds"][:, call] for call in calls])
