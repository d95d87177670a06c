"""A checkpoint's model, loaded to draw samples or make predictions."""

from functools import cached_property, partial
from pathlib import Path

import keras

from gradrail._orders import ModelOrder
from gradrail._protocol import ENCODING_FILE, MODEL_FILE, WEIGHTS_FILE
from gradrail._spec import parse_spec
from gradrail._spec.language_model import LanguageModelSpec
from gradrail._spec.uploads import CODE_FILE

from ..core.stateless import StatelessModel
from ..data.records.packing import SequenceEncoding
from ..data.tables.table import TableEncoding
from ..data.text import Tokens
from ..engines import load_backend
from ..errors import InputError
from ..models import custom
from ..user_code.loading import load_module
from ..user_code.module import UserModule
from .any_order import AnyOrderSampler
from .files import ENCODING
from .fine_tuned import FineTuned
from .own_samples import OwnSampler
from .predictions import Predict, by_exported_model, by_own_model
from .sampler import Sampler
from .text import TextGenerator


class LoadedModel:
    """Each part is made when it is first needed, and then kept."""

    def __init__(self, order: ModelOrder) -> None:
        self._folder, self._worker_config = order.folder, order.worker_config
        self._code = {name: it for name, it in order.filenames.items() if name == CODE_FILE}
        self._order = order
        self.spec = parse_spec(order.spec)
        self.encoding = ENCODING.validate_json((order.folder / ENCODING_FILE).read_bytes())

    @cached_property
    def network(self) -> keras.Model:
        """A user's model is built again by its module, which needs no `get_config`."""
        if self.spec.task == "wgan":
            return self._load_generator(self._folder / MODEL_FILE)
        if not self.spec.custom:
            return keras.saving.load_model(self._folder / MODEL_FILE, compile=False)
        model = custom.build_model(self._module, self.spec, self.encoding, "float32")
        custom.load_weights(model, self._folder / WEIGHTS_FILE)
        return model

    @cached_property
    def predict(self) -> Predict:
        if self.spec.custom:
            return by_own_model(self.network, self.encoding, self.spec.task)
        return by_exported_model(load_backend().compile(self.network), self.encoding)

    @cached_property
    def generator(self) -> Sampler:
        return Sampler(self.network, self.encoding)

    @cached_property
    def any_order(self) -> AnyOrderSampler:
        assert isinstance(self.encoding, TableEncoding)
        return AnyOrderSampler(self.network.get_weights(), self.encoding)

    @cached_property
    def text(self) -> TextGenerator:
        if not isinstance(self.encoding, Tokens):
            raise InputError("This job's tokens came from `dataset()`, so they cannot become text.")
        compile = partial(load_backend().compile, xla=self.spec.xla)
        return TextGenerator(self.network, self.encoding, compile)

    @cached_property
    def fine_tuned(self) -> FineTuned:
        assert isinstance(self.spec, LanguageModelSpec)
        assert isinstance(self.encoding, SequenceEncoding)
        return FineTuned(self.spec, self._order, self.encoding.form)

    @property
    def is_fine_tuned(self) -> bool:
        return isinstance(self.encoding, SequenceEncoding)

    @cached_property
    def own_sampler(self) -> OwnSampler:
        self._module.require("sample", ("model", "n"))
        sampler = OwnSampler.of(self._module, StatelessModel(self.network), self.encoding)
        assert sampler
        return sampler

    @cached_property
    def _module(self) -> UserModule:
        module = load_module(self.spec, self._worker_config, self._folder, self._code)
        assert module
        return module

    def _load_generator(self, path: Path) -> keras.Model:
        try:
            return keras.saving.load_model(path, compile=False)
        except (TypeError, ValueError):
            if not self.spec.custom:
                raise
        # It has layers that Keras does not know.
        own = {name: it for name, it in vars(self._module.module).items() if callable(it)}
        return keras.saving.load_model(
            path, custom_objects=own, compile=False, safe_mode=not self.spec.code
        )
