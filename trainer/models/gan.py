"""The generator and critic that a spec names, built in or custom."""

from functools import partial

import keras
import numpy as np

from gradrail._spec.networks import Custom
from gradrail._spec.wgan import GradientPenalty, WganSpec, too_deep

from ..core.objective import Coupling
from ..core.stateless import StatelessModel
from ..data.encoding import Encoding, Pixels
from ..errors import InputError
from ..user_code.module import UserModule
from . import custom, dcgan, mlp, resnet
from .coupling import Trial, check_promises
from .layers import LayerFactory

# For each architecture, a module with the functions `generator` and `critic`.
ARCHITECTURES = {"mlp": mlp, "dcgan": dcgan, "resnet": resnet}
ROLES = ("critic", "generator")


class GanNetworks:
    def __init__(self, spec: WganSpec, data: Encoding, module: UserModule | None) -> None:
        self._spec, self._data, self._module, config = spec, data, module, spec.model
        if module:
            module.check_options(*ROLES, "dataset")
        elif isinstance(data, Pixels) and (problem := too_deep(config, *data.shape[:2])):
            raise InputError(f"model.depth: {problem}")
        self.networks: dict[str, StatelessModel] = {}
        self.couplings = dict.fromkeys(ROLES, Coupling())
        for role, model in self._build(ROLES, spec.precision).items():
            if module:
                self._try_out(role, model, f"The {role} of `{module.name}`")
            else:
                self.networks[role] = StatelessModel(model)

    def build_float32_generator(self) -> keras.Model:
        return self._build(("generator",), "float32")["generator"]

    def _build(self, roles: tuple[str, ...], precision: str) -> dict[str, keras.Model]:
        config, seed, data = self._spec.model, self._spec.seed, self._data
        if isinstance(config, Custom):
            assert self._module
            given = self._module, config.latent, data, seed, precision
            return {role: custom.build_gan_network(role, *given) for role in roles}
        make, module = (
            LayerFactory(seed, precision, config.init),
            ARCHITECTURES[config.architecture],
        )
        return {role: getattr(module, role)(config, data, make) for role in roles}

    def _try_out(self, role: str, model: keras.Model, title: str) -> None:
        """Finds how a custom network can be trained, and refuses one that would break a promise."""
        spec = self._spec
        make_batch = partial(custom.gan_trial_batch, role, spec.model.latent, self._data)
        inputs = custom.gan_inputs(custom.as_tensors(make_batch(2, np.random.default_rng(0))))
        network = self.networks[role] = StatelessModel(model, lambda: model(inputs))
        trial = Trial(
            network,
            lambda variables, batch: network(variables, custom.gan_inputs(batch), batch["seeds"]),
            make_batch,
            title,
        )
        coupling = self.couplings[role] = trial.coupling(spec.precision, is_loss=False)
        # A conditional generator is given the real examples' classes, which are private too.
        check_promises(coupling, spec, title, sees_data=role == "critic" or spec.data.conditional)
        has_penalty = isinstance(spec.lipschitz, GradientPenalty)
        if role == "critic" and has_penalty and coupling.mixes_examples:
            raise InputError(
                f"{title} {coupling.mixes_examples}. That makes each score depend on the whole "
                "batch, while the gradient penalty bounds each example's gradient by itself, so "
                "the penalty would be wrong. Use `LayerNormalization` in the critic, or "
                "`lipschitz: weight_clipping`."
            )
