"""The look at the data before step 1, exclusions, and naming examples as the user knows them."""

import csv

import numpy as np
import pytest
from sklearn.datasets import load_digits

from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.uploads import DATASET_FILE
from gradrail.trainer.data.inspection import inspect
from gradrail.trainer.data.outliers import in_column
from gradrail.trainer.data.sources import load_for_job
from gradrail.trainer.errors import InputError
from tests.support.data import light_and_dark, read, write_zip

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal([5, -3], [2, 0.1], (1000, 2)).astype(np.float32)
LABELS = RANDOM.integers(3, size=1000)


def load(path, kind, task="classifier", data=None, **more):
    """Returns the job's data, and the messages of what is found in it."""
    spec = parse_spec(
        {"task": task, "data": {"dataset": "0", "kind": kind, **(data or {})}, **more}
    )
    (link := path.parent / DATASET_FILE).unlink(missing_ok=True)
    link.symlink_to(path)
    found = load_for_job(spec, WorkerConfig(), path.parent, {DATASET_FILE: path.name})
    return found, [finding.message for finding in inspect(spec, found)]


def arrays(folder, x, y=LABELS):
    np.savez(folder / "a.npz", x=x, y=y)
    return folder / "a.npz"


def table(folder, rows):
    with (folder / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "t.csv"


@pytest.mark.parametrize("value", [1e30, -1e12, 9999])
def test_a_stray_cell_is_named_and_sets_no_scale_and_no_score(tmp_path, value):
    held_out = int(load(arrays(tmp_path, POINTS), "points")[0].held_out[0])
    (x := POINTS.copy())[[777, held_out], 1] = value, value / 2
    data, [message] = load(arrays(tmp_path, x), "points")
    assert message.startswith(
        f"x in a.npz, index 777: feature 1 is {value:.4g}, while the rest lie"
    )
    assert f"index {held_out}." in message
    rest = np.delete(POINTS[:, 1], [777, held_out]).astype(float)
    assert (data.encoding.scale[1], data.encoding.offset[1]) == (rest.std(), rest.mean())
    assert len(data.unseen(1000)[0]) == len(data.held_out) - 1
    capped = rest.max() if value > 0 else rest.min()
    assert data.take(np.array([777]), RANDOM).tolist() == [[POINTS[777, 0], capped]]
    kept, _ = load(arrays(tmp_path, x), "points", guard={"on_bad_example": "keep"})
    assert kept.take(np.array([777]), RANDOM)[0, 1] == np.float32(value)


def test_a_stray_pixel_or_an_image_in_other_units_sets_neither_black_nor_white(tmp_path):
    images = load_digits().images[:1000] / 16
    images[777, 0, 0], images[5] = -1e30, images[5] * 255
    data, [message] = load(arrays(tmp_path, images), "images")
    assert (data.encoding.black, data.encoding.white, data.strays) == (0, 1, [777, 5])
    assert "index 777: a pixel is -1e+30, while the rest lie between 0 and 1" in message


def test_a_stray_in_a_table_is_named_by_its_line_and_is_never_sampled(tmp_path):
    rows = [[f"{x:.3f}", "two\nlines" if n == 1 else "a"] for n, x in enumerate(POINTS[:, 0])]
    rows[777][0] = "1e12"
    path = table(tmp_path, [["A title"], [], ["size", "note"], *rows])
    data, [message] = load(path, "table", "wgan")
    assert message.startswith("t.csv, line 782 (index 777): column `size` is 1e+12")
    assert path.read_text().splitlines()[781].startswith("1e12")
    # The stray counts as the largest value, and the five largest are cut back to the fifth.
    fifth = np.sort(np.delete(POINTS[:, 0], 777))[-4]
    assert max(data.encoding.columns[0].values) == pytest.approx(fifth, abs=1e-3)


def test_too_many_far_values_are_reported_and_left_as_they_are(tmp_path):
    (x := POINTS.copy())[:60, 0] = -9999
    data, [message] = load(arrays(tmp_path, x), "points")
    assert "60 examples have such a value" in message
    assert (data.strays, data.limits) == ([], None)


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_sparse_features_and_small_samples_have_no_outliers(seed):
    random = np.random.default_rng(seed)
    columns = [
        random.lognormal(0, 2, 5000),
        random.pareto(2, 5000),
        random.standard_t(3, 5000),
        np.where(random.random(5000) < 0.05, random.lognormal(8, 1, 5000), 0),
        np.append(np.zeros(4997), [1, 2, 255]),
        np.full(5000, 7.0),
        random.normal(size=8),
        *load_digits().data.T,
    ]
    assert [in_column(values, np.arange(len(values)), "") for values in columns] == [None] * 71


def test_an_absurd_value_in_a_constant_feature_is_found():
    assert in_column(np.append(np.zeros(99), 1e30), np.arange(100), "").examples.tolist() == [99]


@pytest.mark.parametrize(
    ("labels", "is_continuous"),
    [
        (RANDOM.normal(5, 1, 1000).round(1), True),
        (RANDOM.integers(18, 83, 1000), True),
        (RANDOM.poisson(RANDOM.gamma(3, 4, 1000)), True),
        (RANDOM.integers(10**5, size=300), True),
        (RANDOM.integers(100, size=1000), False),
        (RANDOM.integers(2, 11, 1000) / 2, False),
        (RANDOM.choice(RANDOM.integers(10**4, 10**5, 40), 1000), False),
    ],
)
def test_labels_that_are_a_quantity_are_told_from_class_numbers(tmp_path, labels, is_continuous):
    path = table(tmp_path, [["x", "y"], *zip(POINTS[:, 0], labels, strict=False)])
    _, found = load(path, "table", data={"label": "y"})
    assert ["`y` looks like a quantity" in message for message in found] == [True] * is_continuous


def test_a_copy_of_the_label_is_named_and_a_merely_good_feature_is_not(tmp_path):
    labels = (np.arange(1000) % 100 == 0).astype(int)
    rows = [[x + 20 * y, "same", "ab"[y], y] for x, y in zip(POINTS[:, 0], labels, strict=True)]
    path = table(tmp_path, [["good", "constant", "copy", "y"], *rows])
    [message] = load(path, "table", data={"label": "y"})[1]
    assert "set `data.columns.copy` to `ignore`" in message
    assert load(path, "table", data={"label": "y", "columns": {"copy": "ignore"}})[1] == []


def test_a_private_job_finds_nothing_and_caps_nothing(tmp_path):
    (x := POINTS.copy())[777, 1] = 1e30
    declared = {"range": [-20, 20], "classes": 3}
    privacy = {"epsilon": 1, "examples": 1000}
    data, found = load(arrays(tmp_path, x), "points", data=declared, privacy=privacy)
    assert (found, data.strays, data.limits) == ([], [], None)


def test_an_excluded_example_is_as_if_deleted_and_need_not_be_readable(tmp_path):
    rows = [[f"{x:.3f}", "ab"[y % 2], y] for x, y in zip(POINTS[:, 0], LABELS, strict=True)]
    options = {"label": "y", "holdout": 0}
    clean, _ = load(table(tmp_path, [["x", "k", "y"], *rows]), "table", data=options)
    rows.insert(7, ["n/a?", "odd", "unheard of"])
    path = table(tmp_path, [["x", "k", "y"], *rows])
    data, _ = load(path, "table", data=options | {"exclude": [7]})
    assert data.encoding.model_dump() == clean.encoding.model_dump()
    np.testing.assert_equal(data.examples[data.training], clean.examples)
    np.testing.assert_equal(data.labels[data.training], clean.labels)
    assert data.source_of(8) == "t.csv, line 10"


def test_excluding_keeps_the_held_out_examples_that_remain(tmp_path):
    whole, _ = load(arrays(tmp_path, POINTS), "points")
    gone = [int(whole.held_out[3]), int(whole.training[3])]
    (x := POINTS.copy())[gone] = np.nan
    data, _ = load(arrays(tmp_path, x), "points", data={"exclude": gone})
    assert data.held_out.tolist() == np.delete(whole.held_out, 3).tolist()
    assert data.training.tolist() == np.delete(whole.training, 3).tolist()
    with pytest.raises(
        InputError, match=r"has no example 1000\. Its 1,000 examples are counted from"
    ):
        load(arrays(tmp_path, POINTS), "points", data={"exclude": [1000]})


def test_pictures_and_text_are_named_by_file_and_line(tmp_path):
    assert read(write_zip(tmp_path / "p.zip", light_and_dark())).source_of(13) == "light/01.png"
    texts = {"a.txt": "abc\n" * 100, "b.txt": "de\n" * 400}
    path = write_zip(tmp_path / "t.zip", texts)
    data, _ = load(path, "text", "language_model", model={"sequence_length": 7})
    sources = [data.source_of(index) for index in (0, 49, 51)]
    assert sources == ["a.txt, lines 1 to 4", "a.txt, lines 99 to 100", "b.txt, lines 3 to 8"]
