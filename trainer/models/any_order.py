"""A network that predicts a row's hidden columns from the others (Uria et al. 2014).

Each column is a choice among its slots: its categories, or the bins of a quantity. The network sees
and predicts a slot through a basis, in which neighbouring bins are alike. Its outputs are added to
the logarithms of the slots' shares, so that untrained it draws every column by itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from keras.layers import Dense, Dropout
from scipy.linalg import block_diag

from gradrail._spec.tabular import AnyOrder

from ..core.state import Tensor
from ..data.encoding import Array
from ..data.tables.columns import Column
from ..data.tables.table import TableEncoding
from .layers import LayerFactory

_WAVES = 12
# With fewer rows than this, a value's own feature is scaled down, or it would be learnt by heart.
_AMPLE_ROWS = 20_000
# Columns are computed in blocks of about this many slots. One matrix for all would be nearly empty,
# and one for each column would be slow to compile.
_BLOCK_SLOTS = 256
# Logits are limited to this, so that their exponentials can be summed as they are.
MAX_LOGIT = 30.0


def basis_of(column: Column) -> Array:
    """Returns [slots, features]. Stored models depend on it."""
    slots = np.eye(int(column.slots.max()) + 1)
    bins = len(slots) - column.has_missing
    if column.type == "categorical" or bins <= 2:
        return slots
    orders = np.arange(1, min(_WAVES, bins - 1) + 1)
    waves = np.cos(np.pi * np.outer((np.arange(bins) + 0.5) / bins, orders)) / np.sqrt(orders)
    # A bin that is one exact value, or the missing one, may be unlike its neighbours.
    is_exact = np.array([*column.counts, 0])[: column.codes] != 1
    is_alone = np.bincount(column.slots)[column.slots] == 1
    own = slots[:, column.slots[is_alone & is_exact]]
    own[:bins] *= min(np.sqrt(column.weights.sum() / _AMPLE_ROWS), 1)
    return np.hstack([np.pad(waves, [(0, column.has_missing), (0, 0)]), own])


def log_shares_of(column: Column) -> Array:
    return np.asarray(np.log(np.bincount(column.slots, column.weights) / column.weights.sum()))


def network(config: AnyOrder, table: TableEncoding, make: LayerFactory) -> keras.Model:
    """It takes each column's features and then a flag for each, which are 0 if it is hidden."""
    features = sum(basis_of(column).shape[1] for column in table.learnt)
    x = inputs = keras.Input((features + len(table.learnt),))
    for number in range(1, config.depth + 1):
        x = make.layer(Dense, config.width, activation="relu", name=f"hidden_{number}")(x)
        if config.dropout:
            x = Dropout(config.dropout, dtype=make.dtype, name=f"dropout_{number}")(x)
    outputs = Dense(features, kernel_initializer="zeros", dtype=make.dtype, name="output")(x)
    return keras.Model(inputs, outputs, name="any_order")


class _Block(NamedTuple):
    columns: slice
    features: slice
    members: Array
    """[columns, slots]: 1 where the slot is the column's."""
    numbers: Array
    """Each slot's number within its column."""
    basis: Array
    log_shares: Array


class SlotCoding:
    """Turns rows of slots into the network's inputs, and its outputs into losses."""

    def __init__(self, table: TableEncoding) -> None:
        groups: list[list[Column]] = [[]]
        for column in table.learnt:
            if sum(int(it.slots.max()) + 1 for it in groups[-1]) >= _BLOCK_SLOTS:
                groups.append([])
            groups[-1].append(column)
        self._blocks: list[_Block] = []
        for group in groups:
            self._blocks.append(self._next_block(group))

    def inputs(self, slots: Tensor, is_shown: Tensor) -> Tensor:
        shown = ops.where(is_shown, slots, -1.0)
        parts = [ops.matmul(_one_hot(shown, block), block.basis) for block in self._blocks]
        return ops.concatenate([*parts, ops.cast(is_shown, "float32")], axis=1)

    def losses(self, outputs: Tensor, slots: Tensor) -> Tensor:
        """Returns the cross-entropy of each column, as [rows, columns]."""
        parts = []
        for block in self._blocks:
            shifts = ops.matmul(outputs[:, block.features], block.basis.T)
            logits = ops.clip(shifts, -MAX_LOGIT, MAX_LOGIT) + block.log_shares
            totals = ops.log(ops.matmul(ops.exp(logits), block.members.T))
            parts.append(totals - ops.matmul(logits * _one_hot(slots, block), block.members.T))
        return ops.concatenate(parts, axis=1)

    def _next_block(self, columns: Sequence[Column]) -> _Block:
        last, bases = self._blocks[-1:], [basis_of(column) for column in columns]
        column, feature = (last[0].columns.stop, last[0].features.stop) if last else (0, 0)
        basis = block_diag(*bases).astype(np.float32)
        return _Block(
            slice(column, column + len(columns)),
            slice(feature, feature + basis.shape[1]),
            block_diag(*(np.ones((1, len(it))) for it in bases)).astype(np.float32),
            np.concatenate([np.arange(len(it)) for it in bases]).astype(np.float32),
            basis,
            np.concatenate([*map(log_shares_of, columns)]).astype(np.float32),
        )


def _one_hot(slots: Tensor, block: _Block) -> Tensor:
    spread = ops.take(slots[:, block.columns], block.members.argmax(axis=0), axis=1)
    return ops.cast(ops.equal(spread, block.numbers), "float32")
