"""What tasks share that train one network by cross-entropy."""

import math
from abc import abstractmethod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gradrail._spec import Spec

from ..data.dataset import Dataset
from ..results.report import Evaluation
from ..step.randomness import Draws
from .base import Batches, Controls, Task, Weights


class Predicting(Task):
    evaluated_at_once = 250

    def __init__(self, spec: Spec, data: Dataset, network: keras.Model) -> None:
        self.data, self._most_evaluated = data, spec.eval.samples
        self.networks, self.phases = {"model": network}, {"model": 1}
        self.batches_per_step, self.average_decay = 1, {}

    @abstractmethod
    def predict(self, weights: list[tf.Tensor], batch: Batches) -> tuple[tf.Tensor, tf.Tensor]:
        """Float32 logits as [examples, predictions in each, choices], and the right choices."""

    def inputs(self, weights: Weights, batches: Batches, draws: Draws) -> dict[str, Any]:
        return {"model": dict(batches)}

    def measure(
        self, network: str, weights: Weights, inputs: Any, controls: Controls
    ) -> dict[str, tf.Tensor]:
        logits, truths = self.predict(weights[network], inputs)
        is_true = tf.one_hot(truths, logits.shape[2], True, False)
        losses = -tf.reduce_sum(tf.where(is_true, tf.nn.log_softmax(logits), 0.0), axis=2)
        hits = tf.cast(tf.argmax(logits, 2, tf.int32) == truths, tf.float32)
        return {"loss": tf.reduce_mean(losses, axis=1), "accuracy": tf.reduce_mean(hits, axis=1)}

    def evaluate(self, weights: Weights) -> Evaluation:
        if not (unseen := self.data.unseen(self._most_evaluated)):
            return Evaluation({}, math.nan, None)
        (examples, labels), random, found = unseen, np.random.default_rng(0), []
        for start in range(0, len(examples), self.evaluated_at_once):
            part = slice(start, start + self.evaluated_at_once)
            batch = {"examples": tf.constant(self.data.encoding.encode(examples[part], random))}
            batch |= {} if labels is None else {"labels": tf.constant(labels[part])}
            found.append(self.measure("model", weights, batch, {}))
        metrics = {
            f"eval/{name}": float(np.concatenate([part[name] for part in found]).mean(dtype=float))
            for name in found[0]
        }
        return Evaluation(metrics, metrics["eval/loss"], None)
