"""What both engines judge by a job's size."""

import math
from collections.abc import Sequence

from gradrail._spec import Spec
from gradrail._spec.networks import Mlp

# The multiplications in a pass over a batch at which two threads are as fast as one.
_WORTH_TWO_THREADS = 5_000_000


def suits_one_thread(spec: Spec, example_shape: Sequence[int]) -> bool:
    """True for a small MLP, as sharing its multiplications takes longer than doing them."""
    if not isinstance(model := spec.model, Mlp):
        return False
    weights = model.width * (math.prod(example_shape) + (model.depth - 1) * model.width)
    return weights * spec.batch_size < _WORTH_TWO_THREADS
