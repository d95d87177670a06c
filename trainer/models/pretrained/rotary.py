"""Rotary positions (Su et al. 2021), and the ways of stretching them to a longer context."""

import math
from typing import Literal

import numpy as np
from keras import ops
from pydantic import BaseModel, PositiveFloat

from ...core.state import Tensor
from ...data.encoding import Array

# The cosines and sines of each position's angles, as [sequences, 1, tokens, half a head].
Angles = tuple[Tensor, Tensor]


class Rotary(BaseModel):
    rope_type: Literal["default", "dynamic", "linear", "llama3", "yarn"]
    """`dynamic` changes nothing within the model's own context, which a job never passes."""
    rope_theta: PositiveFloat = 10_000.0
    factor: PositiveFloat = 1.0
    original_max_position_embeddings: PositiveFloat
    partial_rotary_factor: Literal[1] = 1
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    beta_slow: PositiveFloat = 1.0
    beta_fast: PositiveFloat = 32.0
    truncate: bool = True
    attention_factor: float | None = None
    mscale: None = None

    def angles(self, positions: Tensor, head_size: int) -> Angles:
        turned = ops.cast(positions, "float32")[:, None, :, None] * self._frequencies(head_size)
        scale = 1.0
        if self.rope_type == "yarn":
            scale = self.attention_factor or 1 + max(math.log(self.factor), 0) / 10
        return scale * ops.cos(turned), scale * ops.sin(turned)

    def _frequencies(self, head_size: int) -> Array:
        """Slow ones are divided by `factor`, fast ones are kept, and those between are mixed."""
        pairs = np.arange(head_size // 2, dtype=np.float32)
        plain = 1 / np.float32(self.rope_theta) ** (2 * pairs / head_size)
        turns = plain * self.original_max_position_embeddings / math.tau
        kept: Array | float = float(self.rope_type != "linear")
        if self.rope_type == "llama3":
            kept = np.interp(turns, (self.low_freq_factor, self.high_freq_factor), (0, 1))
        elif self.rope_type == "yarn":  # Peng et al. 2023
            pairs_per_nat = head_size / (2 * math.log(self.rope_theta))
            first, last = (
                pairs_per_nat * math.log(turns[0] / it) for it in (self.beta_fast, self.beta_slow)
            )
            if self.truncate:
                first, last = math.floor(first), math.ceil(last)
            kept = np.interp(pairs, (max(first, 0), min(last, head_size - 1) + 1e-9), (1, 0))
        return np.asarray(plain * (kept + (1 - kept) / self.factor), np.float32)


def rotate(heads: Tensor, angles: Angles) -> Tensor:
    """Turns each pair of features, of which one lies in each half of a head."""
    (cos, sin), (first, second) = angles, ops.split(ops.cast(heads, "float32"), 2, axis=-1)
    turned = ops.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return ops.cast(turned, heads.dtype)
