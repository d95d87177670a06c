"""Penalties on the critic's gradient with respect to its inputs."""

from collections.abc import Callable

from keras import ops

from ...core.state import Arrays, Tensor

# Inside the root, so that a zero input gradient has a derivative of zero and not NaN.
_NORM_EPSILON = 1e-12
Critic = Callable[[Tensor], Tensor]


def gradient_penalty(critic: Critic, real: Tensor, fake: Tensor, mixes: Tensor) -> Arrays:
    """Returns each example's metrics, at a point between it and its fake."""
    norms = ops.sqrt(_squared_norms(critic, mixes * real + (1 - mixes) * fake) + _NORM_EPSILON)
    return {"critic/input_grad_norm": norms, "penalty": ops.square(norms - 1)}


def zero_centred_penalty(critic: Critic, both: Tensor) -> Arrays:
    """`both` are the real examples, and then their fakes."""
    r1, r2 = ops.split(_squared_norms(critic, both), 2)
    return {"critic/r1": r1, "critic/r2": r2, "penalty": (r1 + r2) / 2}


def _squared_norms(critic: Critic, points: Tensor) -> Tensor:
    gradients = ops.grad(critic)(points)
    return ops.sum(ops.square(gradients), axis=tuple(range(1, len(points.shape))))
