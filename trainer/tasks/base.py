"""What a task gives the loop. Reduction, clipping, guard and checkpoints are not its concern."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ..data.dataset import Dataset
from ..results.report import Evaluation
from ..step.layout import Layout
from ..step.randomness import Draws

Weights = Mapping[str, list[tf.Tensor]]
Batches = Mapping[str, tf.Tensor]
Controls = Mapping[str, tf.Tensor]


class Task(ABC):
    data: Dataset
    networks: dict[str, keras.Model]
    """Only their layers are used: the engine owns the weights and passes them in."""
    phases: dict[str, int]
    """The order of a step: each network, and how many times in a row it is updated."""
    batches_per_step: int
    average_decay: dict[str, float]
    """The networks of which a running average is kept."""
    needs_whole_batch: bool = False
    """Whether an example's loss depends on its place in the batch, or on the others in it."""
    is_faster_without_xla: bool = False
    """On a CPU, where oneDNN has the better convolutions. Its graph must add no three tensors
    at once: TensorFlow does that in an order that varies, so recovery would not be exact."""
    takes_stacked_weights: bool = False
    """Whether `measure` also takes a copy of the weights for each example, along a first axis."""

    def controls(self, spec: Any) -> dict[str, float]:
        """The task's own tunable values, which come back to it as tensors in `controls`."""
        return {}

    @abstractmethod
    def inputs(self, weights: Weights, batches: Batches, draws: Draws) -> dict[str, Any]:
        """For each network, tensors of [its updates in this step, examples, ...].

        Only the first network's may depend on `batches`, and each example's only on its own row.
        Without privacy, the others' may too.
        """

    @abstractmethod
    def measure(
        self, network: str, weights: Weights, inputs: Any, controls: Controls
    ) -> dict[str, tf.Tensor]:
        """A float32 value for each example: `loss`, and other metrics under their full names."""

    @abstractmethod
    def export(self, weights: Weights, folder: Path) -> None:
        """Writes the model and samples that users take home. `weights` are averaged if kept so."""

    @abstractmethod
    def evaluate(self, weights: Weights) -> Evaluation:
        """The `eval/` metrics of the same weights."""

    def constrain(self, network: str, weights: tf.Tensor, controls: Controls) -> tf.Tensor:
        """The flat weights to keep after an update."""
        return weights

    def measure_weights(
        self, network: str, weights: tf.Tensor, controls: Controls
    ) -> dict[str, tf.Tensor]:
        """Metrics of the flat weights after an update."""
        return {}

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        return {name: Layout.of(model) for name, model in self.networks.items()}
