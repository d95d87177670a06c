import csv
import json
import shutil

import keras
import numpy as np
import pytest
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

from gradrail import SpecError
from gradrail._orders import PredictOrder
from gradrail._spec import parse_spec
from gradrail._spec.uploads import DATASET_FILE
from gradrail.trainer.errors import InputError
from gradrail.trainer.evaluation import classes
from gradrail.trainer.results.orders import run_order
from tests.support.data import light_and_dark, noise, picture, write_zip
from tests.support.specs import tiny_classifier
from tests.support.training import Run

UPLOAD = {"builtin": None, "dataset": "0"}


def predict(run, path):
    folder = run.folder / str(run.steps[-1]["step"])
    shutil.copy(path, folder / DATASET_FILE)
    names = {DATASET_FILE: path.name}
    run_order(PredictOrder(folder=folder, out=folder / "p.csv", spec=run.spec, filenames=names))
    return list(csv.DictReader((folder / "p.csv").read_text().splitlines()))


def test_pictures_are_scored_on_a_separate_set_by_the_names_of_their_classes(tmp_path):
    upload = write_zip(tmp_path / "train.zip", light_and_dark(40))
    # Of another size, and with `Light` sorted before `dark`. A quarter are in the wrong folder.
    files = {n.replace("light", "Light"): p for n, p in light_and_dark(12, side=20).items()}
    files |= {f"dark/odd{n}.png": picture(noise(8, 8) | 224) for n in range(4)}
    spec = tiny_classifier(
        data={**UPLOAD, "kind": "images"}, eval={"data": {"dataset": "1"}}, steps=200
    )
    run = Run(spec, tmp_path / "run", upload=upload, public=write_zip(tmp_path / "t.zip", files))
    assert (run.steps[-1]["accuracy"], run.steps[-1]["eval/accuracy"]) == (1, 0.75)
    assert run.steps[-1].keys() - {"step"} == set(parse_spec(spec).metric_names())

    (one := tmp_path / "=one.png").write_bytes(picture(noise(30, 40, 3) // 4))
    [row] = predict(run, one)
    assert (row["file"], row["predicted"]) == ("'=one.png", "dark")
    assert float(row["p(dark)"]) == pytest.approx(1 - float(row["p(light)"]), abs=1e-5)


def test_a_table_is_learnt_and_new_rows_may_be_untidy(tmp_path):
    sizes = np.random.default_rng(0).random(300) * 10
    rows = [f"{s:.2f},{'ab'[n % 2]},{int((s > 5) != n % 2)}" for n, s in enumerate(sizes)]
    (upload := tmp_path / "t.csv").write_text("\n".join(["size,group,y", *rows]))
    data, model = {**UPLOAD, "kind": "table", "label": "Y"}, {"architecture": "mlp", "width": 32}
    run = Run(tiny_classifier(data=data, model=model, steps=600), tmp_path / "run", upload=upload)
    assert run.steps[-1]["eval/accuracy"] > 0.9
    (new := tmp_path / "new.csv").write_text("Group;id;size\nA;7;9,5\nb;8;9,5\nb;9;-4\nnew;0;\n")
    found = predict(run, new)
    assert [row["example"] for row in found] == ["1", "2", "3", "4"]
    assert [row["predicted"] for row in found[:3]] == ["1", "0", "1"]


def test_a_rare_class_that_is_never_found_is_ruined_and_class_weights_find_it(tmp_path):
    random = np.random.default_rng(0)
    labels = (random.random(20_000) < 0.01).astype(int)
    points = random.normal(size=(20_000, 2)) + 0.9 * labels[:, None]
    np.savez(upload := tmp_path / "p.npz", x=points, y=labels)
    model = {"architecture": "mlp", "depth": 1}
    spec = tiny_classifier(
        data={**UPLOAD, "kind": "points", "holdout": 0.4}, model=model, steps=600, batch_size=256
    ) | {"optimizer": {"learning_rate": 0.02}}
    plain, weighted = (
        Run(spec | {"class_weight": weight}, tmp_path / str(weight), upload=upload)
        for weight in (None, "balanced")
    )
    verdict = plain.saved[600].verdict
    assert (verdict.status, "hardly ever finds the class `1`" in verdict.message) == (
        "ruined",
        True,
    )
    assert plain.steps[-1]["eval/accuracy"] > 0.98
    assert weighted.saved[600].verdict.status == "good"

    folder, held_out = weighted.folder / "600", np.random.default_rng(0).permutation(20_000)[:8000]
    chances = np.asarray(keras.saving.load_model(folder / "model.keras")(points[held_out]))
    truth, predicted, last = labels[held_out], chances.argmax(axis=1), weighted.steps[-1]
    confusion = json.loads((folder / "confusion.json").read_text())
    assert confusion == {
        "classes": ["0", "1"],
        "counts": metrics.confusion_matrix(truth, predicted).tolist(),
    }
    assert last["eval/balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    assert last["eval/auc"] == pytest.approx(metrics.roc_auc_score(truth, chances[:, 1]), abs=1e-4)
    weights = compute_class_weight("balanced", classes=np.arange(2), y=labels)[truth]
    losses = -np.log(chances[np.arange(8000), truth])
    assert last["eval/loss"] == pytest.approx((weights * losses).mean(), rel=1e-4)


def test_the_auc_of_several_classes_with_ties_is_scikit_learns():
    random = np.random.default_rng(0)
    labels, scores = random.integers(4, size=200), random.integers(1, 4, (200, 4))
    scores = scores / scores.sum(axis=1, keepdims=True)
    expected = metrics.roc_auc_score(labels, scores, multi_class="ovr")
    assert classes.auc(labels, scores).mean == pytest.approx(expected)


@pytest.mark.parametrize("given", ["heavy", {"a": -1}, [1, 2], {"a": True}])
def test_class_weights_of_another_form_are_refused_with_the_right_ones(given):
    with pytest.raises(SpecError, match=r"class_weight: .* Write `balanced`, or classes"):
        parse_spec(tiny_classifier(class_weight=given))


def test_a_class_weight_for_an_unknown_class_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="class_weight: the data has no class 'ten'"):
        Run(tiny_classifier(class_weight={"ten": 2, 3: 2}), tmp_path)


def test_the_best_evaluation_is_saved_between_checkpoints_and_layers_are_sampled(tmp_path):
    optimizer = {"learning_rate": 0.03, "schedule": "constant"}
    guard = {"layer_stats_every": 7}
    run = Run(
        tiny_classifier(eval={"every": 2}, optimizer=optimizer, steps=60, guard=guard), tmp_path
    )
    losses = {int(step["step"]): step["eval/loss"] for step in run.steps[1::2]}
    records = [step for step in losses if all(losses[step] < losses[s] for s in range(2, step, 2))]
    assert len(records) < len(losses)
    assert [*run.saved] == sorted({0, *records, 60})
    samples = [sample for block in run.of("block") for sample in block.layer_samples]
    assert [sample.step for sample in samples] == [1, *range(7, 60, 7)]
    for sample in samples:
        assert [*sample.layers] == ["model/conv_1", "model/hidden_1", "model/output"]
        norm = np.hypot.reduce([stats.grad_norm for stats in sample.layers.values()])
        assert norm == pytest.approx(run.steps[sample.step - 1]["model/grad_norm"], rel=1e-3)
