"""Runs a decoder outside training, to score sequences and to write with a key-value cache.

All blocks share one compiled function, which compiles in a small part of the whole model's time.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ...core.state import Arrays, Tensor
from ...data.encoding import Array, Batch, Random
from .cross_entropy import TokenScores, logits_of, token_scores
from .decoder import Cache, visibility
from .loading import PretrainedDecoder

# Prompts are read this many tokens at a time, and the cache doubles, so few shapes are compiled.
_PROMPT_CHUNK, _FIRST_ROOM = 32, 256
# As in `transformers`, a token is drawn from this many of the likeliest.
_TOP_K = 50


class Inference:
    """Its methods take the value of every weight, by its path."""

    def __init__(self, network: PretrainedDecoder, compile: Callable[..., Any]) -> None:
        self._decoder, self._config, self._weights = (
            network.decoder,
            network.config,
            network.weights,
        )
        self._blocks = [f"{block.name}/" for block in network.decoder.blocks]
        self._of_first_block = [it for it in self._weights if it.startswith(self._blocks[0])]
        self._outside = [it for it in self._weights if not it.startswith(tuple(self._blocks))]

        def compiled(paths: list[str], function: Callable[..., Any]) -> Callable[..., Any]:
            def with_weights(values: list[Tensor], *arguments: Any) -> Any:
                with keras.StatelessScope(
                    [*zip(map(self._weights.get, paths), values, strict=True)]
                ):
                    return function(*arguments)

            found: Callable[..., Any] = compile(with_weights, xla=True)
            return found

        self._embed = compiled(self._outside, self._decoder.embed)
        self._block = compiled(self._of_first_block, self._run_block)
        self._score = compiled(self._outside, self._scores_of)
        self._logits = compiled(self._outside, self._logits_of)

    def scores(self, weights: Arrays, batch: Batch) -> TokenScores:
        """Scores the batch's `targets`, in their order."""
        x = self._through_blocks(weights, batch["tokens"], batch["positions"])
        given = batch["places"], batch["targets"], batch["weights"] > 0
        found = self._score([weights[it] for it in self._outside], x, *given)
        return TokenScores(*map(np.asarray, found))

    def logits(self, weights: Arrays, tokens: Array, positions: Array) -> Array:
        x = self._through_blocks(weights, tokens, positions)
        return np.asarray(self._logits([weights[it] for it in self._outside], x))

    def generate(
        self,
        weights: Arrays,
        prompts: Sequence[Sequence[int]],
        most: int,
        stops: Collection[int],
        temperature: float = 0.0,
        random: Random | None = None,
    ) -> list[list[int]]:
        """Continues each prompt up to one of `stops`, `most` tokens or the end of the context."""
        longest = max(map(len, prompts))
        most = min(most, self._config.max_position_embeddings - longest + 1)
        width = longest + -longest % _PROMPT_CHUNK
        tokens, positions = np.zeros((2, len(prompts), width), np.int32)
        for row, prompt in enumerate(prompts):  # padded in front, so that all end at one place
            tokens[row, -len(prompt) :], positions[row, -len(prompt) :] = prompt, range(len(prompt))
        caches = self._empty_caches(len(prompts))
        for start in range(0, width, _PROMPT_CHUNK):
            part = np.s_[:, start : start + _PROMPT_CHUNK]
            x = self._through_blocks(weights, tokens[part], positions[part], caches)

        answers: list[list[int]] = [[] for _ in prompts]
        is_open, last = np.ones(len(prompts), bool), positions[:, -1:]
        for number in range(1, most + 1):
            logits = self._logits([weights[it] for it in self._outside], np.asarray(x)[:, -1:])
            chosen = _choose(np.asarray(logits)[:, 0], temperature, random)
            is_open &= ~np.isin(chosen, [*stops])
            for row in np.flatnonzero(is_open).tolist():
                answers[row].append(int(chosen[row]))
            if number == most or not is_open.any():
                break
            x = self._through_blocks(weights, chosen[:, None], last + number, caches)
        return answers

    def _through_blocks(
        self, weights: Arrays, tokens: Array, positions: Array, caches: list[Cache] | None = None
    ) -> Tensor:
        """Replaces each of the `caches` by one that has these tokens too."""
        x, angles = self._embed([weights[it] for it in self._outside], tokens, positions)
        filled, room = 0, tokens.shape[1]
        if caches:
            filled, room = int(caches[0].filled), caches[0].keys.shape[2]
            if filled + tokens.shape[1] > room:
                caches[:], room = map(_doubled, caches), 2 * room
        windows = [*map(self._config.window, range(len(self._blocks)))]
        masks = {it: np.asarray(visibility(positions, room, filled, it)) for it in set(windows)}
        for number, name in enumerate(self._blocks):
            own = [weights[name + it.removeprefix(self._blocks[0])] for it in self._of_first_block]
            x, cache = self._block(
                own, x, masks[windows[number]], angles, caches and caches[number]
            )
            if caches:
                caches[number] = cache
        return x

    def _empty_caches(self, count: int) -> list[Cache]:
        shape = count, self._config.key_heads, _FIRST_ROOM, self._config.head_size
        zeros = np.zeros(shape, self._decoder.norm.compute_dtype)
        return [Cache(zeros, zeros, np.zeros((), np.int32))] * len(self._blocks)

    def _run_block(self, x: Tensor, visible: Tensor, angles: Any, cache: Cache | None) -> Any:
        return self._decoder.blocks[0](x, visible=visible, angles=angles, cache=cache)

    def _scores_of(self, x: Tensor, places: Tensor, targets: Tensor, needed: Tensor) -> TokenScores:
        hidden = ops.take_along_axis(self._decoder.norm(x), places[:, :, None], axis=1)
        return token_scores(hidden, self._decoder.output_table, targets, needed)

    def _logits_of(self, x: Tensor) -> Tensor:
        return logits_of(self._decoder.norm(x), self._decoder.output_table)


def _doubled(cache: Cache) -> Cache:
    keys, values = (ops.concatenate([it, ops.zeros_like(it)], axis=2) for it in cache[:2])
    return Cache(keys, values, cache.filled)


def _choose(logits: Array, temperature: float, random: Random | None) -> Array:
    logits = np.nan_to_num(logits)
    if temperature and random:
        least = np.sort(logits)[:, -min(_TOP_K, logits.shape[1]), None]
        noisy = logits + temperature * random.gumbel(size=logits.shape)
        logits = np.where(logits >= least, noisy, -np.inf)
    return np.asarray(logits.argmax(axis=1), np.int32)
