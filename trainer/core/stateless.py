"""A Keras model as a pure function of its named weights, its inputs and its seeds."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import keras
from keras import ops
from keras.layers import Dropout

from .batch_share import current_share
from .example_rng import Draw, ExampleRng
from .keras_internals import Overrides, free_values, overridden, sublayers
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


@contextmanager
def replaced_calls(
    layers: Iterable[keras.layers.Layer], calls: Mapping[type, Callable[..., Any]]
) -> Iterator[None]:
    """Within this block, a layer of one of these exact classes is computed by that function."""
    with ExitStack() as stack:
        for layer in (it for it in layers if type(it) in calls):
            stack.enter_context(replaced(layer, "call", partial(calls[type(layer)], layer)))
        yield


@contextmanager
def replaced(
    layer: keras.layers.Layer, method: str, function: Callable[..., Any]
) -> Iterator[None]:
    before, vars(layer)[method] = vars(layer).get(method), function
    try:
        yield
    finally:
        del vars(layer)[method]
        vars(layer).update({method: before} if before else {})


class Forward(NamedTuple):
    """What came of running a model."""

    outputs: Any
    regularization: Tensor | None
    """The sum of what its regularisers and `add_loss` add to the loss, if it has any."""
    layer_state: Arrays
    assigned_params: Arrays
    """The trainable weights that its layers have set, as `SpectralNormalization` does."""
    draws: list[Draw]


class StatelessModel:
    """The engine owns the weights and passes them in. The Keras model holds only the first ones."""

    def __init__(self, model: keras.Model, trial: Callable[[], Any] | None = None) -> None:
        """`trial` calls the model on a few examples. That shows which non-trainable weights it
        updates, and whether it draws random numbers.

        Without it, all non-trainable weights are taken as frozen.
        """
        self.keras_model = model
        layers = named_layers(model).values()
        self.draws_random_numbers = any(isinstance(it, Dropout) and it.rate for it in layers)
        self.shared_draws: Collection[Draw] = ()
        """The random draws that are not one for each example."""
        assigned = set[int]()
        if trial:
            rng = ExampleRng(ops.zeros((1, 4), "int32"))
            with (
                _Scope() as scope,
                overridden(Overrides(True, rng.draw, None, scope.note_losses_read)),
            ):
                trial()
            assigned, self.draws_random_numbers = scope.assigned, bool(rng.draws)
        self._names = _weight_names(model)
        fixed = model.non_trainable_weights
        self.initial = ModelVariables(
            self._by_name(model.trainable_weights),
            self._by_name([weight for weight in fixed if id(weight) not in assigned]),
            self._by_name([weight for weight in fixed if id(weight) in assigned]),
        )

    def __call__(
        self, variables: ModelVariables, inputs: Any, seeds: Tensor | None = None
    ) -> Forward:
        """Runs the model in training mode. Its one output comes back as float32."""
        return self.run(variables, lambda: ops.cast(self.keras_model(inputs), "float32"), seeds)

    def run(
        self,
        variables: ModelVariables,
        function: Callable[[], Any],
        seeds: Tensor | None = None,
        *,
        training: bool = True,
        as_in_fit: bool = False,
    ) -> Forward:
        """Calls `function`, in which the Keras model and its layers have these variables.

        `seeds` are `ExampleRng`'s, and are needed if anything draws random numbers. With
        `as_in_fit`, a trainable weight that a layer sets is taken to have had that value all along,
        as in Keras's `fit`. Otherwise the gradient flows through how it was set.
        """
        rng, share = ExampleRng(seeds, self.shared_draws), current_share()
        scope = _Scope(self.values_for(self.keras_model, variables), as_in_fit)
        moments = share.moments if share else None
        with scope, overridden(Overrides(training, rng.draw, moments, scope.note_losses_read)):
            outputs = function()
        value, params = scope.get_current_value, self.initial.params
        penalties = [*scope.losses]
        penalties += [w.regularizer(value(w)) for w in params.values() if w.regularizer is not None]
        is_penalised = penalties and not scope.were_losses_read
        return Forward(
            outputs,
            sum(ops.sum(ops.cast(it, "float32")) for it in penalties) if is_penalised else None,
            {name: value(self.initial.layer_state[name]) for name in variables.layer_state},
            {name: value(w) for name, w in params.items() if as_in_fit and id(w) in scope.assigned},
            rng.draws,
        )

    def constrained(self, params: Arrays) -> Arrays:
        """Applies each weight's Keras constraint."""
        rules = {name: weight.constraint for name, weight in self.initial.params.items()}
        return {name: rules[name](it) if rules[name] else it for name, it in params.items()}

    @property
    def has_constraints(self) -> bool:
        return any(weight.constraint for weight in self.initial.params.values())

    def free_initial_params(self) -> None:
        """Call this once the engine has them, or they would stay in memory as a stale copy."""
        free_values(self.initial.params.values())

    def share_frozen(self, frozen: Arrays) -> None:
        """Takes the engine's frozen weights for its own, so that there is only one copy of them."""
        self.initial = self.initial._replace(frozen=self.initial.frozen | frozen)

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


class _Scope(keras.StatelessScope):  # type: ignore[misc]
    """Also notes which variables are assigned, and whether `model.losses` is read."""

    def __init__(self, values: Any = None, as_in_fit: bool = False) -> None:
        # Keras would refuse a weight that is given as a copy for each example.
        stacked = {id(own): it for own, it in values or () if len(it.shape) > own.ndim}
        super().__init__(
            [it for it in values or () if id(it[0]) not in stacked], collect_losses=True
        )
        self.state_mapping |= stacked
        self._as_in_fit, self.assigned, self.were_losses_read = as_in_fit, set[int](), False

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        variable, value = update
        self.assigned.add(id(variable))
        if self._as_in_fit and variable.trainable:
            old = self.get_current_value(variable)
            value = ops.stop_gradient(value) + (old - ops.stop_gradient(old))
        super().add_update((variable, value))

    def note_losses_read(self) -> None:
        """A loss that reads them adds them itself, so they must not be added again."""
        self.were_losses_read = True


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
