"""Repeats one step an operation at a time, so that each update and example can be looked at."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from gradrail._spec import Spec

from ..core.norms import global_norm
from ..core.objective import Inputs, Objective, StepRng, Variables
from ..core.state import Arrays, Hyperparams, State, Tensor
from ..core.step import variables_of
from ..core.update import BatchGradient, apply_update, rules_for
from ..data.encoding import Array


class Step(NamedTuple):
    """All that one step depends on."""

    state: State
    batches: Inputs
    """As [batches in a step, examples, ...]."""
    rng: StepRng
    hyperparams: Hyperparams


class Update(NamedTuple):
    network: str
    number: int
    """Among that network's updates in the step, from 0."""
    variables: Variables
    examples: Inputs
    gradients: Arrays
    norm: float
    loss: float
    fault: int


class Probe:
    def __init__(
        self, objective: Objective, spec: Spec, replicas: int, compile: Callable[..., Any]
    ) -> None:
        self._objective, self._rules = objective, rules_for(objective, spec)
        self._rows = spec.batch_size
        # It holds no more examples at once than one replica does in training.
        share = min(math.ceil(self._rows / replicas), spec.micro_batch_size or self._rows)
        self.rows_at_once = self._rows if objective.coupling.mixes_examples else share
        self._measure = {n: compile(partial(self._norm_and_loss, n)) for n in objective.networks}

    def updates(self, step: Step) -> Iterator[Update]:
        """Yields the step's updates in order, each from the weights that the last has left."""
        state, hyperparams = dict(step.state), step.hyperparams
        prepared = self.prepare(step)
        for network, count in self._objective.updates_per_step.items():
            for number in range(count):
                variables = self._variables(state)
                examples = tree.map_structure(itemgetter(number), prepared[network])
                batch = self._batch_gradient(network, variables, examples, hyperparams)
                state[network], metrics = apply_update(
                    self._rules[network],
                    tree.map_structure(ops.convert_to_tensor, state[network]),
                    batch.with_task_state(self._objective, network, variables[network].task_state),
                    hyperparams[f"{network}/learning_rate"],
                    hyperparams[f"{network}/clip_threshold"],
                    self._objective.constraint(network, hyperparams),
                )
                measured = (
                    float(metrics["grad_norm"]),
                    float(metrics["loss"]),
                    int(metrics["fault"]),
                )
                yield Update(network, number, variables, examples, batch.gradients, *measured)

    def prepare(self, step: Step) -> Any:
        batches = tree.map_structure(ops.convert_to_tensor, dict(step.batches))
        return self._objective.prepare_inputs(self._variables(step.state), batches, step.rng)

    def each_example(self, update: Update, hyperparams: Hyperparams) -> tuple[Array, Array]:
        """Returns each example's own gradient norm and loss."""
        given, measure = (
            tree.map_structure(np.asarray, update.examples),
            self._measure[update.network],
        )
        each = (rows_of(given, [row]) for row in range(_count(given)))
        norms, losses = np.array(
            [measure(update.variables, it, hyperparams) for it in each], float
        ).T
        return norms, losses

    def differentiate(
        self,
        network: str,
        variables: Variables,
        examples: Inputs,
        hyperparams: Hyperparams,
        rows: int | None = None,
    ) -> Arrays:
        """Returns the gradient of these examples' part of the mean loss of a batch of `rows`."""

        def loss(params: Arrays) -> Tensor:
            given = {**variables, network: variables[network]._replace(params=params)}
            found = self._objective.loss_and_metrics(network, given, examples, hyperparams)
            return ops.sum(found.metrics["loss"] / (rows or self._rows))

        return {
            name: ops.convert_to_tensor(gradient, sparse=False)
            for name, gradient in ops.grad(loss)(variables[network].params).items()
        }

    def _norm_and_loss(
        self, network: str, variables: Variables, example: Inputs, hyperparams: Hyperparams
    ) -> Tensor:
        found = self._objective.loss_and_metrics(network, variables, example, hyperparams)
        norm = global_norm(self.differentiate(network, variables, example, hyperparams)).value
        return ops.stack([norm * self._rows, found.metrics["loss"][0]])

    def _batch_gradient(
        self, network: str, variables: Variables, examples: Inputs, hyperparams: Hyperparams
    ) -> BatchGradient:
        total = tree.map_structure(ops.zeros_like, variables[network].params)
        rows, means = _count(examples), dict[str, Tensor]()
        for start in range(0, rows, self.rows_at_once):
            some = rows_of(examples, range(start, min(start + self.rows_at_once, rows)))
            metrics, layer_state, assigned = self._objective.loss_and_metrics(
                network, variables, some, hyperparams
            )
            means = {n: means.get(n, 0.0) + ops.sum(each / rows) for n, each in metrics.items()}
            gradients = self.differentiate(network, variables, some, hyperparams, rows)
            total = tree.map_structure(ops.add, total, gradients)
        params = variables[network].params | assigned if assigned else {}
        return BatchGradient(total, means, layer_state, params)

    def _variables(self, state: State) -> Variables:
        frozen = {name: model.initial.frozen for name, model in self._objective.networks.items()}
        found: Variables = tree.map_structure(ops.convert_to_tensor, variables_of(state, frozen))
        return found


def _count(examples: Inputs) -> int:
    return int(next(iter(examples.values())).shape[0])


def rows_of(examples: Inputs, rows: Any) -> Inputs:
    return {name: ops.convert_to_tensor(np.asarray(x)[list(rows)]) for name, x in examples.items()}
