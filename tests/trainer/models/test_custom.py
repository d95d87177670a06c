"""An operator's own networks."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import keras
import numpy as np
import pytest

from gradrail._orders import SampleOrder
from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail.trainer.engines import load_backend
from gradrail.trainer.errors import InputError
from gradrail.trainer.results.orders import run_order
from gradrail.trainer.tasks import make_task
from gradrail.trainer.user_code.loading import load_module
from tests.support.data import read_builtin
from tests.support.specs import tiny, untimed
from tests.support.training import Run

EXAMPLE = Path(__file__).parents[3] / "examples/own-data/normalised.py"
TEMPLATE = """
import keras
import tensorflow as tf
from keras.layers import *

class Double(Layer):
    def call(self, x):
        return 2 * x

def generator(latent, shape):
    return keras.Sequential([Input((latent,)), {generator}, Dense(64, "tanh"), Reshape(shape)])

def critic(shape, width=8):
    hidden = [Flatten(), Dense(width, use_bias=False), {critic}, LeakyReLU()]
    return keras.Sequential([Input(shape), *hidden, Dense({scores}, use_bias=False)])
"""


def model(name="mine", **more):
    return {"architecture": "custom", "name": name, "width": None, "depth": None, **more}


@pytest.fixture
def plugin(tmp_path):
    def write(generator="Identity()", critic="Identity()", scores=1):
        path = Path(mkdtemp(dir=tmp_path)) / "mine.py"  # a process imports each path only once
        path.write_text(TEMPLATE.format(generator=generator, critic=critic, scores=scores))
        return WorkerConfig(plugins=[path])

    return write


def build(worker_config, **changes):
    spec = parse_spec(tiny(**{"model": model(), **changes}))
    return make_task(
        spec,
        read_builtin("digits", conditional=spec.data.conditional),
        load_module(spec, worker_config, Path(), {}),
        load_backend().compile,
    )


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"critic": "BatchNormalization(name='bn')"}, r"has batch normalisation \(`bn`\).*penalty"),
        ({"critic": "keras.Sequential([BatchNormalization()])"}, "has batch normalisation"),
        ({"critic": "Lambda(lambda x: x - tf.reduce_mean(x, 0))"}, "mixes the examples of a batch"),
        ({"generator": "Lambda(lambda x: x + tf.random.normal([4]))"}, "cannot be repeated"),
        ({"scores": 2}, r"critic of `mine` gives \(2,\) for an example, and should give \(1,\)"),
    ],
)
def test_networks_that_cannot_be_trained_as_promised_are_refused(plugin, layers, message):
    with pytest.raises(InputError, match=message):
        build(plugin(**layers))


def test_what_the_functions_do_not_take_is_named(plugin):
    with pytest.raises(InputError, match=r"model\.options\.wdth: .* It has: width"):
        build(plugin(), model=model(options={"wdth": 3}))
    with pytest.raises(InputError, match="unexpected keyword argument 'classes'"):
        build(plugin(), data={"conditional": True})
    critic = build(plugin(), model=model(options={"width": 3})).networks["critic"]
    assert critic.initial.params["dense/kernel"].shape == (64, 3)


def test_an_entry_point_registers_networks(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "acme_networks.py")
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gradrail.networks]\nacme = acme_networks\n")
    with pytest.raises(InputError, match="No networks are registered as `acme`"):
        build(WorkerConfig(), model=model("acme"))
    monkeypatch.syspath_prepend(tmp_path)
    assert build(WorkerConfig(), model=model("acme")).networks[
        "generator"
    ].keras_model.output_shape == (
        None,
        8,
        8,
        1,
    )


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"generator": "BatchNormalization()"}, "generator of `mine` has batch normalisation"),
        ({"generator": "Lambda(lambda x: x - x[:1])"}, "generator of `mine` mixes the examples"),
    ],
)
def test_a_batch_that_cannot_be_cut_refuses_micro_batches(plugin, layers, cause):
    with pytest.raises(InputError, match=f"micro_batch_size: The {cause}"):
        build(plugin(**layers), micro_batch_size=8)


@pytest.mark.long
def test_spectral_normalisation_is_carried_resumes_exactly_and_is_exported(plugin, tmp_path):
    layer = "SpectralNormalization(Dense(4, name='inner'), name='sn')"
    given = {"worker_config": plugin(f"Rescaling(3), {layer}", layer)}
    run = Run(tiny(model=model(), steps=20, checkpoints={"every": 10}), tmp_path / "run", **given)
    resumed = Run(run.spec, tmp_path / "resumed", after=(run, 10), **given)
    assert untimed(resumed.steps) == untimed(run.steps[10:])
    state = run.state(20)
    *_, [top, *_] = np.linalg.svd(state["critic/params/sn/inner/kernel"])
    assert abs(state["critic/layer_state/sn/vector_u"][0] @ top) == pytest.approx(1, abs=1e-2)
    exported = keras.saving.load_model(run.folder / "20/model.keras").layers[1].get_layer("sn")
    assert np.linalg.norm(exported.layer.kernel.numpy(), 2) == pytest.approx(1, abs=0.02)


def test_an_exported_batch_norm_has_its_statistics_and_own_layers_need_the_plugin(plugin, tmp_path):
    worker_config = plugin("Double(), Rescaling(1, 5), BatchNormalization(name='bn')")
    task, out = build(worker_config), tmp_path / "s.npy"
    task.export({name: net.initial for name, net in task.networks.items()}, tmp_path)
    order = {"folder": tmp_path, "out": out, "count": 2000, "seed": 0, "spec": tiny(model=model())}
    with pytest.raises(InputError, match="Pass their file with --plugin"):
        run_order(SampleOrder(**order))
    run_order(SampleOrder(**order, worker_config=worker_config))
    np.testing.assert_allclose(np.load(out), np.load(tmp_path / "samples.npy"), atol=1e-5)
    exported = task._reporter._export.model
    [norm] = [
        n for n in exported.layers[1].layers if isinstance(n, keras.layers.BatchNormalization)
    ]
    np.testing.assert_allclose(
        [norm.moving_mean, norm.moving_variance], [[5] * 4, [4] * 4], rtol=0.2
    )
    assert norm.momentum == 0.99


def test_a_generator_that_ignores_its_latent_raises_mode_collapse(plugin, tmp_path):
    spec = tiny(model=model(), steps=20, eval={"every": 10})
    run = Run(spec, tmp_path / "run", worker_config=plugin("Rescaling(0, 1)"))
    assert [(alert.kind, alert.step) for alert in run.alerts] == [("mode_collapse", 10)]
    assert run.ending.outcome == "finished"


PRIVATE = {"privacy": {"epsilon": 3, "examples": 1797}, "lipschitz": "weight_clipping"}


def test_with_privacy_a_layer_that_couples_examples_is_refused(plugin):
    with pytest.raises(InputError, match="may affect no gradient but its own"):
        build(plugin(critic="BatchNormalization()"), **PRIVATE)
    # Its state follows from the weights alone.
    assert not any(build(plugin(critic="SpectralNormalization(Dense(4))"), **PRIVATE).coupling)


@pytest.mark.long
def test_a_private_critic_may_have_dropout(plugin, tmp_path):
    spec = tiny(model=model(), steps=2, critic_steps=1, **PRIVATE)
    run = Run(spec, tmp_path / "run", worker_config=plugin("BatchNormalization()", "Dropout(0.5)"))
    assert (run.ending.outcome, run.column("skipped")) == ("finished", [0, 0])
