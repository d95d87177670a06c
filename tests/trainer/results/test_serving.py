"""Predictions for JSON rows, and exports, against the model's own outputs."""

import json
import shutil

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf

from gradrail._orders import ExportOrder, PredictOrder, SampleOrder
from gradrail._protocol import WorkerConfig
from gradrail.trainer.errors import InputError
from gradrail.trainer.results.orders import run_order
from tests.support.data import verses
from tests.support.specs import tiny, tiny_classifier, tiny_language_model, tiny_tabular
from tests.support.training import Run

pytestmark = pytest.mark.xdist_group("serving")
FORMATS = ["zip", pytest.param("onnx", marks=pytest.mark.long)]
GELU = """
import keras

def model(shape, outputs):
    layers = [keras.layers.Dense(8, activation="gelu"), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input(shape), *layers])
"""


def orders(count):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Größe (cm)": random.normal(170, 9, count).round(3),
            "paid": np.where(random.random(count) < 0.4, 0, random.random(count).round(3)),
            "rooms": random.integers(1, 5, count),
            "city": random.choice(["Rome", "Oslo", "=Bonn"], count),
            "grade": random.integers(3, size=count),
        }
    )
    return frame.assign(paid=frame.paid.mask(random.random(count) < 0.1))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A classifier that has learnt from a German file, with decimal commas."""
    folder = tmp_path_factory.mktemp("table")
    orders(300).to_csv(folder / "a.csv", sep=";", decimal=",", index=False)
    data = {"builtin": None, "dataset": "0", "kind": "table", "label": "grade", "decimal": ","}
    return Run(
        tiny_classifier(data=data) | {"model": "mlp"}, folder / "run", upload=folder / "a.csv"
    )


def order_for(run, out, **names):
    folder = run.folder / str(run.spec["steps"])
    if (run.folder / "code").exists():
        shutil.copy(run.folder / "code", folder)
        names["code"] = "own.py"
    allowed = WorkerConfig(allow_code=True)
    return {
        "folder": folder,
        "out": out,
        "spec": run.spec,
        "filenames": names,
        "worker_config": allowed,
    }


def predicted(run, data, out, **more):
    run_order(PredictOrder(**order_for(run, out, dataset=data.name), data=data, **more))
    return np.load(out) if out.suffix == ".npy" else json.loads(out.read_text())["rows"]


def for_rows(run, rows, folder, ending="json"):
    (folder / "rows").write_text(json.dumps(rows))
    return predicted(run, folder / "rows", folder / f"p.{ending}", is_json=True)


def served(run, path, **inputs):
    """Returns the export's one output, by a runtime of its own, and its description."""
    run_order(ExportOrder(**order_for(run, path)))
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        about = session.get_modelmeta().custom_metadata_map["gradrail"]
        return session.run(None, inputs)[0], json.loads(about)
    shutil.unpack_archive(path, folder := path.with_suffix(""))
    loaded = tf.saved_model.load(folder)
    [outputs] = loaded.signatures["serving_default"](
        **{k: tf.constant(v) for k, v in inputs.items()}
    ).values()
    return outputs.numpy(), json.loads((folder / "assets.extra/gradrail.json").read_text())


def test_json_rows_are_predicted_as_the_same_rows_in_a_file_are(table, tmp_path):
    new = orders(40).drop(columns="grade")
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    expected = predicted(table, tmp_path / "new.csv", tmp_path / "f.json")
    rows = json.loads(new.rename(columns=str.lower).to_json(orient="records"))
    assert for_rows(table, rows, tmp_path) == expected
    # Alone, 171.234 could be taken for a German 171234.
    for row, wanted in zip(rows[:3], expected, strict=False):
        assert for_rows(table, [row], tmp_path) == [
            pytest.approx(wanted | {"example": 1}, abs=2e-6)
        ]
    assert {type(row["predicted"]) for row in expected} == {int}


def test_spaces_around_a_category_and_points_in_a_whole_number_change_no_prediction(tmp_path):
    frame = orders(300).assign(city=lambda it: " " + it.city, rooms=lambda it: 11_111 * it.rooms)
    frame.drop(columns=["paid", "Größe (cm)"]).to_parquet(tmp_path / "a.parquet")
    data = {"builtin": None, "dataset": "0", "kind": "table", "label": "grade"}
    spec = tiny_classifier(data=data) | {"model": "mlp"}
    run = Run(spec, tmp_path / "run", upload=tmp_path / "a.parquet")
    (tmp_path / "new.csv").write_text("rooms;city\n44.444;Rome\n33.333;Oslo\n")
    rows = [{"rooms": 44_444, "city": " Rome"}, {"rooms": 33_333, "city": " Oslo"}]
    assert predicted(run, tmp_path / "new.csv", tmp_path / "f.json") == for_rows(
        run, rows, tmp_path
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rooms": ..., "roms": 2}, "row 2 has no `rooms`. Is it `roms`?"),
        ({"paid": ...}, "send null"),
        ({"rooms": "many"}, "row 2, column `rooms`: 'many' is not a number"),
        ({"rooms": [1]}, "`rooms` of row 2 must be"),
        ({"paid": 10**400}, "`paid`"),
    ],
)
def test_a_bad_row_is_named(table, tmp_path, changes, words):
    good = {"Größe (cm)": 170, "paid": 0.5, "rooms": 1, "city": "Rome"}
    bad = {key: value for key, value in (good | changes).items() if value is not ...}
    with pytest.raises(InputError) as refusal:
        for_rows(table, [good, bad], tmp_path)
    assert words in str(refusal.value)


@pytest.mark.parametrize("ending", FORMATS)
def test_a_tables_export_takes_the_columns_as_they_are(table, tmp_path, ending):
    new = orders(500).drop(columns="grade")
    new.loc[0, ["city", "rooms"]], new.loc[1, "Größe (cm)"] = ("Lima", 9), np.nan
    new.to_parquet(tmp_path / "new.parquet")
    numbers = {
        n: new[c].to_numpy(float) for n, c in zip(("gr_e_cm", "paid", "rooms"), new, strict=False)
    }
    found, about = served(
        table, tmp_path / f"m.{ending}", **numbers, city=new.city.to_numpy(object)
    )
    np.testing.assert_allclose(
        found, predicted(table, tmp_path / "new.parquet", tmp_path / "p.npy"), atol=1e-5
    )
    assert (about["classes"], about["columns"]["gr_e_cm"]) == (["0", "1", "2"], "Größe (cm)")


@pytest.mark.long
@pytest.mark.parametrize("ending", ["zip", "onnx"])
def test_an_own_regressions_export_has_the_datas_units(tmp_path, ending):
    (tmp_path / "own.py").write_text(GELU)
    points = np.random.default_rng(0).normal(50, 20, (64, 3)).astype(np.float32)
    np.savez(tmp_path / "a.npz", x=points, y=1000 + points.sum(axis=1))
    spec = {
        "task": "regression",
        "data": {"dataset": "0", "kind": "points"},
        "code": {"dataset": "0"},
    }
    run = Run(
        spec | {"steps": 5}, tmp_path / "run", upload=tmp_path / "a.npz", code=tmp_path / "own.py"
    )
    found, _ = served(run, tmp_path / f"m.{ending}", examples=points)
    np.testing.assert_allclose(found, for_rows(run, points.tolist(), tmp_path, "npy"), rtol=1e-5)
    assert 900 < found.mean() < 1400


@pytest.mark.long
@pytest.mark.parametrize("kind", ["generator", "lstm"])
def test_a_generators_and_a_language_models_exports_give_what_keras_does(tmp_path, kind):
    random = np.random.default_rng(1)
    if kind == "generator":
        model = {"architecture": "dcgan", "width": 4}
        run = Run(tiny(steps=2, model=model, data={"conditional": True}), tmp_path / "run")
        inputs = {
            "latent": random.standard_normal((3, 4), np.float32),
            "label": np.int32([9, 0, 4]),
        }
    else:
        (tmp_path / "a.txt").write_text(verses(), "utf-8")
        run = Run(tiny_language_model(steps=2), tmp_path / "run", upload=tmp_path / "a.txt")
        inputs = {"tokens": random.integers(9, size=(3, 8), dtype=np.int32)}
    model = keras.saving.load_model(run.folder / "2/model.keras")
    expected = model(inputs.get("tokens", [*inputs.values()]))
    for ending in ("zip", "onnx"):
        found, _ = served(run, tmp_path / f"m.{ending}", **inputs)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_rows_come_back_with_a_data_frames_types_and_as_json(tmp_path):
    sizes = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
    frame = orders(300).assign(
        size=pd.Series(["large", "small", "medium"] * 100, dtype=sizes),
        day=pd.date_range("2020-01-01", periods=300, tz="Europe/Rome"),
        is_new=[True, False] * 150,
        rooms=lambda it: it.rooms.astype("Int16").mask(it.grade == 0),
    )
    frame.to_parquet(tmp_path / "a.parquet")
    run = Run(tiny_tabular(data={"kind": "table"}), tmp_path / "run", upload=tmp_path / "a.parquet")
    for name, count in (("s.parquet", 50), ("s.json", 50), ("one.parquet", 1)):
        run_order(SampleOrder(**order_for(run, tmp_path / name), count=count, seed=0))
    rows, as_json = (
        pd.read_parquet(tmp_path / "s.parquet"),
        json.loads((tmp_path / "s.json").read_text())["rows"],
    )
    assert rows.dtypes.to_dict() == frame.dtypes.to_dict()
    assert pd.read_parquet(tmp_path / "one.parquet")["size"].dtype == sizes
    for name in ("city", "rooms", "is_new", "paid"):
        assert [row[name] for row in as_json] == [None if pd.isna(it) else it for it in rows[name]]
    assert [pd.Timestamp(row["day"]) for row in as_json] == [*rows.day]
    with pytest.raises(InputError, match="at most 1,000 of these rows"):
        run_order(
            SampleOrder(**order_for(run, tmp_path / "s.csv"), count=1001, seed=0, max_bytes=32_000)
        )
