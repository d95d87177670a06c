"""Regression on tables, points and pictures."""

import csv
import io
import zipfile

import keras
import numpy as np
import pytest
from PIL import Image

from gradrail._orders import PredictOrder
from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.documents import merge
from gradrail.trainer.data.inspection import inspect
from gradrail.trainer.data.sources import load_for_job
from gradrail.trainer.errors import InputError
from gradrail.trainer.results.orders import run_order
from tests.support.training import Run

RANDOM = np.random.default_rng(0)
AREA, TOWN = RANDOM.uniform(30, 200, 600).round(1), RANDOM.choice(["Aue", "Lohr"], 600)
PRICE = (3000 * AREA + 1e5 * (TOWN == "Aue") + RANDOM.normal(0, 5000, 600)).round()
SPEC = {"task": "regression", "data": {"dataset": "0"}, "steps": 300, "model": {"width": 32}}


def houses(path, **changed):
    columns = {"area": AREA, "town": TOWN, "price": PRICE} | changed
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def load(path, task="regression", **data):
    own = {"task": task, "code": {"dataset": "0"}, "data": {"dataset": "0", **data}}
    (path.parent / "dataset").unlink(missing_ok=True)
    (path.parent / "dataset").symlink_to(path)
    spec = parse_spec(own)
    return spec, load_for_job(spec, WorkerConfig(), path.parent, {"dataset": path.name})


def test_scores_and_predictions_are_in_the_labels_own_units(tmp_path):
    table = houses(tmp_path / "houses.csv", noise=np.random.default_rng(1).normal(size=600))
    data = {"kind": "table", "label": ["Price", "noise"]}
    run = Run(merge(SPEC, {"data": data}), tmp_path / "run", upload=table)
    folder, last = run.folder / "300", run.steps[-1]
    (folder / "dataset").symlink_to(table)
    out, names = tmp_path / "p.csv", {"dataset": table.name}
    run_order(PredictOrder(folder=folder, out=out, spec=run.spec, filenames=names))
    predicted = [float(row["predicted(Price)"]) for row in csv.DictReader(out.read_text().split())]
    held = np.random.default_rng(0).permutation(600)[:60]
    errors = (predicted - PRICE)[held]
    assert last["eval/target/Price/rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert last["eval/target/Price/mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    r2 = 1 - np.mean(errors**2) / PRICE[held].var()
    assert last["eval/target/Price/r2"] == pytest.approx(r2, abs=1e-4)
    assert r2 > 0.97
    verdict = run.ending.checkpoint.verdict
    assert (verdict.status, "the mean on `noise`" in verdict.message) == ("doubtful", True)


@pytest.mark.long
@pytest.mark.parametrize(("loss", "centre"), [("mse", 2.0), ("mae", 0.0), ("huber", 1.0)])
def test_each_loss_finds_its_own_centre_and_noise_is_not_taken_for_learning(tmp_path, loss, centre):
    """A fifth of the labels are 10 and the rest 0. Huber's loss bends at their deviation, 4."""
    x = np.random.default_rng(0).normal(size=(5000, 1))
    np.savez(path := tmp_path / "points.npz", x=x, y=10.0 * (np.arange(5000) % 5 == 0))
    changes = {"loss": loss, "model": {"depth": 0}, "batch_size": 512, "clipping": "none"}
    spec = merge(SPEC, changes | {"optimizer": {"learning_rate": 0.05}})
    run = Run(spec, tmp_path / "run", upload=path)
    predicted = keras.saving.load_model(run.folder / "300/model.keras")(x)
    assert np.mean(predicted) == pytest.approx(centre, abs=0.15)
    assert run.ending.checkpoint.verdict.status == "ruined"


def test_a_far_out_label_is_named_and_sets_no_scale(tmp_path):
    table = houses(tmp_path / "houses.csv", price=np.where(np.arange(600) == 7, 1e12, PRICE))
    spec, data = load(table, kind="table", label="price")
    assert data.encoding.targets[0].scale == pytest.approx(PRICE.std(), rel=0.01)
    assert data.labels_of(np.array([7])) == PRICE.max()
    assert (
        "houses.csv, line 9 (index 7): the label `price` is 1e+12" in inspect(spec, data)[0].message
    )


def test_a_column_that_is_the_label_in_other_units_is_named(tmp_path):
    [finding] = inspect(
        *load(houses(tmp_path / "h.csv", cents=PRICE * 100), kind="table", label="price")
    )
    assert finding.message.startswith("Column `cents` is the label in other words")


@pytest.mark.parametrize(
    ("price", "message"),
    [
        (TOWN, "does not hold numbers.*`task: classifier`"),
        (np.where(np.arange(600) == 3, "", PRICE.astype(str)), "row 5, .*is no number to predict"),
        (np.full(600, 7), "is always 7"),
    ],
)
def test_a_label_that_cannot_be_predicted_is_refused(tmp_path, price, message):
    with pytest.raises(InputError, match=message):
        load(houses(tmp_path / "houses.csv", price=price), kind="table", label="price")


def pictures(path, table=None, folder=lambda _: "all"):
    with zipfile.ZipFile(path, "w") as archive:
        for n in range(12):
            Image.new("L", (8, 8), 10 * n).save(content := io.BytesIO(), "PNG")
            archive.writestr(f"{folder(n)}/p{n}.png", content.getvalue())
        if table:
            archive.writestr("labels.csv", table)
    return path


@pytest.mark.parametrize("name", ["P{}.PNG", "all/p{}.png", "p{}"])
def test_pictures_take_their_numbers_from_a_table_among_them(tmp_path, name):
    table = "age;file\n" + "".join(f"{n},5;{name.format(n)}\n" for n in reversed(range(12)))
    _, data = load(pictures(tmp_path / "faces.zip", table), kind="images", label="age")
    np.testing.assert_equal(data.labels[:, 0], data.examples[:, 0, 0, 0] / 10 + 0.5)
    with pytest.raises(InputError, match=r"labels\.csv has no row for all/p0\.png"):
        load(
            pictures(tmp_path / "faces.zip", table.rsplit("0,5", 1)[0]), kind="images", label="age"
        )


def test_pictures_take_their_numbers_from_their_folders_or_say_what_is_missing(tmp_path):
    _, data = load(pictures(tmp_path / "faces.zip", folder=lambda n: n / 2), kind="images")
    np.testing.assert_equal(data.labels[:, 0], data.examples[:, 0, 0, 0] / 20)
    with pytest.raises(InputError, match=r"need numbers to predict\. Put a CSV file among them"):
        load(pictures(tmp_path / "faces.zip"), kind="images")


def test_a_custom_task_gets_whatever_labels_there_are(tmp_path):
    assert load(pictures(tmp_path / "flat.zip"), "custom", kind="images")[1].labels is None
    table = houses(tmp_path / "houses.csv")
    np.testing.assert_equal(load(table, "custom", kind="table", label="price")[1].labels, PRICE)
    towns = load(table, "custom", kind="table", label="town")[1]
    np.testing.assert_equal(np.array([*towns.encoding.classes])[towns.labels], TOWN)
