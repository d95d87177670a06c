"""DINOv2 (Oquab et al. 2023), as a function from images to their features. It is never trained."""

import hashlib
import math
from functools import cached_property
from typing import Literal

import numpy as np
from keras import ops
from pydantic import BaseModel

from ...core.state import Arrays, Tensor
from ...data.encoding import Array
from ...data.pretrained import PretrainedFiles
from .config import Activation, Depth, Size, checked, settings_of
from .layers import ACTIVATIONS, attend, split_heads

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PATCHES, _POSITIONS = "embeddings.patch_embeddings.projection", "embeddings.position_embeddings"
_CLASS_TOKEN = "embeddings.cls_token"


class Dinov2Config(BaseModel):
    hidden_size: Size = 768
    num_hidden_layers: Depth = 12
    num_attention_heads: Size = 12
    mlp_ratio: float = 4
    hidden_act: Activation = "gelu"
    layer_norm_eps: float = 1e-6
    image_size: Size = 224
    patch_size: Literal[14] = 14
    num_channels: Literal[3] = 3
    qkv_bias: Literal[True] = True
    use_swiglu_ffn: bool = False


class Dinov2:
    def __init__(self, files: PretrainedFiles, side: int) -> None:
        """Checks the model's files at once, and reads its weights when they are first needed."""
        self.config = config = checked(files, Dinov2Config, settings_of(files, ("dinov2",)))
        if config.hidden_size % config.num_attention_heads:
            raise files.problem("has a number of heads in its config.json that does not fit.")
        self._patches = side // config.patch_size
        self._readers = {
            name: files.reader([name, f"dinov2.{name}"], shape)  # the second is in a classifier
            for name, shape in _weight_shapes(config).items()
        }

    @cached_property
    def weights(self) -> Arrays:
        """Matrices are [inputs, outputs], and the position embeddings suit the images' size."""
        found = {name: read().astype(np.float32) for name, read in self._readers.items()}
        kernel = found[f"{_PATCHES}.weight"]
        found[f"{_PATCHES}.weight"] = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
        found[_POSITIONS] = _resized_positions(found[_POSITIONS], self._patches)
        return {n: ops.convert_to_tensor(it.T if it.ndim == 2 else it) for n, it in found.items()}

    @cached_property
    def fingerprint(self) -> bytes:
        """Differs between any two models that could give different features."""
        digest = hashlib.sha256(self.config.model_dump_json().encode())
        for weight in self.weights.values():
            digest.update(np.asarray(weight).tobytes())
        return digest.digest()

    def features(self, weights: Arrays, images: Tensor) -> Tensor:
        """Returns the normalised class token of each 8-bit RGB image."""

        def linear(name: str, x: Tensor) -> Tensor:
            flat = ops.reshape(x, (-1, x.shape[-1])) @ weights[f"{name}.weight"]
            return ops.reshape(flat + weights[f"{name}.bias"], (*x.shape[:-1], -1))

        def norm(name: str, x: Tensor) -> Tensor:
            x -= ops.mean(x, axis=-1, keepdims=True)
            x *= ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + config.layer_norm_eps)
            return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def mlp(name: str, x: Tensor) -> Tensor:
            if not config.use_swiglu_ffn:
                return linear(
                    f"{name}.fc2", ACTIVATIONS[config.hidden_act](linear(f"{name}.fc1", x))
                )
            gate, values = ops.split(linear(f"{name}.weights_in", x), 2, axis=-1)
            return linear(f"{name}.weights_out", ops.silu(gate) * values)

        config, count = self.config, images.shape[0]
        x = ops.cast(images, "float32") / 255
        x = (x - ops.array(_IMAGENET_MEAN)) / ops.array(_IMAGENET_DEVIATION)
        x = ops.reshape(x, (count, *(self._patches, config.patch_size) * 2, 3))
        x = linear(_PATCHES, ops.reshape(ops.swapaxes(x, 2, 3), (count, self._patches**2, -1)))
        x = ops.concatenate([ops.repeat(weights[_CLASS_TOKEN], count, axis=0), x], axis=1)
        x += weights[_POSITIONS]
        head_size = config.hidden_size // config.num_attention_heads
        for block in (f"encoder.layer.{n}" for n in range(config.num_hidden_layers)):
            normed = norm(f"{block}.norm1", x)
            queries, keys, values = (
                split_heads(linear(f"{block}.attention.attention.{name}", normed), head_size)
                for name in ("query", "key", "value")
            )
            mixed = linear(f"{block}.attention.output.dense", attend(queries, keys, values, None))
            x += weights[f"{block}.layer_scale1.lambda1"] * mixed
            x += weights[f"{block}.layer_scale2.lambda1"] * mlp(
                f"{block}.mlp", norm(f"{block}.norm2", x)
            )
        return norm("layernorm", x[:, 0])


def _weight_shapes(config: Dinov2Config) -> dict[str, tuple[int, ...]]:
    width, patch = config.hidden_size, config.patch_size
    inner = int(width * config.mlp_ratio)
    mlp = {"mlp.fc1": (inner, width), "mlp.fc2": (width, inner)}
    if config.use_swiglu_ffn:
        inner = 8 * math.ceil(int(inner * 2 / 3) / 8)
        mlp = {"mlp.weights_in": (2 * inner, width), "mlp.weights_out": (width, inner)}
    attention = ("attention.query", "attention.key", "attention.value", "output.dense")
    in_a_block = {f"attention.{name}": (width, width) for name in attention} | mlp
    blocks = [f"encoder.layer.{n}" for n in range(config.num_hidden_layers)]
    layers: dict[str, tuple[int, ...]] = {_PATCHES: (width, 3, patch, patch), "layernorm": (width,)}
    for block in blocks:
        layers |= {f"{block}.{name}": shape for name, shape in in_a_block.items()}
        layers |= {f"{block}.norm{n}": (width,) for n in (1, 2)}
    return {
        _CLASS_TOKEN: (1, 1, width),
        _POSITIONS: (1, 1 + (config.image_size // patch) ** 2, width),
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
        **{f"{block}.layer_scale{n}.lambda1": (width,) for block in blocks for n in (1, 2)},
    }


def _resized_positions(positions: Array, patches: int) -> Array:
    """The first position is the class token's, and the rest are a square grid."""
    known = math.isqrt(positions.shape[1] - 1)
    matrix, grid = _bicubic(known, patches), positions[0, 1:].reshape(known, known, -1)
    resized = np.einsum("yh,xw,hwc->yxc", matrix, matrix, grid, optimize=True)
    return np.hstack([positions[:, :1], resized.reshape(1, patches**2, -1)], dtype=np.float32)


def _bicubic(old: int, new: int) -> Array:
    """Returns the matrix of PyTorch's bicubic resizing, whose kernel is not Pillow's or Keras's."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d < 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.asarray(np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)]))
