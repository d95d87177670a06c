"""The training state, as a tree of named arrays. This module imports no framework."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

# A tensor of the engine's framework. On the host, anything that `numpy.asarray` takes.
Tensor: TypeAlias = Any
# One array for each weight of a network, by the weight's path, such as `hidden_1/kernel`.
Arrays = dict[str, Tensor]
# The scalars that can change from step to step without a new compilation, such as
# `critic/learning_rate`. `loop/schedule.py` lists them.
Hyperparams = Mapping[str, Tensor]

# What an update checks to be finite. Its `fault` metric is the number, from 1, of the first that
# was not, or else 0.
FAULTS = ("loss", "gradient", "new weights or optimizer state")
# The `fault` of an update that was finite, but was skipped as a spike.
SKIPPED_SPIKE = len(FAULTS) + 1
# The columns of an update's `layers` metric, which has a row for each layer.
LAYER_STATS = ("grad_norm", "update_ratio", "share")


class ModelVariables(NamedTuple):
    """Everything that a network needs besides its inputs."""

    params: Arrays
    """The trainable weights."""
    frozen: Arrays
    """Weights that never change. They are not part of the training state."""
    layer_state: Arrays
    """Weights that layers update as they run, such as batch normalisation's moving statistics."""
    task_state: Arrays = {}  # noqa: RUF012
    """As in `NetworkState`."""


class NetworkState(NamedTuple):
    """Everything that an update of one network changes."""

    params: Arrays
    layer_state: Arrays
    ema: Arrays
    """The exponential moving average of `params`, or nothing if the task keeps none."""
    slots: dict[str, Arrays]
    """The optimizer's state, such as Adam's `mean` and `mean_square`."""
    recent_norms: Tensor
    """What the clipping method remembers of earlier gradient norms."""
    updates: Tensor
    """The number of updates applied to these weights, including those before a fork."""
    optimizer_updates: Tensor
    """The number applied with these slots."""
    applied_norms: Arrays = {}  # noqa: RUF012
    """With `guard.skip_spikes`, a `window` of the norms of the last updates that were applied."""
    task_state: Arrays = {}  # noqa: RUF012
    """What the task carries from one update to the next, such as its augmentation's strength."""


# By the network's name: `critic` and `generator`, or `model`.
State = dict[str, NetworkState]


@dataclass(frozen=True)
class Deferred:
    """An array that is fetched each time that NumPy asks for it, and is not kept."""

    shape: tuple[int, ...]
    dtype: Any
    fetch: Callable[[], Tensor]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Tensor:
        return self.fetch() if dtype is None else self.fetch().astype(dtype, copy=False)


def named_arrays(tree: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yields each array of a state with its path, such as `critic/slots/mean/hidden_1/kernel`."""
    if (children := _children(tree)) is None:
        yield path[1:], tree
        return
    for name, child in children.items():
        yield from named_arrays(child, f"{path}/{name}")


def map_named_arrays(function: Callable[[str, Tensor], Tensor], tree: Any, path: str = "") -> Any:
    """Returns a state of the same structure, with `function(path, array)` for each array."""
    if (children := _children(tree)) is None:
        return function(path[1:], tree)
    mapped = {name: map_named_arrays(function, c, f"{path}/{name}") for name, c in children.items()}
    return NetworkState(**mapped) if isinstance(tree, NetworkState) else mapped


def _children(tree: Any) -> Mapping[str, Any] | None:
    if isinstance(tree, NetworkState):
        return tree._asdict()
    return tree if isinstance(tree, Mapping) else None
