"""Finds out by trial how a user's network ties the examples of a batch together.

It runs made-up examples whole, and then cut as replicas would cut them. Whatever does not come out
the same makes each replica compute the whole batch, which is slower but always right.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from gradrail._spec import Spec

from ..core.batch_share import BatchShare, holding
from ..core.example_rng import fixed_seeds
from ..core.objective import Coupling
from ..core.state import ModelVariables, Tensor
from ..core.stateless import Forward, StatelessModel, named_layers
from ..data.encoding import Array, Batch, Random
from ..errors import InputError
from .custom import as_tensors

_ROWS = 8
# The rows of each part. A row that is repeated is padding.
_WHOLE, _EVEN, _PADDED = range(8), [range(4), range(4, 8)], [range(5), [5, 6, 7, 7, 7]]
# Passes of one shape round alike. Those of two shapes may not, least of all in bfloat16.
_SAME_SHAPE, _OTHER_SHAPE = 1e-6, {"float32": 2e-3, "bfloat16": 5e-2}
_SAME_MEAN = 1e-5


class _Pass(NamedTuple):
    each: Array
    """A row for each example."""
    mean: float
    """The part of the loss that is the same for all of them."""
    forward: Forward
    sums: list[Array]
    """What these examples add to each sum over the replicas."""


class Trial:
    def __init__(
        self,
        model: StatelessModel,
        run: Callable[[ModelVariables, Batch], Forward],
        make_batch: Callable[[int, Random], Batch],
        title: str,
    ) -> None:
        """`run` gives one tensor in training mode, with the examples along its first axis."""
        self._model, self._run, self._title = model, run, title
        random = np.random.default_rng(0)
        self.variables = _without_zeros(model.initial, random)
        """Weights with which no layer hides what comes before it."""
        seeds = ops.convert_to_numpy(fixed_seeds(2 * _ROWS, 0))
        self.batch = make_batch(2 * _ROWS, random) | {"seeds": seeds}

    def coupling(self, precision: str, *, is_loss: bool) -> Coupling:
        """Also tells the model which of its random draws belong to no example."""
        whole = self._pass(_WHOLE)
        if whole.forward.draws:
            smaller = self._pass(_PADDED[0])
            self._model.shared_draws = set(whole.forward.draws) & set(smaller.forward.draws)
            whole = self._pass(_WHOLE) if self._model.shared_draws else whole
        self._check_it_repeats(whole)
        statistics = self._batch_norm() if whole.sums else ""
        if not np.isfinite(whole.each).all():
            return Coupling(statistics, whole_batch="is not finite on made-up examples")

        others = self._pass([*range(4), *range(12, 16)], whole)
        is_alone = _are_close(others.each[:4], whole.each[:4], _SAME_SHAPE)
        has_mean = not _are_close(others.mean, whole.mean, _SAME_SHAPE)
        for name, value in whole.forward.layer_state.items():
            if not _are_close(others.forward.layer_state[name], value, _SAME_SHAPE):
                return Coupling(statistics, whole_batch=f"changes `{name}` by the whole batch")

        tolerance = _OTHER_SHAPE[precision]
        if is_alone and not has_mean and self._agrees(whole, _PADDED, tolerance, by_row=True):
            return Coupling(statistics)
        if (is_alone or is_loss) and self._agrees(whole, _EVEN, tolerance, by_row=is_alone):
            return Coupling(statistics, batch_means="takes a mean over the batch")
        return Coupling(statistics, whole_batch="mixes the examples of a batch")

    def _check_it_repeats(self, whole: _Pass) -> None:
        again = self._pass(_WHOLE)
        if not _are_close(again.each + again.mean, whole.each + whole.mean, _SAME_SHAPE):
            raise InputError(
                f"{self._title} draws random numbers that cannot be repeated after a crash. Draw "
                "them with `keras.random`, and not with NumPy, Python or TensorFlow."
            )

    def _agrees(
        self, whole: _Pass, parts: Sequence[Sequence[int]], tolerance: float, *, by_row: bool
    ) -> bool:
        found, counts = [self._pass(rows, whole) for rows in parts], [len({*it}) for it in parts]
        each = np.concatenate([it.each[:count] for it, count in zip(found, counts, strict=True)])
        mean = np.average([it.mean for it in found], weights=counts)
        if any(len(it.sums) != len(whole.sums) for it in found):
            return False
        sums = [sum(terms) for terms in zip(*(it.sums for it in found), strict=True)]
        if not all(_are_close(*pair, tolerance) for pair in zip(sums, whole.sums, strict=True)):
            return False
        if by_row:
            return _are_close(each, whole.each, tolerance) and _are_close(
                mean, whole.mean, _SAME_MEAN
            )
        return _are_close(each.mean() + mean, whole.each.mean() + whole.mean, _SAME_MEAN)

    def _pass(self, rows: Sequence[int], whole: _Pass | None = None) -> _Pass:
        """With `whole`, each sum over the replicas is taken from that pass."""
        sums: list[Array] = []

        def sum_over_replicas(part: Tensor) -> Tensor:
            sums.append(ops.convert_to_numpy(part))
            known = whole.sums[len(sums) - 1 : len(sums)] if whole else []
            return ops.convert_to_tensor(known[0]) if known else part

        batch = as_tensors({name: array[[*rows]] for name, array in self.batch.items()})
        is_counted = ops.convert_to_tensor(np.arange(len(rows)) < len({*rows}))
        with holding(BatchShare(is_counted, sum_over_replicas)):
            forward = self._run(self.variables, batch)
        mean = 0.0 if forward.regularization is None else float(forward.regularization)
        return _Pass(ops.convert_to_numpy(forward.outputs).astype(np.float64), mean, forward, sums)

    def _batch_norm(self) -> str:
        names = (
            f" (`{layer.name}`)"
            for layer in named_layers(self._model.keras_model).values()
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        )
        return f"has batch normalisation{next(names, '')}"


def check_promises(coupling: Coupling, spec: Spec, title: str, *, sees_data: bool = True) -> None:
    """Refuses a network with which the spec's privacy or micro-batches cannot be had."""
    if not (trait := coupling.mixes_examples):
        return
    remedy = "Use `LayerNormalization`" if coupling.batch_statistics else "Keep the examples apart"
    if spec.privacy and sees_data:
        raise InputError(
            f"{title} {trait}. With `privacy`, an example may affect no gradient but its own. "
            f"{remedy}."
        )
    if (spec.micro_batch_size or spec.batch_size) < spec.batch_size:
        raise InputError(
            f"micro_batch_size: {title} {trait}, so cutting the batch would change the update. "
            f"{remedy}, or leave `micro_batch_size` out."
        )


def _without_zeros(variables: ModelVariables, random: Random) -> ModelVariables:
    params = dict(variables.params)
    for name, weight in params.items():
        if not ops.any(ops.not_equal(weight, 0)):
            params[name] = ops.cast(random.normal(0, 0.05, tuple(weight.shape)), weight.dtype)
    found: ModelVariables = tree.map_structure(
        ops.convert_to_tensor, variables._replace(params=params)
    )
    return found


def _are_close(one: Any, other: Any, tolerance: float) -> bool:
    """Measures the difference against the largest value, so that rounding near 0 does not count."""
    one, other = (np.asarray(it, np.float64) for it in (one, other))
    largest = np.abs(other[np.isfinite(other)]).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, tolerance * largest, True)
