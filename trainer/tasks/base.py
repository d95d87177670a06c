"""What a task gives the loop. Devices, clipping and checkpoints are not its concern."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from gradrail.resources import Alert

from ..core.objective import Objective, Variables
from ..data.dataset import Dataset
from ..evaluation.assessment import Assessment

# The engine's `Backend.compile`, which makes a function fast for evaluation and sampling.
Compile = Callable[..., Callable[..., Any]]


class EvalResult(NamedTuple):
    metrics: dict[str, float]
    score: float
    """Checkpoints are ranked by this, and the lowest is the best."""
    picture: Image.Image | None
    assessment: Assessment | None = None
    files: Mapping[str, bytes] = {}
    """By name, for a checkpoint of this step."""


class GuardRules:
    """What the guard must know about one kind of task. These defaults add nothing to its own."""

    steps_to_learn = 150
    """A job that is shorter than this may have learnt nothing for no other reason."""
    steps_to_show_learning = 1000
    """After its warm-up and this many steps, a job that is still running should have learnt."""

    def loss_ceiling(self, first_loss: float) -> float | None:
        """Returns the loss above which a step has exploded, given the untrained network's."""
        return None

    def is_fitted(self, metrics: Mapping[str, float]) -> bool:
        """True if the step left nothing to learn, so that a gradient of 0 is no fault."""
        return False

    def alerts(
        self, step: int, metrics: Mapping[str, float], flags: dict[str, bool]
    ) -> list[Alert]:
        """Returns the task's own alerts. `flags` is its memory, which checkpoints keep."""
        return []


class Task(Objective):
    """An `Objective` with its data, its evaluation and its export."""

    data: Dataset
    guard_rules = GuardRules()
    has_large_activations = False
    """True if even a sound layer may multiply its values by thousands, as pretrained ones do."""

    @property
    def batches_per_step(self) -> int:
        return next(iter(self.updates_per_step.values()))

    def hyperparams(self, spec: Any) -> dict[str, float]:
        """Returns the task's own tunable values, which reach its loss as tensors."""
        return {}

    def trivial_training_loss(self) -> float | None:
        """Returns the training loss of the trivial model, if that loss shows what was learnt."""
        return None

    def fit_loss(self, metrics: Mapping[str, float]) -> float:
        """Returns the part of a step's loss that can be compared with the trivial model's."""
        raise NotImplementedError

    def plain_layers(self) -> AbstractContextManager[object]:
        """Within this block the loss calls the networks' Keras layers, so they can be watched."""
        return nullcontext()

    @abstractmethod
    def evaluate(self, variables: Variables) -> EvalResult:
        """Computes the `eval/` metrics. A network with an EMA is given that as its `params`."""

    @abstractmethod
    def export(self, variables: Variables, folder: Path) -> None:
        """Writes the model and the samples that users take home, from the same variables."""
