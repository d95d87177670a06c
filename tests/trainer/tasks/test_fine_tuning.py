"""Fine-tuning through the loop, on tiny models with random weights."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from gradrail._orders import ExportOrder, SampleOrder
from gradrail._protocol import ADAPTER_FILE
from gradrail.trainer.errors import InputError
from gradrail.trainer.models.pretrained.loading import PretrainedDecoder
from gradrail.trainer.results.orders import run_order
from tests.support import pretrained as tiny
from tests.support.cluster import ENGINE
from tests.support.specs import tiny_fine_tuning, untimed
from tests.support.training import Run, assert_runs_agree

RECORDED = np.load(tiny.RECORDED)
QUIET = {"eval": {"answer_tokens": 0}}
SGD = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "steps": 10, **QUIET}
long = pytest.mark.long
slow_on_tensorflow = [pytest.mark.soak] * (ENGINE == "tensorflow")


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    chats = tiny.write_lines(folder / "chats.jsonl", tiny.some_chats())
    return {"base": tiny.write_model(folder / "tiny"), "upload": chats}


@pytest.fixture(scope="module")
def tuned(given, tmp_path_factory):
    spec = tiny_fine_tuning(steps=60, checkpoints={"every": 30}, model={"lora": {"dropout": 0.05}})
    return Run(spec, tmp_path_factory.mktemp("tuned"), **given)


def order_for(run, step, kind, out, **fields):
    folder = run.folder / str(step)
    if not (folder / "pretrained").exists():
        (folder / "pretrained").symlink_to(run.folder / "pretrained")
    run_order(kind(folder=folder, out=out, spec=run.spec, **fields))
    return out


@pytest.mark.xdist_group("tuned")
def test_lora_learns_is_judged_against_its_base_and_saves_only_the_adapter(tuned):
    verdict, folder = tuned.saved[60].verdict, tuned.folder / "60"
    assert (verdict.status, tuned.alerts) == ("good", [])
    assert verdict.figures["eval/loss"] < 0.8 * verdict.figures["trivial/loss"]
    assert "for the base model" in verdict.message
    weights = [name for name in tuned.state(60) if "/params/" in name]
    assert len(weights) == 2 * 7 * 2
    assert all("lora_" in name for name in weights)
    adapter = load_file(folder / ADAPTER_FILE)
    assert adapter["base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"].shape == (48, 4)
    config = json.loads((folder / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], len(config["target_modules"])) == (4, 8, 7)
    answers = json.loads((folder / "answers.json").read_text())
    assert [it["prompt"][:4] + it["expected"][:4] for it in answers] == ["Say Aye,"] * 3
    assert all(it["answer"] != it["base"] for it in answers)


@pytest.mark.xdist_group("tuned")
def test_it_resumes_bit_for_bit(tuned, given, tmp_path):
    resumed = Run(tuned.spec, tmp_path, after=(tuned, 30), **given)
    assert untimed(resumed.steps) == untimed(tuned.steps[30:])
    assert resumed.saved[60].files[ADAPTER_FILE] == tuned.saved[60].files[ADAPTER_FILE]


@pytest.mark.xdist_group("tuned")
def test_a_sample_is_the_evaluation_s_answer_and_the_merged_model_has_the_job_s_loss(
    tuned, given, tmp_path
):
    [first, *_] = json.loads((tuned.folder / "60" / "answers.json").read_text())
    asked = {"count": 6, "seed": 0, "temperature": 0}
    out = order_for(tuned, 60, SampleOrder, tmp_path / "a.txt", prompt=first["prompt"], **asked)
    assert out.read_text() == first["answer"]
    with pytest.raises(InputError, match="this model answers one"):
        order_for(tuned, 60, SampleOrder, out, **asked)

    shutil.unpack_archive(
        order_for(tuned, 60, ExportOrder, tmp_path / "m.zip"), tmp_path / "merged"
    )
    spec = tiny_fine_tuning(steps=1, **QUIET)
    again = Run(spec, tmp_path / "again", base=tmp_path / "merged", upload=given["upload"])
    loss = again.saved[1].verdict.figures["trivial/loss"]
    assert loss == pytest.approx(tuned.steps[-1]["eval/loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("way", "name"),
    [
        ("lora", "llama"),
        *(
            pytest.param(*it, marks=long)
            for it in (("lora", "gpt2"), ("full", "llama"), ("full", "gpt2"))
        ),
    ],
)
def test_twenty_steps_follow_peft_and_transformers(way, name, tmp_path, monkeypatch):
    def reader(self, path, seed, original=PretrainedDecoder._reader):
        if path.endswith("lora_A"):
            return lambda: tiny.first_adapter(tuple(self.weights[path].shape)[::-1]).T
        return original(self, path, seed)

    monkeypatch.setattr(PretrainedDecoder, "_reader", reader)
    rate, model = (1e-2, {}) if way == "lora" else (1e-3, {"lora": None})
    spec = tiny_fine_tuning(
        data={"holdout": 0},
        batch_size=8,
        model={"packing": False, **model},
        optimizer={"learning_rate": rate, "schedule": {"name": "constant"}},
    )
    chats = tiny.write_lines(tmp_path / "chats.jsonl", tiny.some_chats(8))
    run = Run(spec, tmp_path / "run", base=tiny.write_model(tmp_path / name, name), upload=chats)
    np.testing.assert_allclose(run.column("model/loss"), RECORDED[f"{way} {name}"], atol=1e-3)
    assert ("model.safetensors" in run.saved[20].files) == (way == "full")


@long
@pytest.mark.parametrize(
    "lora",
    [{}, *(pytest.param(it, marks=slow_on_tensorflow) for it in ({"dropout": 0.1}, None))],
    ids=["lora", "dropout", "full"],
)
def test_replicas_micro_batches_remat_and_sharding_change_nothing(lora, given, tmp_path):
    spec = tiny_fine_tuning(batch_size=5, model={"lora": lora}, **SGD)
    cut = spec | {"micro_batch_size": 2, "remat": True}
    cut |= {"resources": {"sharding": "full"}} if ENGINE == "jax" else {}
    whole = Run(spec, tmp_path / "whole", **given)
    assert_runs_agree(Run(cut, tmp_path / "cut", replicas=2, **given), whole)


@long
def test_packing_and_padding_change_nothing(given, tmp_path):
    def run(rows, **model):
        spec = tiny_fine_tuning(batch_size=rows, data={"holdout": 0}, model=model, **SGD)
        return Run(spec, tmp_path / str(rows), base=given["base"], upload=chats)

    chats = tiny.write_lines(tmp_path / "chats.jsonl", tiny.some_chats(8))
    assert_runs_agree(run(1, sequence_length=400), run(8, packing=False))


@long
def test_a_diagnosis_names_the_line_within_a_packed_sequence(tmp_path):
    base, chats = tiny.write_model(tmp_path / "tiny"), tiny.some_chats()
    chats[17]["messages"][1]["content"] = "Aye, ~."
    weights = load_file(base / "model.safetensors")
    tilde = json.loads((base / "tokenizer.json").read_text())["model"]["vocab"]["~"]
    weights["model.embed_tokens.weight"][tilde] = np.nan
    save_file(weights, base / "model.safetensors")
    spec = tiny_fine_tuning(steps=8, model={"sequence_length": 128}, **QUIET)
    run = Run(
        spec, tmp_path / "run", base=base, upload=tiny.write_lines(tmp_path / "c.jsonl", chats)
    )
    found = run.of("diagnosed")[0].diagnosis
    assert (found.cause, found.layer) == ("data", "embed_tokens")
    assert [(it.index, it.source) for it in found.examples] == [(17, "c.jsonl, line 18")]


@long
@pytest.mark.xdist_group("tuned")
def test_a_model_that_training_has_harmed_is_ruined_however_short_the_job(tuned, given, tmp_path):
    shutil.unpack_archive(
        order_for(tuned, 60, ExportOrder, tmp_path / "m.zip"), tmp_path / "merged"
    )
    spec = tiny_fine_tuning(steps=6, optimizer={"learning_rate": 1.0}, **QUIET)
    run = Run(spec, tmp_path / "run", base=tmp_path / "merged", upload=given["upload"])
    verdict = run.of("judged")[-1].verdict
    assert (verdict.status, verdict.message[:22]) == ("ruined", "Training has harmed it")


@long
def test_private_fine_tuning_learns_and_shows_nothing_of_its_data(given, tmp_path, capsys):
    private = tiny.write_lines(tmp_path / "private.jsonl", tiny.some_chats(400))
    spec = tiny_fine_tuning(
        steps=40,
        privacy={"epsilon": 8, "examples": 400},
        eval={"data": {"dataset": "1"}},
        precision="bfloat16",
    )
    run = Run(spec, tmp_path / "run", base=given["base"], upload=private, public=given["upload"])
    assert run.saved[40].verdict.status == "good"
    assert not {"model/loss", "accuracy"} & run.steps[0].keys()
    assert "private.jsonl" not in capsys.readouterr().out
