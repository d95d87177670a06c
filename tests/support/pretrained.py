"""Tiny models with random weights, in the files that `transformers` reads. It needs only NumPy.

`benchmarks/fine_tuning/peer.py` records what `transformers` and PEFT make of them.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RECORDED = Path(__file__).with_name("transformers.npz")
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_WORDS = ("user", "assistant", "system", "Ġthe", "Ġis")
VOCABULARY = 288
RECORDED_LOGITS = np.s_[:, ::3, :96]
_LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}
_SHORT = {"factor": 4.0, "original_max_position_embeddings": 128, "rope_theta": 500.0}
CONFIGS = {
    "llama": _LLAMA,
    "llama-tied": _LLAMA | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "llama-linear": _LLAMA | {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_theta": 99},
    "llama-3": _LLAMA
    | {
        "rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 8.0}
        | _SHORT
    },
    "mistral": _LLAMA | {"model_type": "mistral", "sliding_window": 7, "head_dim": 16},
    "qwen2": _LLAMA
    | {"model_type": "qwen2", "rope_scaling": {"type": "yarn"} | _SHORT}
    | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": _LLAMA | {"model_type": "qwen3", "head_dim": 16},
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": VOCABULARY,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
    },
}
CHATS = [
    [{"role": "user", "content": "Where is the pier?"}, {"role": "assistant", "content": "Here."}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Größe 42, 日本語 🙂?"},
        {"role": "assistant", "content": "\n  Ja:\tüber 1234.5 € "},
        {"role": "user", "content": "And then?"},
        {"role": "assistant", "content": "Then 'nothing'.\n\n"},
    ],
]


def some_tokens(vocabulary=VOCABULARY):
    return np.random.default_rng(0).integers(vocabulary, size=(2, 40), dtype=np.int32)


def first_adapter(shape):
    """A `lora_A` that both sides can start from, as [rank, inputs]."""
    return np.random.default_rng(0).uniform(-0.2, 0.2, tuple(shape)).astype(np.float32)


def some_chats(count=60):
    """Each says a word back, and they differ in length."""
    words = ["sun", "harbour", "a quiet tide", "oak", "the long way round"]
    return [
        {
            "messages": [
                {"role": "user", "content": f"Say {words[n % 5]}" + "!" * (n % 7)},
                {"role": "assistant", "content": f"Aye, {words[n % 5]}."},
            ]
        }
        for n in range(count)
    ]


def write_lines(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records), "utf-8")
    return path


def write_model(folder, name="llama", *, shards=1, template=CHATML, **changes):
    folder.mkdir(parents=True)
    config, random = (
        CONFIGS[name] | {"bos_token_id": 0, "eos_token_id": 2},
        np.random.default_rng(0),
    )
    shapes = _gpt2_shapes(config) if name == "gpt2" else _llama_shapes(config)
    weights = {
        key: np.float32(random.normal("norm" in key or "ln_" in key, 0.15, shape))
        for key, shape in shapes
    }
    if shards == 1:
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
    else:
        homes = {key: f"model-{n % shards}.safetensors" for n, key in enumerate(weights)}
        for home in set(homes.values()):
            own = {key: it for key, it in weights.items() if homes[key] == home}
            save_file(own, folder / home, {"format": "pt"})
        index = {"metadata": {}, "weight_map": homes}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    settings = {"eos_token": "<|im_end|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    settings |= {"chat_template": template} if template else {}
    files = {"config": config | changes, "tokenizer": _tokenizer(), "tokenizer_config": settings}
    for file, content in files.items():
        (folder / f"{file}.json").write_text(json.dumps(content))
    return folder


def _llama_shapes(config):
    width, inner, kind = config["hidden_size"], config["intermediate_size"], config["model_type"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    yield "model.embed_tokens.weight", (VOCABULARY, width)
    matrices = {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
    matrices |= {f"self_attn.{it}_proj": (keys, width) for it in "kv"}
    matrices |= {f"mlp.{it}_proj": (inner, width) for it in ("gate", "up")}
    matrices["mlp.down_proj"] = width, inner
    norms = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), width)
    norms |= {f"self_attn.{it}_norm": head for it in "qk" if kind == "qwen3"}
    for block in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
        yield from ((f"{block}.{name}.weight", size) for name, size in norms.items())
        for name, shape in matrices.items():
            yield f"{block}.{name}.weight", shape
            if config.get("mlp_bias") or (kind == "qwen2" and name[-7:-5] in (".q", ".k", ".v")):
                yield f"{block}.{name}.bias", shape[0]
    yield "model.norm.weight", width
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (VOCABULARY, width)


def _gpt2_shapes(config):
    """Without the prefix `transformer.`, as in the original's file."""
    width = config["n_embd"]
    yield from (("wte.weight", (VOCABULARY, width)), ("wpe.weight", (1024, width)))
    own = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    own |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    layers = {f"h.{n}.{name}": it for n in range(config["n_layer"]) for name, it in own.items()}
    for name, shape in (layers | {"ln_f": (width,)}).items():
        yield from ((f"{name}.weight", shape), (f"{name}.bias", shape[-1]))


def _tokenizer():
    """GPT-2's kind, with a token for each byte and for the beginnings of a few words."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    merges = [*dict.fromkeys((it[:n], it[n]) for it in _WORDS for n in range(1, len(it)))]
    tokens = [*SPECIAL, *map(chr, [*plain, *range(256, 512 - len(plain))]), *map("".join, merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": it, "special": True, **flags} for n, it in enumerate(SPECIAL)
        ],
        "normalizer": None,
        "pre_tokenizer": level,
        "post_processor": None,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {it: n for n, it in enumerate(tokens)}, "merges": merges},
    }
