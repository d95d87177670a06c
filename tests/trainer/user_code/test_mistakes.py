"""Each mistake in a user's module gets a sentence with its place and its remedy."""

import os
import re
import sys
import zipfile

import pytest

from gradrail._spec.documents import merge
from gradrail.trainer.failures import ending_for
from tests.support.training import Run, tensorflow_only

MODULE = """import keras
import numpy as np
from keras import layers, ops

def dataset():
    x = np.random.default_rng(0).normal(size=(64, 6))
    return x, (x[:, 0] > 0).astype(int)

def model(shape, outputs=2, width=4):
    return keras.Sequential([keras.Input(shape), layers.Dense(width), layers.Dense(outputs)])

def loss(model, inputs, labels):
    outputs = model(inputs)
    return ops.mean(ops.square(outputs), axis=1)
"""
LOSS, HIDDEN = "ops.mean(ops.square(outputs), axis=1)", "layers.Dense(width), "
PAIR = "return x, (x[:, 0] > 0).astype(int)"
SPEC = {"task": "custom", "code": {"dataset": "0"}, "steps": 1, "batch_size": 16}
PRIVATE = {"privacy": {"epsilon": 3, "examples": 64}}


def message_for(code, folder, changes):
    with pytest.raises((Exception, SystemExit)) as caught:
        Run(merge(SPEC, changes), folder / "run", code=code)
    ending = ending_for(caught.value, folder)
    assert ending.outcome in ("error", "refused")
    assert not re.search(r"site-packages|trainer/|code-|\x1b", ending.message)
    return ending.message


@pytest.mark.parametrize(
    ("before", "after", "changes", "message"),
    [
        ("import numpy", "import numpie", {}, r"^mine.py, line 2: .*ModuleNotFound.*Install"),
        ("def model(", "def model((", {}, "^mine.py, line 9: .*SyntaxError"),
        ("Dense(width)", "Dense(widht)", {}, "^mine.py, line 10, in model: .*NameError"),
        ("def loss", "def cost", {}, r"no function `loss`. Add `def loss\(model, inputs, labels"),
        ("def dataset", "def data", {}, "names no data, and `mine.py` has no function `dataset`"),
        ("inputs, labels", "inputs", {}, "`loss` cannot be called as"),
        ("", "", {"model": {"options": {"wdth": 1}}}, "no such option. It has: width"),
        ("", "", {"targets": {"eval/kl": {"max": 1}}}, "`eval/kl` is not measured"),
        (LOSS, "ops.mean(outputs)", {}, r"^mine.py, line 12: .*shape \(\) .*Do not average"),
        (LOSS, "outputs", {}, r"shape \(\d+, 2\) .*axis=\(1,\)"),
        (LOSS, "outputs[:, :1] - outputs[:, 1]", {}, "Two of its terms broadcast"),
        (LOSS, "{'error': outputs[:, 0]}", {}, "the one to minimise under `loss`"),
        (LOSS, "{'loss': outputs[:, 0], 'step': outputs[:, 0]}", {}, "named 'step'"),
        (LOSS, "outputs - inputs", {}, "line 14, in loss: .*Check the shapes there"),
        (LOSS, "ops.argmax(outputs, 1)", {}, "has no gradient for any weight"),
        (LOSS, "outputs[:, 0] * np.random.rand()", {}, "cannot be repeated.*`keras.random`"),
        (LOSS, "outputs[:, 0] if outputs[0, 0] > 0 else outputs[:, 1]", {}, "line 14.*`ops.where`"),
        (LOSS, "outputs[:, 0] + inputs.numpy()[:, 0]", {}, "line 14.*Use `keras.ops`"),
        (PAIR, "return x, x[1:]", {}, "have 63 and 64 examples"),
        (PAIR, "return (row for row in x)", {}, "returns a generator"),
        (PAIR, "return [r[: 1 + n % 5] for n, r in enumerate(x)]", {}, "Example 1 .*Pad or resize"),
        (PAIR, "return x, np.array(['a'] * 64)", {}, "takes only numbers"),
        (PAIR, "return x", {"task": "classifier"}, "must give pairs"),
        ("Dense(outputs)", "Dense(1)", {"task": "classifier"}, r"\(1,\) .*should give \(2,\)"),
        ("Dense(outputs)", "Dense(3)", {"task": "regression"}, "3 values .*should give 1"),
        (HIDDEN, "layers.BatchNormalization(), ", PRIVATE, "affect no gradient but its own"),
        (LOSS, "(outputs - outputs[::-1])[:, 0] ** 2", {"micro_batch_size": 4}, "mixes the examp"),
    ],
)
def test_a_mistake_is_explained(tmp_path, before, after, changes, message):
    assert before in MODULE
    (code := tmp_path / "mine.py").write_text(MODULE.replace(before, after))
    assert re.search(message, found := message_for(code, tmp_path, changes)), found


@tensorflow_only
@pytest.mark.long
def test_an_operation_that_xla_lacks_is_named_and_runs_without_xla(tmp_path):
    lacking = "outputs[:, 0] * tf.strings.to_number(tf.strings.as_string(inputs[:, 0]))"
    source = MODULE.replace(LOSS, lacking).replace("import keras", "import keras, tensorflow as tf")
    (code := tmp_path / "mine.py").write_text(source)
    found = message_for(code, tmp_path, {})
    assert re.search(r"^mine.py, line 14, in loss: XLA cannot .*`AsString`.*`xla: false`", found)
    assert Run(SPEC | {"xla": False}, tmp_path / "plain", code=code).ending.outcome == "finished"


def test_a_language_model_may_not_see_later_tokens(tmp_path):
    source = MODULE.replace(PAIR, "return (x > 0).astype(int)").partition("def loss")[0]
    hidden = "layers.Embedding(2, 4), layers.Conv1D(4, 3, padding='same'), "
    (code := tmp_path / "mine.py").write_text(source.replace(HIDDEN, hidden))
    assert "sees later tokens" in message_for(code, tmp_path, {"task": "language_model"})


def test_a_mistake_in_a_folders_helper_is_placed_there(tmp_path, monkeypatch):
    monkeypatch.chdir(os.curdir)  # these two undo what loading a folder does
    monkeypatch.setattr(sys, "path", [*sys.path])
    with zipfile.ZipFile(code := tmp_path / "project.zip", "w") as archive:
        archive.writestr(
            "net.py", f"from parts.sizes import wide\n{MODULE.replace('(width)', '(wide())')}"
        )
        archive.writestr("parts/sizes.py", "def wide():\n    return int(open('width.txt').read())")
        archive.writestr("width.txt", "four")
    found = message_for(code, tmp_path, {})
    assert re.search(r"^parts/sizes.py, line 2, in wide: .*ValueError: .*'four'", found)
