"""What a GPU changes in TensorFlow and Keras, as far as a CPU can be made to show it."""

from contextlib import closing
from importlib import import_module

import numpy as np
import psutil
import pytest
import tensorflow as tf
from keras.layers import MaxPooling2D
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled

from gradrail._model_process import ModelProcess
from gradrail._protocol import WorkerConfig
from gradrail.trainer.check.job import JobUnderCheck
from gradrail.trainer.check.rehearsal import rehearse
from gradrail.trainer.failures import ending_for
from gradrail.trainer.models.predictors import DeterministicMaxPooling2D
from gradrail.trainer.results import text
from tests.support.jobs import JOBS, order_for
from tests.support.specs import tiny
from tests.support.training import Run

PLUGIN = """
import keras
from keras.layers import GRU, LSTM, Bidirectional, Dense, Flatten, MaxPooling2D, Reshape

def generator(shape, latent):
    layers = [Reshape((2, -1)), Bidirectional(LSTM(2)), Dense(64), Reshape(shape)]
    return keras.Sequential([keras.Input((latent,)), *layers])

def critic(shape, pooled=False):
    layers = [MaxPooling2D(), Flatten()] if pooled else [Reshape((2, -1)), GRU(2)]
    return keras.Sequential([keras.Input(shape), *layers, Dense(1)])
"""
CUSTOM = tiny(
    model={"architecture": "custom", "name": "mine", "width": None, "depth": None},
    lipschitz="weight_clipping",
)


@pytest.fixture
def worker_config(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return WorkerConfig(plugins=[tmp_path / "mine.py"])


@pytest.fixture(autouse=True)
def _keras_sees_a_gpu(monkeypatch):
    rnn = import_module("keras.src.backend.tensorflow.rnn")
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    yield
    disable_op_determinism()


def rehearsed(spec, folder, worker_config):
    order = order_for(folder, spec, replicas=1, worker_config=worker_config)
    return rehearse(order, JobUnderCheck(order))


@pytest.mark.parametrize(
    "name",
    ["lstm", *(pytest.param(n, marks=pytest.mark.long) for n in [*JOBS, "custom"] if n != "lstm")],
)
def test_every_task_runs_to_its_samples_beside_a_gpu_and_deterministically(
    name, tmp_path, worker_config
):
    found = rehearsed(JOBS.get(name, CUSTOM) | {"deterministic": True}, tmp_path, worker_config)
    is_private, last = "private" in name, "predicted" if "classifier" in name else "sampled"
    assert found.problem is None
    assert found.stages == ["evaluated"] * (not is_private) + [
        "exported",
        "saved",
        "restored",
        last,
    ]
    assert found.resumes_exactly is (None if is_private else True)
    assert is_op_determinism_enabled()


@pytest.mark.long
def test_check_fails_a_job_that_only_its_export_would_fail(tmp_path, worker_config, monkeypatch):
    monkeypatch.setattr(text, "disable_cudnn", lambda _: None)
    found = rehearsed(JOBS["lstm"], tmp_path, worker_config)
    assert found.stages == []
    assert found.problem.startswith("The job could not train, evaluate, export and save")
    assert "CudnnRNN" in found.problem


@pytest.mark.long
def test_a_layer_with_no_deterministic_form_is_refused_in_a_sentence(tmp_path, worker_config):
    spec = CUSTOM | {
        "deterministic": True,
        "model": CUSTOM["model"] | {"options": {"pooled": True}},
    }
    with pytest.raises(tf.errors.UnimplementedError) as raised:
        Run(spec, tmp_path, worker_config=worker_config)
    ending = ending_for(raised.value, tmp_path)
    assert (ending.outcome, "\n" in ending.message) == ("refused", False)
    assert ending.message.startswith("deterministic: GPU MaxPool gradient ops")


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_deterministic_pooling_has_the_usual_values_and_gradient_even_at_ties(padding):
    images = tf.constant(np.random.default_rng(0).integers(-3, 0, (2, 5, 6, 3)), tf.float32)
    found = []
    for kind in (MaxPooling2D, DeterministicMaxPooling2D):
        with tf.GradientTape() as tape:
            tape.watch(images)
            pooled = kind(2, 1, padding)(images)
        weights = tf.random.stateless_uniform(pooled.shape, [0, 0])
        found.append((pooled, tape.gradient(pooled, images, weights)))
    for usual, own in zip(*found, strict=True):
        np.testing.assert_allclose(own, usual, rtol=1e-6)


def test_sample_and_predict_see_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with closing(ModelProcess()) as model:
        assert psutil.Process(model._process.pid).environ()["CUDA_VISIBLE_DEVICES"] == "-1"
