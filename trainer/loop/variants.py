"""Times an engine's ways of computing a step against each other, and keeps the fastest.

Which wins depends on the processor. They round differently, so a job keeps the one that it began
with, and a worker remembers it for the next job of the same kind.
"""

import hashlib
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gradrail._environment import processor

from ..engines.interface import Engine, StepInputs

# Timing takes another compilation and some steps, so it is only for a job that is long beside them.
_MIN_STEP_SECONDS, _MIN_COMPILATIONS, _MIN_STEPS = 0.02, 30, 500
_ROUNDS, _MIN_GAIN = 9, 1.05


def file_for(cache: Path | None, likeness: object) -> Path | None:
    """Returns where a worker keeps the choice for the jobs that are alike in this."""
    digest = hashlib.sha256(repr((processor(), likeness)).encode()).hexdigest()
    return cache and cache / f"variant-{digest}"


def fastest(
    make_engine: Callable[[str], Engine],
    variants: Sequence[str],
    inputs: StepInputs,
    steps: int,
    memory: Path | None,
) -> tuple[Engine, str]:
    """Returns an engine and its variant. The first stays unless another is clearly faster."""

    def seconds(engine: Engine) -> float:
        began = time.perf_counter()
        engine.dry_run(inputs)
        return time.perf_counter() - began

    with suppress(OSError, UnicodeError):
        if memory and (known := memory.read_text()) in variants:
            return make_engine(known), known
    usual = make_engine(variants[0])
    if steps < _MIN_STEPS:
        return usual, variants[0]
    compiling, each = seconds(usual), seconds(usual)
    if each < _MIN_STEP_SECONDS or steps * each < _MIN_COMPILATIONS * compiling:
        return usual, variants[0]

    engines, gains = {variants[0]: usual}, {variants[0]: _MIN_GAIN}
    for name in variants[1:]:
        seconds(other := engines.setdefault(name, make_engine(name)))
        gains[name] = statistics.median(seconds(usual) / seconds(other) for _ in range(_ROUNDS))
        print(
            f"Here a step with `{name}` is {gains[name]:.2f} times as fast as with `{variants[0]}`."
        )
    best = max(gains, key=gains.__getitem__)
    with suppress(OSError):
        if memory:
            memory.write_text(best)
    return engines[best], best
