"""Tiny DINOv2 models with random weights, and images for them. It needs only NumPy.

`benchmarks/images/peer.py` records what `transformers` makes of them.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RECORDED = Path(__file__).with_suffix(".npz")
SMALL = "facebook/dinov2-small"
_TINY = {"model_type": "dinov2", "hidden_size": 24, "num_hidden_layers": 2}
_TINY |= {"num_attention_heads": 3, "image_size": 70}
CONFIGS = {"tiny": _TINY, "swiglu": _TINY | {"use_swiglu_ffn": True}}
# Models and the sides that they are given: smaller than their own, the same, and larger.
CASES = [("tiny", 28), ("tiny", 70), ("swiglu", 98), (SMALL, 224)]


def some_images():
    """Four oblong colour images, which are smooth as photographs are."""
    walks = np.random.default_rng(0).normal(size=(4, 30, 36, 3)).cumsum(axis=1).cumsum(axis=2)
    return (128 + 4 * walks).clip(0, 255).astype(np.uint8)


def write_model(folder, name="tiny", **changes):
    folder.mkdir(parents=True)
    config, random, width = CONFIGS[name], np.random.default_rng(0), _TINY["hidden_size"]
    mlp = {"mlp.fc1": (96, width), "mlp.fc2": (width, 96)}
    if name == "swiglu":
        mlp = {"mlp.weights_in": (128, width), "mlp.weights_out": (width, 64)}
    own = {f"attention.attention.{it}": (width, width) for it in ("query", "key", "value")}
    own |= {"attention.output.dense": (width, width), "norm1": (width,), "norm2": (width,), **mlp}
    blocks = [f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])]
    layers = {f"{block}.{layer}": shape for block in blocks for layer, shape in own.items()}
    layers |= {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    shapes = {f"{layer}.weight": shape for layer, shape in layers.items()}
    shapes |= {f"{layer}.bias": shape[:1] for layer, shape in layers.items()}
    shapes |= {f"{block}.layer_scale{n}.lambda1": (width,) for block in blocks for n in (1, 2)}
    shapes |= {"embeddings.cls_token": (1, 1, width), "embeddings.mask_token": (1, width)}
    shapes["embeddings.position_embeddings"] = 1, 26, width
    weights = {
        key: np.float32(
            random.normal("lambda" in key or ("norm" in key and "weight" in key), 0.1, it)
        )
        for key, it in shapes.items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
