"""Refuses a network that no worker could hold, before any memory is spent on it."""

import math
from collections.abc import Sequence

from gradrail.errors import SpecError

from . import Spec
from .classifier import Cnn, Perceptron
from .language_model import Lstm, Transformer
from .networks import Dcgan, Mlp, R3gan, Resnet
from .tabular import AnyOrder

# With Adam, this many take about 28 GB on every replica: 4 bytes each for the gradient, and for the
# weight and its two moments both before and after an update. `benchmarks/memory.py` measures it.
MAX_WEIGHTS = 1_000_000_000


def check_size(spec: Spec, shape: Sequence[int] = ()) -> None:
    """Raises if a network has too many weights. `shape` is one example's, if it is known."""
    if (least := least_weights(spec, shape or spec.data.size or ())) > MAX_WEIGHTS:
        raise SpecError.at(
            "model",
            f"has at least {least:,} weights in one network, more than the limit of "
            f"{MAX_WEIGHTS:,}. Use a smaller `width` or `depth`.",
        )


def least_weights(spec: Spec, shape: Sequence[int]) -> int:
    """Returns a lower bound on the largest network's weight count, or 0 for a custom network.

    Only the large kernels are counted.
    """
    inputs, sides = math.prod(shape), shape[:2] or (1, 1)
    match model := spec.model:
        case Mlp() | Perceptron() | AnyOrder() if model.depth:
            return inputs * model.width + (model.depth - 1) * model.width**2
        case Lstm():
            return 4 * model.width * (model.embedding + (2 * model.depth - 1) * model.width)
        case Transformer():
            return 12 * model.depth * model.width**2
        case Dcgan() | Cnn():
            depth = model.depth or math.ceil(math.log2(max(sides) / 8))
            return sum(32 * (model.width * 2**level) ** 2 for level in range(depth - 1))
        case Resnet():
            return 18 * (model.depth or 1) * model.width**2
        case R3gan():
            return 4 * model.blocks * model.width**2
    return 0
