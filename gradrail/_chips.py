"""The generations of TPU, and how a slice of one is named."""

import math
import re
from typing import NamedTuple, Self

from .errors import SpecError


class Chip(NamedTuple):
    type_prefix: str
    counts_as: int
    """What one chip adds to an accelerator type's number: 2 where that number counts cores."""
    core_gib: int
    """The memory of one replica's device."""
    needs_jax: bool = False

    @property
    def core_bytes(self) -> int:
        return self.core_gib * 2**30

    def accelerator_type(self, chips: int) -> str:
        return f"{self.type_prefix}-{self.counts_as * chips}"


CHIPS = {
    "v2": Chip("v2", 2, 8),
    "v3": Chip("v3", 2, 16),
    "v4": Chip("v4", 2, 32),
    "v5e": Chip("v5litepod", 1, 16),
    "v5p": Chip("v5p", 2, 95),
    "v6e": Chip("v6e", 1, 32),
    "tpu7x": Chip("tpu7x", 2, 96, needs_jax=True),
}


class Topology(NamedTuple):
    name: str
    chip: Chip
    chips: int

    @classmethod
    def parse(cls, text: str) -> Self:
        name = text.strip().lower()
        generation, _, grid = name.partition(":")
        if generation not in CHIPS or not re.fullmatch(r"[1-9]\d?(x[1-9]\d?){1,2}", grid):
            raise SpecError.at(
                "--tpu",
                f"{text!r} is not a chip and a grid, such as v5e:2x2 or v4:2x2x1. "
                f"The chips are: {', '.join(CHIPS)}.",
            )
        return cls(name, CHIPS[generation], math.prod(map(int, grid.split("x"))))
