"""What the loop asks of an engine. `tests/trainer/engines/test_conformance.py` checks it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from gradrail._protocol import Gang, Pod, ProbeResult
from gradrail._spec import Spec
from gradrail._spec.job import Accelerator

from ..core.state import Arrays, State, Tensor

if TYPE_CHECKING:
    from ..core.objective import Objective, StepRng

# For each network and metric, an array of [steps, that network's updates in a step]. The metric
# `layers` has two more axes: [layers, `LAYER_STATS`].
UpdateMetrics = dict[str, dict[str, NDArray[Any]]]


class StepInputs(NamedTuple):
    """The inputs of a block of steps. The first axis of every array runs over the steps."""

    batches: Mapping[str, NDArray[Any]]
    """Global batches, as [steps, batches in a step, examples, ...]."""
    rng_keys: NDArray[Any]
    """Two integers that seed the step. With privacy, six secret ones follow, for the noise."""
    hyperparams: Mapping[str, NDArray[Any]]


class Engine(ABC):
    """Holds one job's state on its replicas, and trains it."""

    uses_xla: bool
    is_sharded = False
    """True if the replicas hold parts of the state, so that all hosts must fetch an array together.
    """

    @abstractmethod
    def run(self, inputs: StepInputs) -> UpdateMetrics:
        """Trains a block of steps. The first call compiles, for blocks of any length."""

    @abstractmethod
    def dry_run(self, inputs: StepInputs) -> UpdateMetrics:
        """Returns what `run` would, and leaves the state as it was."""

    @abstractmethod
    def get_state(self, replica: int = 0) -> State:
        """Returns a view of the state, which is valid until the state next changes.

        Its arrays may still be on a device. `numpy.asarray` fetches one.
        """

    @abstractmethod
    def set_state(self, state: State) -> None:
        """Gives every replica this state. Its arrays are read one at a time."""

    @abstractmethod
    def frozen_weights(self, network: str) -> Arrays:
        """Returns those that a function from `Backend.compile` can use where they are."""

    @abstractmethod
    def replica_losses(self, inputs: StepInputs) -> list[dict[str, float]]:
        """Returns each replica's part of each network's loss, before the all-reduce."""

    @abstractmethod
    def step_rng(self, key: NDArray[Any], batch_rows: int) -> "StepRng":
        """Returns the random numbers that a step with this key draws, for its whole batch."""


class Servable(NamedTuple):
    """A model as one `keras.ops` function, to be exported."""

    function: Callable[[Mapping[str, Any]], Any]
    trial: Mapping[str, NDArray[Any]]
    """Some examples of each input, by its name. They give its shape and type."""
    output: str
    about: Mapping[str, object]
    """What a caller needs in order to use it, such as the names of the classes."""
    categories: Mapping[str, list[str]] = {}
    """For each input that is text, its values. `function` gets the index of one, or -1."""


class Backend(ABC):
    """A framework, set up on the devices of one attempt."""

    @abstractmethod
    def __init__(
        self,
        accelerator: Accelerator,
        replicas: int,
        gang: Gang | None = None,
        pod: Pod | None = None,
    ) -> None:
        """Connects to the devices or raises `DeviceError`. `replicas` counts those of all hosts."""

    @abstractmethod
    def configure(self, spec: Spec, example_shape: Sequence[int]) -> None:
        """Suits the framework's settings to the job. Call it before building any network."""

    @abstractmethod
    def variants(self, objective: "Objective", spec: Spec) -> Sequence[str]:
        """Names the ways to compute the step that are worth timing here, the usual one first."""

    @abstractmethod
    def make_engine(
        self, objective: "Objective", spec: Spec, batch_rows: int, variant: str | None = None
    ) -> Engine:
        """`batch_rows` is the batch size or, with privacy, the size that batches are padded to."""

    @abstractmethod
    def keep_thread_on_host(self) -> None:
        """Keeps what a new thread computes, apart from training steps, off a TPU."""

    @abstractmethod
    def broadcast(self, content: bytes | None = None) -> bytes:
        """Carries the chief's `content` to the gang's other hosts, which call this without any."""

    @abstractmethod
    def peak_bytes(self) -> int | None:
        """Returns the most memory that the first device has had in use, if that is known."""

    @staticmethod
    @abstractmethod
    def split_cpu(replicas: int) -> None:
        """Makes the CPU that many logical devices, if the framework has run nothing yet."""

    @staticmethod
    @abstractmethod
    def compile(function: Callable[..., Any], *, xla: bool = False) -> Callable[..., Any]:
        """Makes a `keras.ops` function fast, for evaluation and sampling.

        `xla` is for a small function that is called very often, with arguments of one shape. Any
        Keras weights that it reads may become constants, so pass those that will change.
        """

    @staticmethod
    @abstractmethod
    def tap(tensor: Tensor, watch: Callable[[Tensor], None]) -> Tensor:
        """Returns the tensor. An uncompiled backward pass calls `watch` with its gradient."""

    @staticmethod
    @abstractmethod
    def compile_step(
        objective: "Objective",
        spec: Spec,
        inputs: StepInputs,
        batch_rows: int,
        cores: Sequence[Any],
    ) -> Any:
        """Compiles a step for JAX devices that need not exist, and returns XLA's memory statistics.

        `inputs` only give types and shapes, and their batches may have fewer rows.
        """

    @staticmethod
    @abstractmethod
    def export(model: Servable, path: Path) -> None:
        """Writes an `.onnx` file or a zipped SavedModel, and checks that it gives what it must."""

    @staticmethod
    @abstractmethod
    def probe(accelerator: Accelerator, pod: Pod | None) -> ProbeResult:
        """Counts the devices of one kind that can compute."""
