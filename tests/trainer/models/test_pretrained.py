"""Pretrained models compute what `transformers` does, of which `RECORDED` has the values."""

import json

import numpy as np
import pytest
from keras import ops

from gradrail._protocol import WorkerConfig
from gradrail._spec.language_model import Lora
from gradrail._spec.pretrained import PretrainedUse
from gradrail.trainer.data.pretrained import PretrainedFiles, open_pretrained
from gradrail.trainer.engines import load_backend
from gradrail.trainer.errors import InputError
from gradrail.trainer.models.pretrained import cross_entropy, inference
from gradrail.trainer.models.pretrained.loading import PretrainedDecoder
from tests.support import pretrained as tiny

RECORDED = np.load(tiny.RECORDED)


class Loaded:
    def __init__(self, files, precision="float32"):
        self.network = PretrainedDecoder(files, None, precision, is_trained=False)
        self.weights = {n: ops.convert_to_tensor(it) for n, it in self.network.weights.items()}
        self.inference = inference.Inference(self.network, load_backend().compile)

    def logits(self, tokens, positions=None):
        positions = np.indices(tokens.shape, np.int32)[1] if positions is None else positions
        return self.inference.logits(self.weights, tokens, positions)


def files_of(folder):
    return PretrainedFiles("tiny", lambda _: folder)


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_each_family_gives_the_logits_of_transformers(name, tmp_path):
    model = Loaded(files_of(tiny.write_model(tmp_path / name, name, shards=1 + (name == "qwen2"))))
    found = model.logits(tiny.some_tokens())[tiny.RECORDED_LOGITS]
    np.testing.assert_allclose(found, RECORDED[f"logits {name}"], atol=1e-4, rtol=0)


@pytest.mark.long
@pytest.mark.parametrize("name", [tiny.SMOL, tiny.GPT2])
def test_so_do_real_models_from_the_hub(name, tmp_path):
    model = Loaded(
        open_pretrained(PretrainedUse("pretrained", name, None), WorkerConfig(), tmp_path)
    )
    found = model.logits(tiny.some_tokens(model.network.config.vocab_size))[tiny.RECORDED_LOGITS]
    np.testing.assert_allclose(found, RECORDED[f"logits {name}"], atol=1e-4, rtol=1e-5)


def test_in_bfloat16_frozen_matrices_take_half_the_room_and_give_nearly_the_same(tmp_path):
    model = Loaded(files_of(tiny.write_model(tmp_path / "m")), "bfloat16")
    types = {it.dtype for it in model.network.weights.values() if it.ndim == 2}
    assert types == {"bfloat16"}
    found = model.logits(tiny.some_tokens())[tiny.RECORDED_LOGITS]
    assert 1e-4 < np.abs(found - RECORDED["logits llama"]).mean() < 0.02


@pytest.mark.parametrize("name", ["qwen2", "gpt2"])
def test_packed_examples_do_not_see_each_other_and_the_cache_changes_nothing(
    name, tmp_path, monkeypatch
):
    model, tokens = Loaded(files_of(tiny.write_model(tmp_path / name, name))), tiny.some_tokens()
    positions = np.tile(np.r_[:15, :25].astype(np.int32), (2, 1))
    packed, alone = model.logits(tokens, positions), model.logits(np.roll(tokens, -15, axis=1))
    np.testing.assert_allclose(packed[:, 15:], alone[:, :25], atol=2e-5)

    monkeypatch.setattr(inference, "_FIRST_ROOM", 32)
    prompts = [tokens[0, :30].tolist(), tokens[1, :3].tolist()]
    answers = model.inference.generate(model.weights, prompts, 10, stops=[])
    for prompt, answer in zip(prompts, answers, strict=True):
        whole = np.resize(np.array(prompt + answer, np.int32), (2, 40))
        likeliest = model.logits(whole)[0].argmax(axis=1)
        assert answer == likeliest[len(prompt) - 1 :][:10].tolist()
    stop = answers[0][4]
    [stopped, _] = model.inference.generate(model.weights, prompts, 10, [stop])
    assert stopped == answers[0][: answers[0].index(stop)]


def test_the_loss_in_chunks_has_the_plain_one_s_values_and_gradients(monkeypatch):
    monkeypatch.setattr(cross_entropy, "_CHUNK_LOGITS", 1)
    random = np.random.default_rng(0)
    given = [random.standard_normal(it, np.float32) for it in ((3, 50, 8), (20, 8))]
    targets = ops.convert_to_tensor(random.integers(20, size=(3, 50), dtype=np.int32))
    weights = ops.convert_to_tensor(random.random((3, 50), np.float32) * (np.arange(50) < 20))

    def chunked(arrays):
        options = {"trains_hidden": True, "trains_table": True}
        found = cross_entropy.token_scores(*arrays, targets, weights > 0, **options)
        return ops.sum(weights * found.losses)

    def plain(arrays):
        logits = ops.einsum("bti,vi->btv", *arrays)
        return ops.sum(weights * ops.sparse_categorical_crossentropy(targets, logits, True))

    arrays = [*map(ops.convert_to_tensor, given)]
    assert float(chunked(arrays)) == pytest.approx(float(plain(arrays)), rel=1e-5)
    for found, expected in zip(ops.grad(chunked)(arrays), ops.grad(plain)(arrays), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba', which is not supported"),
        ({"quantization_config": {"bits": 4}}, "is quantised"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope_parameters.rope_type"),
        ({"hidden_act": "swoosh"}, "hidden_act"),
        ({"num_key_value_heads": 3}, "heads"),
        ({"num_hidden_layers": 3}, "has no weight `model.layers.2."),
        ({"hidden_size": 2**24}, r"of the shape \(288, 32\)"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        PretrainedDecoder(files_of(tiny.write_model(tmp_path / "m", **changes)), None, "float32")


def test_neither_a_pickle_nor_a_file_outside_the_folder_is_read(tmp_path):
    def refusal(lora=None):
        with pytest.raises(InputError) as caught:
            PretrainedDecoder(files_of(folder), lora, "float32")
        return str(caught.value)

    folder = tiny.write_model(tmp_path / "m")
    assert "Did you mean `q_proj`?" in refusal(Lora(targets=["qproj"]))
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "damaged or cut short" in refusal()
    weights.rename(folder / "pytorch_model.bin")
    assert "pytorch_model.bin, is never loaded" in refusal()
    index = {"weight_map": {"a": "../other.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "lists '../other.safetensors'" in refusal()
