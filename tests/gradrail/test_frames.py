"""DataFrames and arrays as a job's data."""

import numpy as np
import pandas as pd
import pytest

from gradrail import SpecError
from gradrail._frames import with_data

X = pd.DataFrame({"a": [1, 2, 3], "b": ["x", None, "z"]}, index=[7, 5, 6])


def stored(data, folder, **spec):
    section = with_data({"task": "classifier", **spec}, data, folder)["data"]
    return section.pop("path"), section


def test_data_replaces_the_specs_source_and_keeps_its_settings(tmp_path):
    spec = {"task": "classifier", "data": {"builtin": "digits", "exclude": [1], "label": "b"}}
    path = (section := with_data(spec, X, tmp_path)["data"]).pop("path")
    assert section == {"exclude": [1], "label": "b"}
    pd.testing.assert_frame_equal(pd.read_parquet(path), X)


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        (pd.Series([4, 5, 6], X.index, name="y"), "y"),
        (np.array([4, 5, 6]), "label"),
        ([4, 5, 6], "label"),
    ],
)
def test_labels_join_their_rows_in_order(tmp_path, labels, name):
    path, section = stored((X, labels), tmp_path)
    assert section == {"label": name}
    assert pd.read_parquet(path)[["a", name]].values.tolist() == [[1, 4], [2, 5], [3, 6]]


def test_a_pair_of_arrays_needs_no_pickle_and_conditions_a_gan(tmp_path):
    path, section = stored((np.eye(2), pd.Series(["cat", "dog"])), tmp_path, task="wgan")
    assert section == {"conditional": True, "feature": "x", "label": "y"}
    assert np.load(path)["y"].tolist() == ["cat", "dog"]


def test_a_column_of_mixed_types_becomes_text_and_a_text_a_file(tmp_path):
    path, _ = stored(pd.DataFrame({"a": [1, "two", None], 3: [1, 2, 3]}), tmp_path)
    assert pd.read_parquet(path).fillna("-").to_dict("list") == {
        "a": ["1", "two", "-"],
        "3": [1, 2, 3],
    }
    assert stored("To be,\nor not", tmp_path)[0] == str(tmp_path / "text.txt")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (X[:0], "is empty"),
        (X[["a", "a"]], "several columns named `a`"),
        ((X, [1, 2]), "3 examples and 2 labels"),
        ((X, X.a), "hold the label `a` too"),
        ((X, pd.Series([1, 2, 3])), "different indexes"),
        ((np.eye(2), ["a", None]), "labels are missing"),
        ((X,), "a pair"),
        ([[1], [2, 3]], "cannot be used"),
        (np.array(["a"]), "cannot be used"),
        ({"a": 1}, "a dict"),
    ],
)
def test_what_cannot_be_data_is_refused_by_its_cause(tmp_path, data, words):
    with pytest.raises(SpecError, match=words):
        stored(data, tmp_path)
