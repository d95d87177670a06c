"""DP-SGD (Abadi et al. 2016): clip each example's gradient, sum them, and add noise to the sum.

The engine computes the examples' gradients, and draws the secret noise.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType

from keras import ops, tree

from .objective import Inputs, Loss
from .state import Arrays, Tensor

# On a CPU, this many examples' gradients stay in the cache while they are clipped and summed.
CPU_EXAMPLES = 32
_MAX_GRADIENT_VALUES = 2**27
# For a kernel, the two vectors of each example whose outer product is that example's gradient.
OuterProducts = Mapping[str, tuple[Tensor, Tensor]]


def examples_at_once(params: Arrays, *limits: int | None) -> int:
    """Returns how many examples' gradients of these weights a replica may hold at a time."""
    size = sum(math.prod(weight.shape) for weight in params.values())
    return min(filter(None, [max(_MAX_GRADIENT_VALUES // size, 1), *limits]))


def clip_and_sum(
    example_gradients: Arrays,
    is_counted: Tensor,
    max_norm: Tensor,
    products: OuterProducts = MappingProxyType({}),
) -> Arrays:
    """Returns the sum of the counted examples' gradients, each clipped to a norm of `max_norm`.

    Examples lie along the first axis. A gradient that is not finite counts as zero, because a
    skipped update would reveal that its example was in the batch. The gradients in `products` are
    never formed, since an outer product's norm is that of its vectors multiplied (Goodfellow 2015).
    """

    def squared_norms(rows: Tensor) -> Tensor:
        return ops.sum(ops.square(rows), axis=1)

    count = is_counted.shape[0]
    rows = {name: ops.reshape(each, (count, -1)) for name, each in example_gradients.items()}
    squares = [squared_norms(left) * squared_norms(right) for left, right in products.values()]
    norms = ops.sqrt(sum([*map(squared_norms, tree.flatten(rows)), *squares]))
    is_kept = ops.logical_and(is_counted, ops.isfinite(norms))[:, None]
    factors = max_norm / ops.maximum(norms, max_norm)[:, None]
    return {
        name: ops.reshape(
            ops.sum(ops.where(is_kept, rows[name] * factors, 0.0), axis=0), gradient.shape[1:]
        )
        for name, gradient in example_gradients.items()
    } | {
        name: ops.transpose(ops.where(is_kept, left, 0.0))
        @ ops.where(is_kept, right * factors, 0.0)
        for name, (left, right) in products.items()
    }


def leftovers_of_a_blank(loss: Loss, examples: Inputs) -> tuple[Arrays, Arrays]:
    """Returns the layer state and the weights that a pass over a blank example sets.

    A private network's layers update their state so, and it can then hold nothing private.
    """
    if not loss.variables[loss.network].layer_state:
        return {}, {}
    blank = tree.map_structure(lambda rows: ops.zeros_like(rows[:1]), examples)
    _, layer_state, assigned_params = loss(loss.params, blank)
    return layer_state, assigned_params


def add_dp_noise(
    clipped_sum: Arrays, noise: Arrays, max_norm: Tensor, noise_multiplier: float, batch_size: int
) -> Arrays:
    """Returns the private mean gradient, given the sum over all replicas and standard normal noise.

    `batch_size` is the expected one. The number of examples that were sampled is secret.
    """
    deviation = max_norm * noise_multiplier
    return {
        name: (total + deviation * noise[name]) / batch_size for name, total in clipped_sum.items()
    }
