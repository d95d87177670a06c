"""The private parts of Keras that the trainer relies on, each because Keras has no public way."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

import keras
from keras import tree
from keras.layers import BatchNormalization, Layer
from keras.src import backend
from keras.src.backend.common import global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.utils import module_utils

from .state import Tensor

# The method by which a functional model computes its layers from its inputs.
RUN_GRAPH = "_run_through_graph"
_RANDOM_FUNCTIONS = (
    *("normal", "truncated_normal", "uniform", "randint", "categorical", "dropout"),
    *("shuffle", "gamma", "beta", "binomial"),
)


class Overrides(NamedTuple):
    """What a forward pass does in place of Keras's own behaviour."""

    training: bool
    """The mode of any layer or model that is called without one."""
    draw: Callable[[Callable[..., Tensor], dict[str, Any]], Tensor]
    """Takes a function of `keras.random` and its arguments, unless its seed is a fixed number."""
    moments: Callable[[Tensor, tuple[int, ...], Tensor | None], tuple[Tensor, Tensor]] | None
    """Gives batch normalisation its mean and variance, from its inputs, axes and mask."""
    note_losses_read: Callable[[], None]
    """Is called when `losses` of a layer or model is read."""


_overrides: ContextVar[Overrides | None] = ContextVar("overrides", default=None)
_seeded_draws: dict[str, Callable[..., Tensor]] = {}


@contextmanager
def overridden(overrides: Overrides) -> Iterator[None]:
    """Applies to this thread only. Elsewhere, Keras behaves as it always does."""
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)


def logits_behind(probabilities: Tensor) -> Tensor | None:
    """Returns the inputs of the softmax activation that gave this tensor, if one did."""
    return getattr(probabilities, "_keras_logits", None)


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Returns the layers directly inside one. Only a `Model` lists them publicly."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def graph_of(layer: keras.layers.Layer) -> keras.Model | None:
    """Returns the functional model that computes a layer, if there is one."""
    found = getattr(layer, "_functional", layer)
    return found if hasattr(found, RUN_GRAPH) else None


def nodes_of(graph: keras.Model) -> list[Any]:
    """Returns a functional model's calls of layers and operations, in the order that they run."""
    by_depth = sorted(graph._nodes_by_depth.items(), key=itemgetter(0), reverse=True)
    return [node for _, nodes in by_depth for node in nodes if node.operation and not node.is_input]


class SideEffects:
    """Carries out of a traced function what its layers do besides returning tensors.

    They assign variables, add losses, and attach masks and logits to their outputs.
    """

    def __init__(self, layers: Iterable[keras.layers.Layer]) -> None:
        self._layers, self._scope = layers, get_stateless_scope()
        self._values, self._first_loss = dict(self._scope.state_mapping), len(self._scope.losses)

    def take(self, outputs: Any) -> Any:
        """Call it inside the function. It returns a structure for `replay`."""
        now = self._scope.state_mapping
        assigned = {key: it for key, it in now.items() if it is not self._values.get(key)}
        attached = [[get_keras_mask(it), logits_behind(it)] for it in tree.flatten(outputs)]
        return [outputs, attached, assigned, self._scope.losses[self._first_loss :]]

    def replay(self, taken: Any) -> Any:
        """Returns the outputs, given that structure with the tensors that the function returned."""
        outputs, attached, assigned, losses = taken
        self._scope.state_mapping.update(assigned)
        for old, new in zip(self._scope.losses[self._first_loss :], losses, strict=True):
            for layer in (it for it in self._layers if id(old) in it._loss_ids):
                layer._loss_ids.remove(id(old))
                layer._loss_ids.add(id(new))
        self._scope.losses[self._first_loss :] = losses
        for output, (mask, logits) in zip(tree.flatten(outputs), attached, strict=True):
            if mask is not None:
                set_keras_mask(output, mask)
            if logits is not None:
                output._keras_logits = logits
        return outputs


@contextmanager
def fresh_layer_names() -> Iterator[None]:
    """Numbers unnamed layers from the start (`dense`, `dense_1`), whatever was built before.

    Checkpoints find weights by these names. `clear_session` would restart the numbers too, but it
    also resets the user's Keras settings.
    """
    counters = global_state.get_global_attribute("object_name_uids")
    global_state.set_global_attribute("object_name_uids", defaultdict(int))
    try:
        yield
    finally:
        global_state.set_global_attribute("object_name_uids", counters)


def free_values(variables: Iterable[keras.Variable]) -> None:
    """Frees the variables' memory, as Keras's own JAX trainer does while it holds their values.

    They keep their shapes and types, so their model still works in `stateless_call`.
    """
    for variable in variables:
        variable._value = None


@contextmanager
def without_values() -> Iterator[None]:
    """The variables that are made within this block take no memory. See `read_on_demand`."""
    with keras.StatelessScope(initialize_variables=False):
        yield
    global_state.set_global_attribute("uninitialized_variables", [])


def read_on_demand(variable: keras.Variable, read: Callable[[], Tensor]) -> None:
    """Has a variable with no value call `read` each time that it is asked for one."""
    variable._initializer = lambda shape, dtype: read().astype(dtype, order="C", copy=False)


def do_without_tensorflow() -> None:
    """On another backend, Keras imports an installed TensorFlow just to test for its types."""
    module_utils.tensorflow._available = False


def replace_seeded_draws(**functions: Callable[..., Tensor]) -> None:
    """Has these stand in for the functions of `keras.random` when the seed is a fixed number.

    That is how initialisers draw.
    """
    _seeded_draws.update(functions)


def _draw(original: Callable[..., Tensor], *arguments: Any, **named: Any) -> Tensor:
    given = inspect.signature(original).bind(*arguments, **named)
    given.apply_defaults()
    seed, overrides = given.arguments["seed"], _overrides.get()
    if overrides and isinstance(seed, keras.random.SeedGenerator | None):
        return overrides.draw(original, given.arguments)
    if isinstance(seed, Integral) and original.__name__ in _seeded_draws:
        return _seeded_draws[original.__name__](**given.arguments)
    return original(*arguments, **named)


def _moments(original: Callable[..., Any], layer: Any, inputs: Tensor, mask: Tensor | None) -> Any:
    if (overrides := _overrides.get()) and overrides.moments:
        return overrides.moments(inputs, layer._reduction_axes, mask)
    return original(layer, inputs, mask)


def _call_context(original: Callable[..., Any], layer: Layer) -> Any:
    """Keras makes a context for each outermost call, from which inner layers take their mode."""
    context = original(layer)
    if (overrides := _overrides.get()) and context.get_value("training") is None:
        context.set_value("training", overrides.training)
    return context


def _losses(layer: Layer, original: Callable[[Layer], Any] = Layer.losses.fget) -> Any:
    if overrides := _overrides.get():
        overrides.note_losses_read()
    if scope := get_stateless_scope():  # a regulariser sees only the values that a scope was given
        for weight in layer.trainable_weights:
            if scope.get_current_value(weight) is None:
                scope.state_mapping[id(weight)] = keras.ops.convert_to_tensor(weight.value)
    return original(layer)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    wrapped = partial(wrapper, original := getattr(owner, name))
    setattr(owner, name, wraps(original)(lambda *given, **named: wrapped(*given, **named)))


for _name in _RANDOM_FUNCTIONS:
    _wrap(backend.random, _name, _draw)
_wrap(BatchNormalization, "_moments", _moments)
_wrap(Layer, "_get_call_context", _call_context)
Layer.losses = property(_losses)
