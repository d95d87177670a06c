"""Arrays that are slow to compute, kept in the worker's cache folder."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from gradrail._formats import DAMAGE

from .encoding import Array


def cached_arrays(path: Path, compute: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """Reads the `.npz` file or, if it is missing or damaged, computes the arrays and saves them."""
    with suppress(OSError, ValueError, *DAMAGE), np.load(path, allow_pickle=False) as file:
        with suppress(OSError):  # the worker drops the files that were used longest ago
            os.utime(path)
        return dict(file)
    arrays, partial = compute(), path.with_suffix(f".{secrets.token_hex(4)}.npz")
    with suppress(OSError):  # without a cache the next attempt is only slower
        np.savez(partial, allow_pickle=False, **arrays)
        partial.replace(path)
    return arrays
