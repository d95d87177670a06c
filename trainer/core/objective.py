"""What an engine needs to know about a task: its networks, their losses and their order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Protocol

from keras import ops

from .state import Arrays, Hyperparams, ModelVariables, Tensor
from .stateless import Forward, StatelessModel, named_layers

# By the network's name.
Variables = Mapping[str, ModelVariables]
# Tensors by name, such as `examples` and `labels`, with one axis that runs over the examples.
Inputs = Mapping[str, Tensor]


class StepRng(Protocol):
    """The random numbers of one step, for the examples that one replica has at hand.

    A number depends only on the job's seed, the step, `purpose` and the example's position in the
    global batch. So neither replicas nor micro-batches change it, and it repeats after a crash.
    """

    def normal(self, purpose: str, batches: int, shape: Sequence[int]) -> Tensor:
        """Returns standard normal values, as [batches, examples, *shape]."""

    def uniform(self, purpose: str, batches: int, shape: Sequence[int]) -> Tensor:
        """Returns values in [0, 1), as [batches, examples, *shape]."""

    def seeds(self, purpose: str, batches: int, count: int) -> Tensor:
        """Returns `ExampleRng`'s seeds for `count` passes, as [batches, examples, count, 4]."""


class LossOutput(NamedTuple):
    metrics: dict[str, Tensor]
    """A float32 value for each example: `loss`, and other metrics under their reported names."""
    layer_state: Arrays
    """Of the network that is being updated, after its forward pass."""
    assigned_params: Arrays = {}  # noqa: RUF012
    """Its trainable weights that the forward pass has set. The update starts from these."""

    @classmethod
    def of(cls, metrics: dict[str, Tensor], forward: Forward, name: str) -> "LossOutput":
        """Adds what the network's regularisers cost to each example's loss, and reports it."""
        if (penalty := forward.regularization) is not None:
            each = ops.broadcast_to(penalty, metrics["loss"].shape)
            metrics = metrics | {"loss": metrics["loss"] + each, name: each}
        return cls(metrics, forward.layer_state, forward.assigned_params)


class Sharing(NamedTuple):
    is_whole: bool
    """True if each replica computes the whole batch, and weighs only its own examples."""
    sums_statistics: bool
    micro_batch_size: int | None


class Coupling(NamedTuple):
    """How a batch's examples depend on each other. Each is a phrase for a message, or empty."""

    batch_statistics: str = ""
    """Layers take statistics over the batch, which replicas must sum through a `BatchShare`."""
    batch_means: str = ""
    """A term of the loss is a mean over the examples at hand, so these may have no padding."""
    whole_batch: str = ""
    """The examples are mixed in some other way, so the batch cannot be split."""

    @property
    def mixes_examples(self) -> str:
        return self.batch_statistics or self.whole_batch

    @classmethod
    def of_all(cls, couplings: "Iterable[Coupling]") -> "Coupling":
        return cls(*(max(phrases) for phrases in zip(*couplings, strict=True)))

    def sharing(self, batch_rows: int, replicas: int, micro_batch_size: int | None) -> Sharing:
        """Returns the cheapest way to cut a batch that leaves its update as it is."""
        is_whole = bool(self.whole_batch or (self.batch_means and batch_rows % replicas))
        if self.batch_means and micro_batch_size:
            rows = batch_rows if is_whole else batch_rows // replicas
            micro_batch_size = max(n for n in range(1, micro_batch_size + 1) if rows % n == 0)
        sums_statistics = bool(self.batch_statistics) and replicas > 1 and not is_whole
        return Sharing(is_whole, sums_statistics, micro_batch_size)


class Objective(ABC):
    """The part of a task that is compiled into the training step, written in `keras.ops`."""

    networks: dict[str, StatelessModel]
    updates_per_step: dict[str, int]
    """The order of a step: each network, and how many times in a row it is updated.

    Each update of the first network takes a batch of its own from the data.
    """
    ema_decay: dict[str, float]
    """The networks whose weights are also kept as an exponential moving average."""
    coupling: Coupling = Coupling()
    accepts_per_example_params: bool = False
    """True if `loss_and_metrics` also takes a copy of each weight for each example, stacked.

    The gradient of such a copy is its example's own, which is what DP-SGD needs.
    """

    @property
    def has_convolutions(self) -> bool:
        """True if a network has a convolution layer of any kind, or one derived from it."""
        layers = (named_layers(model.keras_model).values() for model in self.networks.values())
        kinds = {kind for layer in chain(*layers) for kind in type(layer).__mro__}
        return any("Conv" in kind.__name__ for kind in kinds)

    @abstractmethod
    def prepare_inputs(
        self, variables: Variables, batches: Inputs, rng: StepRng
    ) -> Mapping[str, Inputs]:
        """Returns each network's inputs for a whole step, as [its updates, examples, ...].

        `batches` are [the first network's updates, examples, ...]. No gradient flows through this.
        With privacy, only the first network's inputs may depend on `batches`, and each example's
        only on its own row.
        """

    @abstractmethod
    def loss_and_metrics(
        self, network: str, variables: Variables, inputs: Inputs, hyperparams: Hyperparams
    ) -> LossOutput:
        """Computes the loss of each example in one update. The engine takes the mean."""

    def shortcut(self, network: str) -> "Shortcut | None":
        return None

    def initial_task_state(self, network: str) -> Arrays:
        return {}

    def next_task_state(
        self, network: str, task_state: Arrays, metrics: dict[str, Tensor]
    ) -> tuple[Arrays, dict[str, Tensor]]:
        """Given an update's mean metrics, returns the next task state and the metrics to report."""
        return task_state, metrics

    def constraint(
        self, network: str, hyperparams: Hyperparams
    ) -> Callable[[Arrays], Arrays] | None:
        """Returns a function to apply to the network's weights after each update, if any."""
        model = self.networks[network]
        return model.constrained if model.has_constraints else None

    def param_metrics(
        self, network: str, params: Arrays, hyperparams: Hyperparams
    ) -> dict[str, Tensor]:
        """Returns metrics of the network's weights after an update."""
        return {}


class Shortcut(NamedTuple):
    """A cheaper loss that equals the full one in some updates, as when no penalty is due.

    An engine branches around the whole gradient, since XLA often cannot compile the gradient of
    one of TensorFlow's branches.
    """

    objective: Objective
    applies: Callable[[Arrays], Tensor]
    """Given the network's task state, returns True if the cheaper loss suits this update."""


class Loss(NamedTuple):
    """One network's loss, as a function of its trainable weights and some examples."""

    objective: Objective
    network: str
    variables: Variables
    hyperparams: Hyperparams

    @property
    def params(self) -> Arrays:
        return self.variables[self.network].params

    def __call__(self, params: Arrays, examples: Inputs) -> LossOutput:
        own = self.variables[self.network]._replace(params=params)
        variables = {**self.variables, self.network: own}
        return self.objective.loss_and_metrics(self.network, variables, examples, self.hyperparams)
