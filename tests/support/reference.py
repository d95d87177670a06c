"""Ten SGD steps of every task and architecture, as commit 0e49cce trained them.

`reference.npz` holds each job's metrics as `JOB metrics/NAME`, and the weights after step 10 as
`JOB NETWORK/params` and `JOB NETWORK/ema`, joined in the order of the layers. Every engine must
reproduce them.
"""

import secrets
from pathlib import Path

import numpy as np

from gradrail._spec.documents import merge

from .jobs import JOBS, write_job
from .specs import AGREEMENT, tiny, tiny_classifier

FILE = Path(__file__).with_suffix(".npz")
PLUGIN = """
import keras
from keras.layers import BatchNormalization, Dense, Flatten, LeakyReLU, Reshape

def generator(latent, shape):
    hidden = [Dense(6, trainable=False), Dense(6), BatchNormalization()]
    return keras.Sequential([keras.Input((latent,)), *hidden, Dense(64, "tanh"), Reshape(shape)])

def critic(shape):
    hidden = [Flatten(), Dense(8, use_bias=False), BatchNormalization(), LeakyReLU()]
    return keras.Sequential([keras.Input(shape), *hidden, Dense(1, use_bias=False)])
"""
_PRIVATE = {"privacy": {"epsilon": 3, "examples": 1797, "noise_multiplier": 1}}
_CUSTOM = {"architecture": "custom", "name": "mine", "width": None, "depth": None}
_SPECS = {
    "mlp": tiny(),
    "weight_clipping": JOBS["weight_clipping"],
    "dcgan": JOBS["penalty"],
    "resnet": merge(JOBS["resnet"], {"clipping": None}),
    "table": merge(JOBS["table"], {"data": {"min_category_rows": 1}}),  # extremes are kept
    "custom": merge(JOBS["weight_clipping"], {"model": _CUSTOM}),
    "cnn": tiny_classifier(),
    "perceptron": tiny_classifier(model={"architecture": "mlp", "width": 16}),
    "lstm": JOBS["lstm"],
    "transformer": JOBS["transformer"],
    "private_dcgan": merge(JOBS["penalty"], _PRIVATE),
    "private_cnn": tiny_classifier(**_PRIVATE),
    "private_lstm": merge(JOBS["lstm"], _PRIVATE | {"data": {"tokens": "bytes"}}),
    "private_transformer": merge(JOBS["transformer"], _PRIVATE | {"data": {"tokens": "bytes"}}),
}
REFERENCE_JOBS = {
    name: merge(spec, AGREEMENT | {"checkpoints": {"every": 5}}) for name, spec in _SPECS.items()
}


def prepare(name, folder):
    """Returns the job's spec, the file that it uploads and its plugins."""
    spec, upload = REFERENCE_JOBS[name], None
    write_job(folder, spec)
    if path := spec["data"].get("path"):
        kind = "table" if path.endswith(".csv") else "text"
        upload = folder / path
        spec = merge(spec, {"data": {"path": None, "dataset": "0", "kind": kind}})
    (folder / "mine.py").write_text(PLUGIN)
    return spec, upload, [folder / "mine.py"]


def fix_secrets(monkeypatch):
    """Gives every private step the same batch and the same noise."""
    monkeypatch.setattr(secrets, "randbits", lambda _: 0)
    monkeypatch.setattr(secrets, "token_bytes", lambda count: (bytes(range(32)) * count)[:count])


def recorded(name):
    with np.load(FILE) as arrays:
        own = (key for key in arrays if key.startswith(f"{name} "))
        return {key.partition(" ")[2]: arrays[key] for key in own}
