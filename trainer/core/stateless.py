"""A Keras model as a pure function of its named weights, its inputs and a seed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import keras
from keras import ops

from .keras_internals import free_values, sublayers
from .state import Arrays, ModelVariables, Tensor


def named_layers(model: keras.layers.Layer) -> dict[str, keras.layers.Layer]:
    """Returns every layer inside the model by its path, such as `attention/query`, in order."""
    found: dict[str, keras.layers.Layer] = {}
    seen = set()

    def visit(parent: keras.layers.Layer, prefix: str) -> None:
        for layer in sublayers(parent):
            if id(layer) not in seen:
                seen.add(id(layer))
                found[path := _unused(prefix + layer.name, found)] = layer
                visit(layer, f"{path}/")

    visit(model, "")
    return found


def reported_layers(model: keras.layers.Layer) -> dict[str, keras.layers.Layer]:
    """Returns the layers that users know by name: all but the parts of Keras's own, such as an
    LSTM's cell."""
    found, closed = {}, tuple[str, ...]()
    for path, layer in named_layers(model).items():
        if not path.startswith(closed):
            found[path] = layer
            is_keras_own = type(layer).__module__.startswith("keras.")
            closed += (f"{path}/",) * (is_keras_own and not isinstance(layer, keras.Model))
    return found


class StatelessModel:
    """The engine owns the weights and passes them in. The Keras model holds only the first ones."""

    def __init__(self, model: keras.Model, example_inputs: Any = None) -> None:
        """With `example_inputs`, a trial call finds the non-trainable weights that it updates.

        Without them, all non-trainable weights are taken as frozen.
        """
        self.keras_model, self._names = model, _weight_names(model)
        fixed = self._by_name(model.non_trainable_weights)
        self.draws_random_numbers = len(fixed) < len(model.non_trainable_variables)
        self.initial = ModelVariables(self._by_name(model.trainable_variables), fixed, {})
        if fixed and example_inputs is not None:
            before = {name: ops.copy(weight) for name, weight in fixed.items()}
            given = ModelVariables(self.initial.params, {}, before)
            _, after = self(given, example_inputs, ops.convert_to_tensor([0, 0], "int32"))
            # A weight that the call did not assign comes back as the very same tensor.
            changing = {name: fixed.pop(name) for name in before if after[name] is not before[name]}
            self.initial = self.initial._replace(layer_state=changing)

    def __call__(
        self, variables: ModelVariables, inputs: Any, seed: Tensor | None = None
    ) -> tuple[Tensor, Arrays]:
        """Runs the model in training mode, and returns its float32 outputs and new layer state.

        `seed` is two integers, and is needed if the model draws random numbers.
        """
        model, given = self.keras_model, variables.frozen | variables.layer_state
        names = [self._names.get(id(variable)) for variable in model.non_trainable_variables]
        others = [
            # A variable that is no weight is a layer's `SeedGenerator`. Each gets its own seed.
            given[name] if name else ops.cast(ops.bitwise_xor(seed, [number, 0]), variable.dtype)
            for number, (name, variable) in enumerate(
                zip(names, model.non_trainable_variables, strict=True), start=1
            )
        ]
        params = [variables.params[name] for name in self.initial.params]
        outputs, updated = model.stateless_call(params, others, inputs, training=True)
        after = dict(zip(names, updated, strict=True))
        return ops.cast(outputs, "float32"), {name: after[name] for name in variables.layer_state}

    def free_initial_params(self) -> None:
        """Call this once the engine has them, or they would stay in memory as a stale copy."""
        free_values(self.initial.params.values())

    def values_for(
        self, model: keras.Model, variables: ModelVariables
    ) -> list[tuple[keras.Variable, Tensor]]:
        """Pairs each weight of another Keras model of this architecture with its value."""
        values = variables.params | variables.frozen | variables.layer_state
        pairs = zip(self.keras_model.weights, model.weights, strict=True)
        return [(weight, values[self._names[id(own)]]) for own, weight in pairs]

    def load_into(self, model: keras.Model, variables: ModelVariables) -> None:
        for weight, value in self.values_for(model, variables):
            weight.assign(value)

    @cached_property
    def unit_axes(self) -> dict[str, Sequence[int]]:
        """For each trainable weight, the axes that hold the inputs of one output unit.

        They are all but the last, except in the kernels below. A bias counts as one unit.
        """
        special: dict[int, Sequence[int]] = {}
        for layer in named_layers(self.keras_model).values():
            if isinstance(layer, keras.layers.Conv2DTranspose):
                special[id(layer.kernel)] = (0, 1, 3)  # its outputs are on the last axis but one
            elif isinstance(layer, keras.layers.EinsumDense):  # attention's projections
                operands, outputs = layer.equation.split("->")
                letters = operands.split(",")[1]
                special[id(layer.kernel)] = [i for i, x in enumerate(letters) if x not in outputs]
        return {
            name: special.get(id(weight), range(weight.ndim - (weight.ndim > 1)))
            for name, weight in self.initial.params.items()
        }

    @cached_property
    def weights_by_layer(self) -> dict[str, list[str]]:
        """For each reported layer that has trainable weights, their names, in the layers' order."""
        layers, found = reported_layers(self.keras_model), dict[str, list[str]]()
        for name in self.initial.params:
            owners = [path for path in layers if name.startswith(f"{path}/")]
            found.setdefault(max(owners, key=len, default=name), []).append(name)
        return found

    def _by_name(self, weights: Sequence[keras.Variable]) -> Arrays:
        return {self._names[id(weight)]: weight for weight in weights}


def _weight_names(model: keras.Model) -> dict[int, str]:
    """Returns each weight's path by its `id`. Keras's own paths need not be unique."""
    weights: dict[str, int] = {}
    seen = set()
    for prefix, layer in (("", model), *((f"{p}/", x) for p, x in named_layers(model).items())):
        for weight in _own_weights(layer):
            if id(weight) not in seen:
                seen.add(id(weight))
                weights[_unused(prefix + weight.name, weights)] = id(weight)
    return {identity: name for name, identity in weights.items()}


def _own_weights(layer: keras.layers.Layer) -> Iterator[keras.Variable]:
    inner = {id(weight) for sublayer in sublayers(layer) for weight in sublayer.weights}
    return (weight for weight in layer.weights if id(weight) not in inner)


def _unused(name: str, taken: dict[str, Any]) -> str:
    while name in taken:
        name += "'"
    return name
