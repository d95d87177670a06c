"""A user's own model, loss and data, through the whole loop."""

from pathlib import Path

import keras
import numpy as np
import pytest

from gradrail._orders import PredictOrder, SampleOrder
from gradrail._protocol import WorkerConfig
from gradrail._spec.documents import merge, read_document
from gradrail.trainer.results.orders import run_order
from tests.support.specs import AGREEMENT, untimed
from tests.support.training import Run, assert_runs_agree

EXAMPLES = Path(__file__).parents[3] / "examples/own-model"
SHORT = AGREEMENT | {"code": {"path": None, "dataset": "0"}, "checkpoints": {"every": 5}}
HEAD = "import keras\nimport numpy as np\nfrom keras import layers, ops\n"
POINTS = """
def dataset():
    x = np.random.default_rng(0).normal(size=(400, 6))
    return x, x[:, 0] * x[:, 1] + x[:, 2]
"""
DENSE = """
def model(shape, outputs=1):
    hidden = layers.Dense(16, "relu", name="hidden"), layers.Dropout(0.2)
    return keras.Sequential([keras.Input(shape), *hidden, layers.Dense(outputs, name="last")])
"""
SQUARED = """
def loss(model, inputs, labels):
    return ops.square(model(inputs)[:, 0] - labels)
"""


@pytest.fixture
def train(tmp_path):
    """Takes the parts of a module, changes to the spec, and arguments of `Run`."""

    def train(*parts, spec=None, **more):
        folder = tmp_path / str(len([*tmp_path.iterdir()]))
        folder.mkdir()
        (code := folder / "mine.py").write_text("".join([HEAD, *parts]))
        whole = merge({"task": "custom", "code": {"dataset": "0"}}, spec or SHORT)
        return Run(whole, folder / "run", code=code, **more)

    return train


def order_for(run, out, **names):
    folder = run.folder / str(run.steps[-1]["step"])
    for name, path in {"code": (run.folder / "code").resolve(), **names}.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(path)
    filenames = {"code": "mine.py"} | {name: path.name for name, path in names.items()}
    allowed = WorkerConfig(allow_code=True)
    given = {"spec": run.spec, "filenames": filenames, "worker_config": allowed}
    return {"folder": folder, "out": out, **given}


@pytest.mark.long
@pytest.mark.parametrize("name", ["regression", "autoencoder", "vae", "diffusion"])
def test_an_example_agrees_on_1_and_4_replicas_and_resumes_bit_for_bit(name, tmp_path, capsys):
    spec, code = merge(read_document(EXAMPLES / f"{name}.yaml"), SHORT), EXAMPLES / f"{name}.py"
    assert len(code.read_text().splitlines()) < 60
    alone, shared = (Run(spec, tmp_path / str(n), code=code, replicas=n) for n in (1, 4))
    assert all(alone.column("model/clipped"))
    assert_runs_agree(shared, alone)
    assert "computes all of the batch" not in capsys.readouterr().out
    resumed = Run(spec, tmp_path / "resumed", code=code, replicas=4, after=(shared, 5))
    assert untimed(resumed.steps) == untimed(shared.steps[5:])
    np.testing.assert_equal(resumed.state(10), shared.state(10))


@pytest.mark.long
def test_a_contrastive_loss_sees_the_whole_batch_on_every_replica(train, capsys):
    loss = """
def loss(model, inputs, labels):
    one, other = (model(inputs + 0.1 * keras.random.normal(ops.shape(inputs))) for _ in range(2))
    return -ops.diagonal(ops.log_softmax(one @ ops.transpose(other)))
"""
    parts = POINTS, DENSE.replace("outputs=1", "outputs=4"), loss
    assert_runs_agree(train(*parts, replicas=3), train(*parts))
    assert "mixes the examples of a batch, so each replica" in capsys.readouterr().out


@pytest.mark.long
@pytest.mark.parametrize("changes", [{"micro_batch_size": 7}, {"xla": False}])
def test_dropout_is_the_same_however_the_batch_is_computed(train, changes):
    parts = POINTS, DENSE, SQUARED
    assert_runs_agree(train(*parts, spec=SHORT | changes, replicas=2), train(*parts))


@pytest.mark.long
def test_regularisers_that_the_loss_adds_itself_count_once(train):
    model = DENSE.replace('name="hidden"', 'name="hidden", kernel_regularizer="l2"')
    own = SQUARED.replace("labels)\n", "labels) + sum(model.losses)\n")
    added, itself = train(POINTS, model, SQUARED), train(POINTS, model, own)
    assert added.steps[0]["regularization"] > 0.05
    assert "regularization" not in itself.steps[0]
    np.testing.assert_allclose(itself.column("model/loss"), added.column("model/loss"), rtol=1e-5)


def test_items_reach_the_loss_unchanged_and_their_random_changes_repeat(train):
    module = """
class Items:
    def __len__(self):
        return 200

    def __getitem__(self, index):
        inputs = {"bytes": np.full(3, index, np.uint8), "noise": np.random.normal(size=2)}
        return inputs, (index / 2, [index, -index])

def dataset():
    return Items()

def model(shape):
    assert shape == {"bytes": (3,), "noise": (2,)}
    return keras.Sequential([layers.Dense(1)])

def loss(model, inputs, labels):
    assert inputs["bytes"].dtype == "uint8"
    index, (half, both) = ops.cast(inputs["bytes"][:, 0], "float32"), labels
    wrong = ops.abs(index - 2 * half) + ops.abs(ops.cast(both[:, 1], "float32") + index)
    return {"loss": ops.square(model(inputs["noise"]) - 1), "wrong": wrong, "index": index}
"""
    run = train(module)
    assert (set(run.column("wrong")), run.steps[-1]["eval/wrong"]) == ({0}, 0)
    assert 50 < np.mean(run.column("index")) < 150
    assert untimed(train(module, after=(run, 5)).steps) == untimed(run.steps[5:])


def test_a_held_out_infinity_does_not_ruin_the_scores(train, capsys):
    held = np.random.default_rng(0).permutation(400)[0]
    run = train(
        POINTS.replace("    return", f"    x[{held}, 3] = np.inf\n    return"), DENSE, SQUARED
    )
    assert 0 < run.steps[-1]["eval/loss"] < 10
    assert "1 held-out examples have no finite loss" in capsys.readouterr().out


LEARNING = {"steps": 300, "optimizer": {"learning_rate": 0.01}, "data": {"holdout": 0.4}}


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after", "status", "words"),
    [
        ("", "", "good", "It has learnt: on held-out data its loss is"),
        ("labels)\n", "labels) - 1000\n", "good", "It has learnt"),
        ("x[:, 0] * x[:, 1] + x[:, 2]", "x[::-1, 2] + 5", "ruined", "another's label"),
        (
            'name="hidden"',
            'name="hidden", bias_initializer=keras.initializers.Constant(-50)',
            "ruined",
            "learnt nothing",
        ),
    ],
)
def test_a_custom_loss_is_judged(train, before, after, status, words):
    run = train((POINTS + DENSE + SQUARED).replace(before, after), spec=LEARNING)
    verdict = run.ending.checkpoint.verdict
    assert (verdict.status, words in verdict.message) == (status, True), verdict.message


@pytest.mark.long
def test_a_vae_whose_latent_has_collapsed_is_ruined(train):
    code = (
        (EXAMPLES / "vae.py").read_text().replace("reconstruction + kl", "reconstruction + 50 * kl")
    )
    run = train(code, spec={"data": {"builtin": "digits"}, "steps": 800})
    verdict = run.ending.checkpoint.verdict
    assert (verdict.status, verdict.message[:20]) == ("ruined", "It ignores its input")


@pytest.mark.long
def test_a_bad_example_of_a_dataset_is_named_with_its_layer(train):
    data = POINTS.replace("    return", "    x[123, 3] = np.inf\n    return")
    run = train(data, DENSE, SQUARED, spec=SHORT | {"data": {"holdout": 0}}, replicas=2)
    found = run.of("diagnosed")[0].diagnosis
    assert (found.cause, found.layer) == ("data", "hidden")
    assert (found.examples[0].index, found.examples[0].source) == (123, "dataset(), index 123")


@pytest.mark.long
def test_a_private_custom_loss_learns_and_reports_nothing_of_its_examples(train):
    privacy = {"privacy": {"epsilon": 50, "examples": 400}, "steps": 100}
    loss = SQUARED.replace("return ", "e = ") + '    return {"loss": e, "error": e}\n'
    run = train(POINTS, DENSE, loss, spec=privacy | {"optimizer": {"learning_rate": 0.03}})
    assert not {"error", "model/loss"} & run.steps[-1].keys()
    x = np.random.default_rng(1).normal(size=(500, 6))
    predicted = keras.saving.load_model(run.folder / "100/model.keras")(x)[:, 0]
    assert np.corrcoef(predicted, x[:, 0] * x[:, 1] + x[:, 2])[0, 1] > 0.6


@pytest.mark.long
def test_a_classifier_with_its_own_loss_predicts_as_its_export_does(train, tmp_path):
    module = """
def model(shape, outputs):
    return keras.Sequential([layers.Flatten(), layers.Dense(outputs, "softmax")])

def loss(model, inputs, labels, smoothing=0.0):
    wanted = ops.one_hot(labels, 10)
    return keras.losses.categorical_crossentropy(wanted, model(inputs), label_smoothing=smoothing)
"""
    from sklearn.datasets import load_digits

    spec = {"task": "classifier", "data": {"builtin": "digits"}, "steps": 300}
    run = train(module, spec=spec | {"model": {"options": {"smoothing": 0.5}}})
    last = run.steps[-1]
    assert (last["eval/accuracy"] > 0.85, last["accuracy"] > 0.8, last["eval/loss"] > 1.6) == (
        True,
    ) * 3
    np.save(new := tmp_path / "new.npy", images := load_digits().images[:20])
    run_order(PredictOrder(**order_for(run, tmp_path / "p.csv", dataset=new)))
    chances = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1)[:, 2:]
    exported = keras.saving.load_model(run.folder / "300/model.keras")
    np.testing.assert_allclose(chances, exported(images[..., None]), atol=1e-5)


@pytest.mark.long
def test_a_language_model_of_ones_own_writes_text(train, tmp_path):
    module = """
def model(shape, outputs):
    causal = layers.Conv1D(32, 3, padding="causal", activation="relu")
    return keras.Sequential([layers.Embedding(outputs, 16), causal, layers.Dense(outputs)])
"""
    (text := tmp_path / "text.txt").write_text("the quick brown fox\n" * 200)
    spec = {"task": "language_model", "data": {"dataset": "0"}, "steps": 200}
    run = train(module, spec=spec | {"model": {"sequence_length": 16}}, upload=text)
    assert run.ending.checkpoint.verdict.status == "good"
    order = order_for(run, out := tmp_path / "out.txt")
    run_order(SampleOrder(**order, count=9, seed=0, prompt="the quick ", temperature=0))
    assert out.read_text() == "the quick brown fox"


@pytest.mark.long
def test_own_samples_follow_the_seed_and_are_in_the_datas_units(train, tmp_path):
    run = train(
        (EXAMPLES / "vae.py").read_text(), spec={"data": {"builtin": "digits"}, "steps": 200}
    )

    def draw(seed):
        run_order(SampleOrder(**order_for(run, tmp_path / "s.npy"), count=300, seed=seed))
        return np.load(tmp_path / "s.npy")

    samples = draw(0)
    np.testing.assert_allclose(samples[:64], np.load(run.folder / "200/samples.npy"), atol=1e-4)
    assert len(np.unique(samples.reshape(300, -1), axis=0)) == 300
    assert not np.allclose(samples, draw(1))
    assert (samples.min() >= 0, samples.max() <= 16, 4 < samples.mean() < 6) == (True,) * 3
