"""A conditional job's files, and the samples that can be drawn from them."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from gradrail._orders import SampleOrder
from gradrail._spec import parse_spec
from gradrail.trainer.engines import load_backend
from gradrail.trainer.errors import InputError
from gradrail.trainer.results.orders import run_order
from gradrail.trainer.tasks import make_task
from tests.support.data import light_and_dark, read_builtin, write_zip
from tests.support.specs import tiny
from tests.support.training import Run

SPEC = tiny(
    data={"builtin": None, "dataset": "0", "kind": "images", "conditional": True, "holdout": 0.2},
    model={"width": 64},
    lipschitz={"weight": 0.1},
    optimizer={"schedule": "linear"},
    steps=600,
    eval={"every": 200},
    checkpoints={"every": 300},
)
pytestmark = pytest.mark.xdist_group("results")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return Run(SPEC, folder, upload=write_zip(folder / "pets.zip", light_and_dark(60)))


@pytest.fixture
def sample(run, tmp_path):
    def draw(name, count, seed=0, label=None):
        order = {"count": count, "seed": seed, "label": label, "spec": run.spec}
        run_order(SampleOrder(folder=run.folder / "600", out=tmp_path / name, **order))
        return tmp_path / name

    return draw


def brightness(images):
    return images.mean(axis=(1, 2, 3))


def test_samples_are_of_the_class_that_was_asked_for(run, sample):
    light = brightness(np.load(sample("a.npy", 1203, label="LIGHT")))
    dark = brightness(np.load(sample("a.npy", 107, label="dark")))
    assert dark.max() < 128 < light.min()
    assert (dark.mean(), light.mean()) == pytest.approx((31.5, 223.5), abs=10)
    samples, labels = (np.load(run.folder / f"600/{name}.npy") for name in ("samples", "labels"))
    np.testing.assert_array_equal(np.where(brightness(samples) > 128, "light", "dark"), labels)


def test_a_seed_fixes_the_samples_and_the_jobs_own_gives_those_of_its_result(run, sample):
    own = np.load(run.folder / "600/samples.npy")
    np.testing.assert_allclose(np.load(sample("a.npy", 600)), own[:600], atol=1e-3)
    assert not np.allclose(np.load(sample("b.npy", 600, seed=1)), own[:600], atol=1)


def test_a_picture_has_room_for_any_number_of_images(sample):
    assert Image.open(sample("a.PNG", 7)).size == (630, 630)
    assert Image.open(sample("a.png", 1)).size == (640, 640)


@pytest.mark.parametrize(
    ("name", "count", "label", "message"),
    [
        ("a.csv", 5, None, "can be saved as .npy, .png"),
        ("a.png", 10**7, None, "One picture holds at most"),
        ("a.npy", 5, "lihgt", "Did you mean `light`"),
    ],
)
def test_an_order_that_cannot_be_met_says_why(sample, name, count, label, message):
    with pytest.raises(InputError, match=message):
        sample(name, count, label=label)


@pytest.mark.long
def test_plain_keras_loads_the_model_and_takes_a_class_by_its_number(run):
    program = (
        "import sys, keras, numpy as np; model = keras.saving.load_model('model.keras');"
        "dark, light = np.array(model([np.zeros((2, 4)), np.array([0, 1])]));"
        "assert dark.mean() < 85 < 170 < light.mean(); assert 'gradrail' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=run.folder / "600", check=True)


def test_an_evaluated_checkpoint_has_a_score_and_every_evaluation_a_frame(run):
    scores = {step: saved.score for step, saved in run.saved.items()}
    first, second, last = (run.steps[n - 1]["eval/frechet_pixels"] for n in (200, 400, 600))
    best_so_far = {200: first} | ({400: second} if second < first else {})
    assert scores == {0: None, 300: None, 600: last} | best_so_far
    assert Image.open(run.folder / "300/progress.png").width == 348
    assert Image.open(run.folder / "600/progress.png").width == 3 * 348


def test_a_critic_that_has_learnt_the_training_set_by_heart_is_seen_to():
    data = read_builtin("digits")
    known = {image.tobytes() for image in data.encoding.encode(data.examples[data.training], None)}

    def critic(images, labels):
        return np.array([3.0 if it.tobytes() in known else 1.0 for it in np.array(images)])

    task = make_task(parse_spec(tiny()), data, None, load_backend().compile)
    metrics = task._reporter.evaluate(task.networks["generator"].initial, critic).metrics
    assert (metrics["eval/critic_overfit"], metrics["eval/critic_gap"]) == (2, 0)


def test_a_fork_onto_other_classes_is_refused(run, tmp_path):
    files = {name.replace("dark", "dim"): content for name, content in light_and_dark().items()}
    upload = write_zip(tmp_path / "other.zip", files)
    with pytest.raises(
        InputError, match=r"with the classes \['dark'\], and this data has \['dim'\]"
    ):
        Run(SPEC, tmp_path, after=(run, 300), inherited=True, upload=upload)
