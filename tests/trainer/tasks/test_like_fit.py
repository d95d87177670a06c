"""Ordinary Keras models take the steps that `model.fit` would, on one replica and on three."""

from pathlib import Path

import keras
import numpy as np
import pytest

from gradrail._protocol import Assignment
from gradrail.trainer.data.batches import Epochs
from gradrail.trainer.loop.schedule import HyperparameterSchedule
from tests.support import architectures
from tests.support.training import Run, tensorflow_only

BATCH = 16
QUICK = ("regularised", "subclassed")
LARGE = ("vgg16", "mobilenet_v2", "resnet50")
# Untrained, these two magnify rounding so much that `fit` differs from itself by more than the
# bound after a second step, if a batch's rows are only put in another order.
STEPS_AND_RATES = {"mobilenet_v2": (1, 5e-5), "resnet50": (1, 5e-5)}
STEPS_AND_RATES |= {"vgg16": (3, 0.1)}  # its gradients begin tiny


def case(kind, replicas):
    is_quick = kind in QUICK and replicas == 3
    is_in_ci = kind not in LARGE and (replicas == 1 or kind == "depthwise")
    mark = pytest.mark.long if is_in_ci else pytest.mark.soak
    # On JAX, Keras's own `fit` drops what a layer assigns to a trainable weight. Gradrail keeps it.
    only = [tensorflow_only] * (kind == "spectral")
    return pytest.param(kind, replicas, marks=only if is_quick else [mark, *only])


@pytest.mark.parametrize(
    ("kind", "replicas"),
    [
        case(kind, n)
        for kind in architectures.KINDS
        if kind != "dropout"
        for n in ((1,) if kind in LARGE else (1, 3))
    ],
)
def test_the_first_steps_are_those_of_fit(kind, replicas, tmp_path):
    inputs, labels = architectures.dataset(kind)
    keras.utils.set_random_seed(1)
    shape = keras.tree.map_structure(lambda x: x.shape[1:], inputs)
    model = architectures.model(shape, architectures.CLASSES, kind)
    model(keras.tree.map_structure(lambda x: x[:1], inputs))
    model.save_weights(start := tmp_path / "start.weights.h5")
    first, (steps, rate) = model.get_weights(), STEPS_AND_RATES.get(kind, (3, 0.03))
    spec = {
        "task": "classifier",
        "code": {"dataset": "0"},
        "model": {"options": {"kind": kind}, "weights": {"dataset": "0"}},
        "data": {"holdout": 0},
        "optimizer": {"name": "sgd", "learning_rate": rate, "momentum": 0, "schedule": "constant"},
        "clipping": "none",
        "batch_size": BATCH,
        "steps": steps,
    }
    code = Path(architectures.__file__)
    run = Run(spec, tmp_path / "run", code=code, weights=start, replicas=replicas)

    order = Epochs(BATCH, HyperparameterSchedule(Assignment(spec=spec)).seed)
    rows = order.choose(1, steps, len(labels)).positions.ravel()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=kind not in LARGE)
    model.compile(keras.optimizers.SGD(rate), loss)
    given = keras.tree.map_structure(lambda x: x[rows], inputs), labels[rows]
    history = model.fit(*given, batch_size=BATCH, shuffle=False, verbose=0).history
    expected = model.get_weights()

    model.load_weights(run.folder / str(steps) / "model.weights.h5")
    assert max(np.abs(a - b).max() for a, b in zip(first, expected, strict=True)) > 1e-3
    assert np.mean(run.column("model/loss")) == pytest.approx(history["loss"][0], rel=1e-4)
    for weight, values in zip(model.weights, expected, strict=True):
        np.testing.assert_allclose(
            weight.numpy(), values, rtol=1e-4, atol=1e-4, err_msg=weight.path
        )
