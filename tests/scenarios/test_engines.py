"""A worker of each engine on one server."""

import numpy as np
import pytest

from gradrail._protocol import STATE_FILE
from tests.support.specs import AGREEMENT, tiny
from tests.support.training import read_arrays

# Each initialiser draws in another way, and frozen weights are built again and not stored.
FROZEN = """
import keras
from keras.layers import BatchNormalization, Dense, Dropout, Flatten

def model(shape, outputs):
    kinds = ("glorot_uniform", "he_normal", "random_normal", "orthogonal")
    frozen = [Dense(31, "tanh", kernel_initializer=it, trainable=False) for it in kinds]
    rest = [Dense(16), BatchNormalization(), Dropout(0.2), Dense(outputs)]
    return keras.Sequential([keras.Input(shape), Flatten(), *frozen, *rest])
"""
ENGINES = ("tensorflow", "jax")


@pytest.mark.parametrize("kind", ["wgan", "custom"])
def test_either_engines_checkpoint_forks_on_both_and_they_update_it_alike(cluster, tmp_path, kind):
    client = cluster.start_server()
    for engine in ENGINES:
        cluster.start_worker("--engine", engine, "--allow-code")
    (code := tmp_path / "frozen.py").write_text(FROZEN)
    own = {"task": "classifier", "data": {"builtin": "digits"}, "code": {"path": str(code)}}
    spec = tiny(**AGREEMENT) if kind == "wgan" else own | AGREEMENT

    def finished(job, engine):
        job = client.wait(job)
        assert (job.state, job.engine) == ("succeeded", engine), job.reason
        content = client._server.send("GET", f"/jobs/{job.id}/files/{STATE_FILE}").content
        return {name: it for name, it in read_arrays(content).items() if "/params/" in name}

    def assert_alike(one, other, start):
        apart, moved = (
            np.linalg.norm(np.concatenate([np.ravel(one[name] - it[name]) for name in one]))
            for it in (other, start)
        )
        assert apart < 1e-4 * moved

    parents = [client.submit(spec | {"resources": {"engine": it}}) for it in ENGINES]
    starts = [*map(finished, parents, ENGINES)]
    for parent, start in zip(parents, starts, strict=True):
        forks = [client.fork(parent, {"resources": {"engine": it}}) for it in ENGINES]
        assert_alike(*map(finished, forks, ENGINES), start)
    for name in ("loss", "grad_norm"):
        metric = f"{'critic' if kind == 'wgan' else 'model'}/{name}"
        one, other = ([step[metric] for step in client.metrics(it)] for it in parents)
        np.testing.assert_allclose(one, other, rtol=1e-4)
    assert client.export_model(parents[1], tmp_path / "m.onnx", "onnx", on="worker").exists()
