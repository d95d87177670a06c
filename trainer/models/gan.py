"""The generator and critic that a spec names, built in or custom."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras.layers import SpectralNormalization

from gradrail._spec.networks import Custom
from gradrail._spec.wgan import SpectralNorm, WganSpec, too_deep

from ..core.objective import Coupling
from ..core.stateless import StatelessModel, named_layers
from ..data.encoding import Encoding, Pixels
from ..errors import InputError
from ..user_code.module import UserModule
from . import custom, dcgan, mlp, r3gan, resnet
from .coupling import Trial, check_promises
from .layers import LayerFactory

# For each architecture, a module with the functions `generator` and `critic`.
ARCHITECTURES = {"mlp": mlp, "dcgan": dcgan, "resnet": resnet, "r3gan": r3gan}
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
            elif self._is_normalised(role):
                self.networks[role] = StatelessModel(model, self._trial_of(role, model))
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
        make, models = LayerFactory(seed, precision, getattr(config, "init", "glorot")), {}
        for role in roles:
            make.normalises_kernels = self._is_normalised(role)
            models[role] = getattr(ARCHITECTURES[config.architecture], role)(config, data, make)
            make.seed_power_iteration(models[role])
        return models

    def _is_normalised(self, role: str) -> bool:
        return role == "critic" and isinstance(self._spec.lipschitz, SpectralNorm)

    def _trial_of(self, role: str, model: keras.Model) -> Callable[[], Any]:
        random = np.random.default_rng(0)
        batch = custom.gan_trial_batch(role, self._spec.model.latent, self._data, 2, random)
        return partial(model, custom.gan_inputs(custom.as_tensors(batch)))

    def _try_out(self, role: str, model: keras.Model, title: str) -> None:
        """Finds how a custom network can be trained, and refuses one that would break a promise."""
        spec = self._spec
        make_batch = partial(custom.gan_trial_batch, role, spec.model.latent, self._data)
        network = self.networks[role] = StatelessModel(model, self._trial_of(role, model))
        trial = Trial(
            network,
            lambda variables, batch: network(variables, custom.gan_inputs(batch), batch["seeds"]),
            make_batch,
            title,
        )
        coupling = self.couplings[role] = trial.coupling(spec.precision, is_loss=False)
        # A conditional generator is given the real examples' classes, which are private too.
        check_promises(coupling, spec, title, sees_data=role == "critic" or spec.data.conditional)
        kinds = map(type, named_layers(model).values())
        if self._is_normalised(role) and not any(
            issubclass(it, SpectralNormalization) for it in kinds
        ):
            raise InputError(
                f"lipschitz: {title} has no spectral normalisation. Wrap its layers in "
                "`keras.layers.SpectralNormalization`, or use a penalty."
            )
        if role == "critic" and spec.penalty and coupling.mixes_examples:
            raise InputError(
                f"{title} {coupling.mixes_examples}. That makes each score depend on the whole "
                "batch, while the gradient penalty bounds each example's gradient by itself, so "
                "the penalty would be wrong. Use `LayerNormalization` in the critic, or "
                "`lipschitz: weight_clipping`."
            )
