import math
import subprocess
import sys
from functools import partial

import pytest

from gradrail._orders import SampleOrder
from gradrail.trainer.errors import InputError
from gradrail.trainer.results.orders import run_order
from tests.support.data import verses
from tests.support.pretrained import write_model
from tests.support.specs import tiny_language_model
from tests.support.training import Run, assert_runs_agree


@pytest.fixture
def upload(tmp_path):
    (path := tmp_path / "verses.txt").write_text(verses(), "utf-8")
    return path


@pytest.mark.long
def test_a_transformer_learns_any_script_and_goes_on_from_a_prompt(upload, tmp_path):
    spec = tiny_language_model("transformer", model={"width": 32, "depth": 1}, steps=300)
    run = Run(spec, tmp_path / "run", upload=upload)
    last, folder = run.steps[-1], run.folder / "300"
    assert last["eval/loss"] < 0.4
    assert last["eval/perplexity"] == pytest.approx(math.exp(last["eval/loss"]))
    assert "\n猫が座った\n" in (folder / "samples.txt").read_text("utf-8")

    order = partial(
        SampleOrder, folder=folder, out=tmp_path / "a.txt", spec=run.spec, count=3, seed=0
    )
    run_order(order(prompt="the cat sat\r\n猫が", temperature=0))
    assert (tmp_path / "a.txt").read_text("utf-8") == "the cat sat\n猫が座った"
    with pytest.raises(InputError, match="The prompt has 'Q', which the job's text did not"):
        run_order(order(prompt="Q"))
    program = (
        "import sys, json, keras, numpy as np; model = keras.saving.load_model('model.keras');"
        "known = json.load(open('data.json', 'rb'))['vocabulary'];"
        "logits = np.array(model(np.array([[known.index(c) for c in 'the ca']])));"
        "assert known[logits[0, -1].argmax()] == 't'; assert 'gradrail' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)


@pytest.mark.long
@pytest.mark.parametrize(
    "architecture", ["lstm", pytest.param("transformer", marks=pytest.mark.soak)]
)
def test_dropout_and_subwords_from_scratch(architecture, tmp_path):
    (text := tmp_path / "a.txt").write_text("the user is the system. " * 200)
    given = {"upload": text, "base": write_model(tmp_path / "tiny")}
    model = {"tokenizer": {"dataset": "0"}, "dropout": 0.3}
    spec = tiny_language_model(architecture, model=model, steps=10, optimizer="sgd")
    dropped = Run(spec, tmp_path / "one", **given)
    assert_runs_agree(Run(spec, tmp_path / "two", replicas=2, **given), dropped)
    plain = Run(spec | {"model": spec["model"] | {"dropout": 0}}, tmp_path / "plain", **given)
    assert plain.steps[0]["model/loss"] != dropped.steps[0]["model/loss"]
    assert {"tokenizer.json", "samples.txt"} <= dropped.saved[10].files.keys()
