"""What a classifier and a regression share: their built-in networks, and their export."""

from functools import cached_property
from pathlib import Path

import keras

from gradrail._spec.classifier import Cnn, Perceptron

from ..core.keras_internals import free_values
from ..core.objective import Variables
from ..data.unchanged import Unchanged
from ..models.layers import LayerFactory
from ..models.predictors import in_own_units, predictor
from ..results.files import write_model
from .single import SingleModelTask


class Predictor(SingleModelTask):
    ends_in_softmax = False

    def build(self, precision: str, *, is_exported: bool = False) -> keras.Model:
        config, make = self._spec.model, LayerFactory(self._spec.seed, precision)
        assert isinstance(config, Perceptron | Cnn)
        deterministic = self._spec.deterministic and not is_exported
        return predictor(config, self.data.encoding, make, deterministic=deterministic)

    def export(self, variables: Variables, folder: Path) -> None:
        if self._module:
            self.export_own(variables["model"], folder)
            return
        with keras.StatelessScope(self.model.values_for(self._exported, variables["model"])):
            write_model(folder, self._exported, self.data.encoding)

    def as_exported(self, model: keras.Model) -> keras.Model:
        if isinstance(self.data.encoding, Unchanged):
            return model
        return in_own_units(model, self.data.encoding, ends_in_softmax=self.ends_in_softmax)

    @cached_property
    def _exported(self) -> keras.Model:
        """It is lent the trained weights while it is saved, so that it needs no copy of them."""
        model = self.as_exported(self.build("float32", is_exported=True))
        free_values(model.weights)
        return model
