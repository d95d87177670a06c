"""Lays examples of any length out in sequences of one length, and weighs their tokens."""

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..encoding import Array, Batch, Encoding, Random
from .fields import Form
from .formatting import Example

# What a sequence has for each of its places. `owner` is the index of the example there.
PLACE = np.dtype([(it, np.int32) for it in ("token", "position", "target", "is_scored", "owner")])


class Sequences:
    """A data set's examples. One with no token to score takes no room."""

    def __init__(self, examples: Sequence[Example], length: int, *, is_packed: bool) -> None:
        self.examples, self._length, self._is_packed = examples, length, is_packed
        self.sizes = np.array([max(len(it.tokens) - 1, 0) for it in examples])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, indices: Array, /) -> Array:
        return self.rows([[index] for index in indices])

    def groups(self, indices: Array) -> list[list[int]]:
        """Returns which examples share each sequence, by best-fit-decreasing packing."""
        usable = indices[self.sizes[indices] > 0]
        if not self._is_packed:
            return [[index] for index in usable.tolist()]
        shuffled = np.random.default_rng(0).permutation(usable)  # a file may be sorted by topic
        groups: list[list[int]] = []
        rooms: list[tuple[int, int]] = []  # each open group's free places and its number, sorted
        for index in shuffled[np.argsort(-self.sizes[shuffled], kind="stable")].tolist():
            size = int(self.sizes[index])
            if (place := bisect_left(rooms, (size, 0))) == len(rooms):
                rooms.append((self._length, len(groups)))
                groups.append([])
            room, number = rooms.pop(place)
            groups[number].append(index)
            if room > size:
                insort(rooms, (room - size, number))
        return groups

    def rows(self, groups: Sequence[Sequence[int]], length: int | None = None) -> Array:
        """Returns a sequence for each group, as an array of `PLACE`s. Padding is all zeros."""
        rows = np.zeros((len(groups), length or self._length), PLACE)
        for row, group in zip(rows, groups, strict=True):
            start = 0
            for index in group:
                (tokens, is_scored, _), size = self.examples[index], self.sizes[index]
                own, start = row[start : start + size], start + size
                own["token"], own["target"], own["is_scored"] = (
                    tokens[:-1],
                    tokens[1:],
                    is_scored[1:],
                )
                own["position"], own["owner"] = np.arange(size), index
        return rows


class SequenceEncoding(Encoding):
    kind: Literal["sequences"] = "sequences"
    form: Form
    """What most of the examples are, which says how a prompt is put to the model."""
    base: str
    """The pretrained model's commit, or the digest of its upload."""
    is_private: bool = False

    def encode(self, examples: Array, random: Random) -> Array:
        return np.ascontiguousarray(examples["token"])

    def batch(self, examples: Array, labels: Array | None, random: Random) -> Batch:
        """`examples` must be a whole global batch.

        An engine takes the mean over the sequences. With these weights that is the mean over the
        batch's scored tokens, however it is cut up. A private example may not depend on the others,
        so it has the mean over its own tokens.
        """
        counts = examples["is_scored"].sum(axis=1, keepdims=True)
        usual = np.maximum(counts, 1) if self.is_private else counts.mean() or 1
        places = scored_first(examples)
        ordered = np.take_along_axis(examples, places, axis=1)
        return {
            "tokens": self.encode(examples, random),
            "positions": np.ascontiguousarray(examples["position"]),
            "places": places,
            "targets": np.ascontiguousarray(ordered["target"]),
            "weights": (ordered["is_scored"] / usual).astype(np.float32),
        }

    def trial_batch(self, count: int, random: Random) -> Batch:
        return self.batch(np.zeros((count, *self.shape), PLACE), None, random)

    def inputs_of(self, batch: Mapping[str, Any]) -> Any:
        return batch["tokens"], batch["positions"]

    def meaning(self) -> dict[str, list[Any]]:
        return {"pretrained model": [self.base]}


def scored_first(rows: Array) -> Array:
    """Returns each sequence's places with the scored ones first, as only those need logits."""
    return np.argsort(-rows["is_scored"], axis=1, kind="stable").astype(np.int32)
