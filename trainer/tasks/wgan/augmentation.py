"""Distorts the images that the critic sees, in ways that the generator's gradient can pass through.

A step first draws each example's transform, as a few arrays. Applying one is then only matrix
multiplication: it can be differentiated twice, and needs no gather, whose gradient a GPU sums in
no fixed order.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from keras import ops

from ...core.objective import Inputs, StepRng
from ...core.state import Tensor

# The names of a transform's arrays begin with this, among a network's inputs.
PREFIX = "transform/"
# The mean sign of a real score minus a fake's that adaptive augmentation steers towards.
TARGET_SIGN = 0.6
# Its strength can rise by 1 in this many images. Above the limit, samples would learn the
# distortions (Karras et al. 2020, section 2.3).
_IMAGES_TO_ADAPT, MAX_STRENGTH = 100_000, 0.8
_MAX_SHIFT, _CUTOUT = 1 / 8, 1 / 2
Shape = Sequence[int]


def next_strength(strength: Tensor, sign: Tensor, batch_size: int) -> Tensor:
    """Near the target the change shrinks to 0, so that no rounding error can turn it around."""
    direction = ops.clip(10 * (sign - TARGET_SIGN), -1, 1)
    return ops.clip(strength + direction * batch_size / _IMAGES_TO_ADAPT, 0, MAX_STRENGTH)


def draw_diffaugment(rng: StepRng, batches: int, shape: Shape) -> Inputs:
    """Draws changes of colour, a translation and a cutout (Zhao et al. 2020)."""
    draws = _each(rng.uniform("diffaugment", batches, [7]))
    brightness, saturation, contrast = next(draws) - 0.5, 2 * next(draws), next(draws) + 0.5
    grey, colours, is_colour = _colour_space(shape[2])
    moves, holes = [], []
    for side in shape[:2]:
        places = ops.arange(side, dtype="float32")[:, None]
        moves.append(_sampling(places + _whole_shift(next(draws), side), side, 1.0))
        size = round(side * _CUTOUT)
        start = ops.floor(next(draws) * (side + 1 - size % 2)) - size // 2
        holes.append(ops.cast(ops.logical_and(places >= start, places < start + size), "float32"))
    return _named(
        colours=contrast * (grey + saturation * (colours - grey)) + np.diag(1 - is_colour),
        offset=brightness * is_colour,
        mean_weight=(1 - contrast) * is_colour,
        rows=moves[0],
        columns=moves[1],
        kept=(1 - holes[0] * ops.swapaxes(holes[1], 2, 3))[..., None],
    )


def draw_adaptive(rng: StepRng, batches: int, shape: Shape, strength: Tensor) -> Inputs:
    """Draws changes of geometry and colour, each with the probability `strength`.

    They are those of Karras et al. 2020, apart from rotation by any angle.
    """
    gates = _each(ops.cast(rng.uniform("adaptive/gate", batches, [11]) < strength, "float32"))
    uniform = _each(rng.uniform("adaptive/uniform", batches, [6]))
    normal = _each(rng.normal("adaptive/normal", batches, [7]))

    def factor(octaves: float) -> Tensor:
        return ops.exp(next(gates) * next(normal) * octaves * math.log(2))

    def coin() -> Tensor:
        return next(gates) * ops.floor(2 * next(uniform))

    # A quarter turn is a flip and a transposition. An oblong image takes only half turns.
    is_square, is_mirrored = shape[0] == shape[1], coin()
    turns = next(gates) * ops.floor(4 * next(uniform))
    turns = turns if is_square else 2 * ops.floor(turns / 2)
    flips = ops.floor(turns / 2), ops.floor((turns + 1) / 2) + is_mirrored
    zoom, stretch, is_shifted, is_nudged = factor(0.2), factor(0.2), next(gates), next(gates)
    moves = []
    for side, flip, step in zip(shape[:2], flips, (zoom * stretch, zoom / stretch), strict=True):
        middle = (side - 1) / 2
        centred = (ops.arange(side, dtype="float32")[:, None] - middle) * (1 - 2 * ops.mod(flip, 2))
        shift = is_shifted * _whole_shift(next(uniform), side)
        shift += is_nudged * next(normal) * side * _MAX_SHIFT
        weights = _sampling(_reflected(middle + centred * step + shift, side), side, step)
        moves.append(weights / ops.sum(weights, axis=3, keepdims=True))

    grey, colours, is_colour = _colour_space(shape[2])
    brightness, contrast = next(gates) * next(normal) * 0.2, factor(0.5)
    luma, hue = contrast * (1 - 2 * coin()), next(gates) * next(uniform) * 2 * math.pi
    turn = ops.cos(hue) * (colours - grey) + ops.sin(hue) * _quarter_turn_of_hue(shape[2])
    return _named(
        colours=luma * grey + contrast * factor(1) * turn + np.diag(1 - is_colour),
        offset=luma * brightness * is_colour,
        rows=moves[0],
        columns=moves[1],
        **({"is_transposed": ops.mod(turns, 2)[..., None]} if is_square else {}),
    )


def augmented(images: Tensor, inputs: Inputs) -> Tensor:
    """Applies each example's transform, if `inputs` have any."""
    own = {name.removeprefix(PREFIX): it for name, it in inputs.items() if name.startswith(PREFIX)}
    if not own:
        return images
    _, height, width, channels = images.shape
    pixels, offset = ops.reshape(images, (-1, height * width, channels)), own["offset"]
    if "mean_weight" in own:
        offset += own["mean_weight"] * ops.mean(pixels[..., :3], axis=(1, 2), keepdims=True)
    x = (pixels * own["colours"] if channels == 1 else pixels @ own["colours"]) + offset
    x = own["rows"] @ ops.reshape(x, (-1, height, width * channels))
    x = ops.swapaxes(ops.reshape(x, (-1, height, width, channels)), 1, 2)
    x = own["columns"] @ ops.reshape(x, (-1, width, height * channels))
    transposed = ops.reshape(x, (-1, width, height, channels))
    x = ops.swapaxes(transposed, 1, 2)
    if "is_transposed" in own:
        x = ops.where(own["is_transposed"] > 0, transposed, x)
    return x * own["kept"] if "kept" in own else x


def _named(**arrays: Tensor) -> Inputs:
    return {PREFIX + name: array for name, array in arrays.items()}


def _each(draws: Tensor) -> Iterator[Tensor]:
    """Yields the last axis's numbers as [batches, examples, 1, 1], ready to scale a matrix."""
    return (draws[:, :, index, None, None] for index in range(draws.shape[2]))


def _whole_shift(uniform: Tensor, side: int) -> Tensor:
    most = math.floor(side * _MAX_SHIFT + 0.5)
    return ops.floor(uniform * (2 * most + 1)) - most


def _sampling(sources: Tensor, side: int, step: Tensor) -> Tensor:
    """Returns the matrix that interpolates a line of pixels at `sources`, with 0 outside it.

    Where the sources are more than a pixel apart the filter widens, to prevent aliasing.
    """
    distances = ops.abs(sources - ops.arange(side, dtype="float32"))
    return ops.maximum(1 - distances / ops.maximum(step, 1.0), 0)


def _reflected(places: Tensor, side: int) -> Tensor:
    last = max(side - 1, 1)
    return ops.minimum(last - ops.abs(ops.mod(places, 2 * last) - last), side - 1)


def _colour_space(channels: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the projections onto grey and onto all colours, and which channels are colours.

    A fourth channel is not one, and keeps its values.
    """
    is_colour = (np.arange(channels) < 3).astype(np.float32)
    return np.outer(is_colour, is_colour) / is_colour.sum(), np.diag(is_colour), is_colour


def _quarter_turn_of_hue(channels: int) -> Tensor:
    matrix = np.zeros((channels, channels), np.float32)
    if channels >= 3:
        matrix[:3, :3] = np.cross(np.eye(3), np.full(3, 3**-0.5))
    return matrix
