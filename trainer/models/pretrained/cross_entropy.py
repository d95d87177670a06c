"""The cross-entropy of a large vocabulary, for a few tokens of each sequence at a time.

A batch's logits can take more memory than the whole model, so they are never held at once. The
loss's gradient by the hidden states is worked out while each chunk's logits are at hand.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from ...core.state import Tensor

_CHUNK_LOGITS, _MIN_CHUNK_TOKENS = 2**24, 16


class TokenScores(NamedTuple):
    losses: Tensor
    hits: Tensor
    """1 where the target is the likeliest token, and else 0."""


def token_scores(
    hidden: Tensor,
    table: Tensor,
    targets: Tensor,
    is_needed: Tensor | None,
    *,
    trains_hidden: bool = False,
    trains_table: bool = False,
) -> TokenScores:
    """Scores `targets`, which are [sequences, tokens], by the logits `hidden` times `table`.

    A chunk in which no token `is_needed` is skipped, and gets zeros.
    """
    fixed, fixed_table = ops.stop_gradient(hidden), ops.stop_gradient(table)

    def score(own: Tensor, targets: Tensor) -> list[Tensor]:
        found, errors = _softmax_errors(own, fixed_table, targets)
        flat = ops.matmul(ops.reshape(errors, (-1, table.shape[0])), fixed_table)
        return [*found, *[ops.cast(ops.reshape(flat, own.shape), "float32")] * trains_hidden]

    def score_if_needed(chunk: list[Tensor]) -> list[Tensor]:
        own, targets, *needed = chunk
        if not needed:
            return score(own, targets)
        shapes = [targets.shape, targets.shape, *[own.shape] * trains_hidden]
        return list(
            ops.cond(
                ops.any(needed[0]), lambda: score(own, targets), lambda: [*map(ops.zeros, shapes)]
            )
        )

    given = [fixed, targets, *([] if is_needed is None else [is_needed])]
    chunks = [_in_chunks(it, table.shape[0]) for it in given]
    found = ops.map(score_if_needed, chunks)
    losses, hits, *slopes = (_joined(ops.stop_gradient(it), targets.shape[1]) for it in found)
    # These terms are 0, and have the gradients that the losses would.
    if trains_hidden:
        losses += ops.sum(slopes[0] * (hidden - fixed), axis=-1)
    if trains_table:
        losses += _zeros_with_table_gradient(table, fixed, ops.cast(targets, "float32"))
    return TokenScores(losses, hits)


def logits_of(hidden: Tensor, table: Tensor) -> Tensor:
    flat = ops.reshape(ops.cast(hidden, table.dtype), (-1, table.shape[1]))
    logits = ops.cast(ops.einsum("ti,vi->tv", flat, table), "float32")
    return ops.reshape(logits, (*hidden.shape[:-1], table.shape[0]))


def _softmax_errors(hidden: Tensor, table: Tensor, targets: Tensor) -> tuple[TokenScores, Tensor]:
    """Also returns each loss's gradient by its logits."""
    logits = logits_of(hidden, table)
    shifted = logits - ops.max(logits, axis=-1, keepdims=True)
    total = ops.sum(powers := ops.exp(shifted), axis=-1)
    own = ops.take_along_axis(shifted, targets[:, :, None], axis=2)[:, :, 0]
    is_target = ops.equal(targets[:, :, None], ops.arange(table.shape[0], dtype="int32"))
    errors = powers / total[:, :, None] - ops.cast(is_target, "float32")
    return TokenScores(ops.log(total) - own, ops.cast(own >= 0, "float32")), ops.cast(
        errors, table.dtype
    )


@ops.custom_gradient  # type: ignore[untyped-decorator]
def _zeros_with_table_gradient(
    table: Tensor, hidden: Tensor, targets: Tensor
) -> tuple[Tensor, Callable[..., tuple[Tensor, ...]]]:
    """The table's gradient depends on each token's weight, so its logits are computed again."""

    def gradient(weights: Tensor) -> tuple[Tensor, ...]:
        given = hidden, ops.cast(targets, "int32"), weights
        chunks = [_in_chunks(it, table.shape[0]) for it in given]

        def add(number: Tensor, total: Tensor) -> Tensor:
            own, own_targets, own_weights = (ops.take(it, number, axis=0) for it in chunks)
            errors = ops.reshape(_softmax_errors(own, table, own_targets)[1], (-1, table.shape[0]))
            weighted = ops.reshape(own * own_weights[:, :, None], (-1, table.shape[1]))
            part = ops.einsum("tv,ti->vi", errors, ops.cast(weighted, table.dtype))
            return total + ops.cast(part, "float32")

        total = ops.fori_loop(0, chunks[0].shape[0], add, ops.zeros(table.shape))
        return ops.cast(total, table.dtype), ops.zeros_like(hidden), ops.zeros_like(targets)

    return ops.zeros_like(targets), gradient


def _in_chunks(tensor: Tensor, vocabulary: int) -> Tensor:
    """Returns [chunks, sequences, a chunk's tokens, ...]. The sequences stay apart."""
    sequences, tokens, *rest = tensor.shape
    count = math.ceil(tokens / max(_CHUNK_LOGITS // (sequences * vocabulary), _MIN_CHUNK_TOKENS))
    size = math.ceil(tokens / count)
    padded = ops.pad(tensor, [(0, 0), (0, count * size - tokens), *[(0, 0)] * len(rest)])
    return ops.swapaxes(ops.reshape(padded, (sequences, count, size, *rest)), 0, 1)


def _joined(chunks: Tensor, tokens: int) -> Tensor:
    count, sequences, size, *rest = chunks.shape
    return ops.reshape(ops.swapaxes(chunks, 0, 1), (sequences, count * size, *rest))[:, :tokens]
