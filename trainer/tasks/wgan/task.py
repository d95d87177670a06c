"""The Wasserstein GAN, with a gradient penalty (Gulrajani et al. 2017) or with weight clipping.

A step is `critic_steps` updates of the critic, each on a new batch of real examples and of fakes,
and then one update of the generator against the critic as it then stands.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

from keras import ops, tree

from gradrail._spec.wgan import GradientPenalty, WganSpec

from ...core.example_rng import fixed_seeds
from ...core.objective import Coupling, Inputs, LossOutput, StepRng, Variables
from ...core.state import Arrays, Hyperparams, ModelVariables, Tensor
from ...core.stateless import Forward
from ...data.dataset import Dataset
from ...data.tables.table import TableEncoding
from ...models.gan import GanNetworks
from ...results.sampler import GeneratorExport
from ...user_code.module import UserModule
from ..base import Compile, EvalResult, Task
from .collapse import ModeCollapseRules
from .report import GanReporter
from .tables import sample_choices

# Inside the root, so that a zero input gradient has a derivative of zero and not NaN.
_NORM_EPSILON = 1e-12
# An update calls networks at most this often. Random layers get other seeds in each call.
_CALLS = 4


def input_gradient_norms(critic: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """Returns the norm of the critic's gradient at each point, over all axes but the first."""
    gradients = ops.grad(critic)(points)
    squares = ops.sum(ops.square(gradients), axis=tuple(range(1, len(points.shape))))
    return ops.sqrt(squares + _NORM_EPSILON)


class Wgan(Task):
    guard_rules = ModeCollapseRules()

    def __init__(
        self, spec: WganSpec, data: Dataset, module: UserModule | None, compile: Compile
    ) -> None:
        self._spec, self.data, self._compile = spec, data, compile
        self._has_penalty = isinstance(spec.lipschitz, GradientPenalty)
        self._gan = GanNetworks(spec, data.encoding, module)
        self.networks = self._gan.networks
        self.updates_per_step = {"critic": spec.critic_steps, "generator": 1}
        self.ema_decay = {"generator": spec.ema.decay}
        self.coupling = Coupling.of_all(self._gan.couplings.values())

    def hyperparams(self, spec: WganSpec) -> dict[str, float]:
        if isinstance(spec.lipschitz, GradientPenalty):
            return {"penalty_weight": spec.lipschitz.weight}
        return {"weight_limit": spec.lipschitz.limit}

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
        return {"critic": critic, "generator": {name: x[count:] for name, x in drawn.items()}}

    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        if network == "critic":
            return self._critic_loss(variables["critic"], inputs, hyperparams)
        made = self._generate(variables["generator"], inputs, call=0)
        scored = self._score(
            variables["critic"], made.outputs, inputs.get("labels"), _seeds(inputs, 1)
        )
        return LossOutput.of({"loss": -scored.outputs}, made, "generator/regularization")

    def _critic_loss(
        self, variables: ModelVariables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        critic, labels = partial(self._score, variables), inputs.get("labels")
        real, fake = inputs["examples"], inputs["fakes"]
        if any(self._gan.couplings["critic"]):  # it sees fakes alone, as the generator will
            scored = critic(real, labels, _seeds(inputs, 0))
            real_scores, fake_scores = (
                scored.outputs,
                critic(fake, labels, _seeds(inputs, 1)).outputs,
            )
        else:
            both_labels = None if labels is None else ops.concatenate([labels, labels])
            scored = critic(ops.concatenate([real, fake]), both_labels, _seeds(inputs, 0, 1))
            real_scores, fake_scores = ops.split(scored.outputs, 2)
        metrics = {
            "loss": fake_scores - real_scores,
            "wasserstein": real_scores - fake_scores,
            "critic/real": real_scores,
            "critic/fake": fake_scores,
        }
        if self._has_penalty:
            between = inputs["mixes"] * real + (1 - inputs["mixes"]) * fake
            norms = input_gradient_norms(
                lambda x: critic(x, labels, _seeds(inputs, 2)).outputs, between
            )
            metrics["critic/input_grad_norm"] = norms
            metrics["penalty"] = ops.square(norms - 1)
            metrics["loss"] += hyperparams["penalty_weight"] * metrics["penalty"]
        return LossOutput.of(metrics, scored, "critic/regularization")

    def constraint(
        self, network: str, hyperparams: Hyperparams
    ) -> Callable[[Arrays], Arrays] | None:
        """Weight clipping clamps the critic's weights, in place of the penalty."""
        if network != "critic" or self._has_penalty:
            return super().constraint(network, hyperparams)
        limit, constrained = hyperparams["weight_limit"], self.networks[network].constrained
        return lambda params: {
            n: ops.clip(w, -limit, limit) for n, w in constrained(params).items()
        }

    def param_metrics(
        self, network: str, params: Arrays, hyperparams: Hyperparams
    ) -> dict[str, Tensor]:
        if network != "critic" or self._has_penalty:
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
            seeds = fixed_seeds(examples.shape[0], 0)
            return self._score(variables, examples, labels, seeds).outputs

        return self._compile(score)

    @cached_property
    def _reporter(self) -> GanReporter:
        models = self.networks["generator"], self._gan.build_float32_generator()
        export = GeneratorExport(*models, self._spec.model.latent, self.data.encoding)
        return GanReporter(self._spec, self.data, export)

    def _generate(self, variables: ModelVariables, inputs: Inputs, call: int) -> Forward:
        given = self._with_labels(inputs["latents"], inputs.get("labels"))
        made = self.networks["generator"](variables, given, _seeds(inputs, call))
        if not isinstance(self.data.encoding, TableEncoding):
            return made
        return made._replace(
            outputs=sample_choices(made.outputs, inputs["uniform"], self.data.encoding)
        )

    def _score(
        self,
        variables: ModelVariables,
        examples: Tensor,
        labels: Tensor | None,
        seeds: Tensor | None,
    ) -> Forward:
        scored = self.networks["critic"](variables, self._with_labels(examples, labels), seeds)
        return scored._replace(outputs=ops.reshape(scored.outputs, (-1,)))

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
