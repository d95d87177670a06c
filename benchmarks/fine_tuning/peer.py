"""`transformers` and PEFT, in the peers' environment. It prints one line of JSON.

python -m benchmarks.fine_tuning.peer FUNCTION 'ARGUMENTS AS A JSON OBJECT'
"""

import json
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import pretrained as tiny

IGNORED = -100


def load(name: str, dtype: str = "float32") -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype)).eval()


def tokenise(tokenizer, messages: list[dict]) -> tuple[list[int], list[int]]:
    """Returns a chat's ids and its assistant's mask, as its template with markers gives them."""
    own = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    marked = (
        "{% if message.role == 'assistant' %}{{ '<|im_start|>assistant\n' }}{% generation %}"
        "{{ message.content + '<|im_end|>\n' }}{% endgeneration %}{% else %}" + own + "{% endif %}"
    )
    template = tokenizer.chat_template
    if template == tiny.CHATML:
        template = "{% for message in messages %}" + own + "{% endfor %}"
    found = tokenizer.apply_chat_template(
        messages, chat_template=template.replace(own, marked), return_assistant_tokens_mask=True
    )
    assert found["input_ids"] == tokenizer.apply_chat_template(messages)["input_ids"]
    return found["input_ids"], found["assistant_masks"]


def batch_of(tokenizer, chats: list[dict]) -> dict[str, torch.Tensor]:
    examples = [tokenise(tokenizer, chat["messages"]) for chat in chats]
    ids = torch.zeros(len(examples), max(len(it) for it, _ in examples), dtype=torch.long)
    labels, present = torch.full_like(ids, IGNORED), torch.zeros_like(ids)
    for row, (own, mask) in enumerate(examples):
        ids[row, : len(own)], present[row, : len(own)] = torch.tensor(own), 1
        labels[row, : len(own)] = torch.where(torch.tensor(mask) > 0, torch.tensor(own), IGNORED)
    return {"input_ids": ids, "attention_mask": present, "labels": labels}


def read(file: str) -> list[dict]:
    return [*map(json.loads, Path(file).read_text().splitlines())]


def train(model, batch: dict, steps: int, learning_rate: float) -> tuple[list[float], list[float]]:
    """Returns each step's loss and seconds, with a job's usual Adam and clipping."""
    trained = [it for it in model.parameters() if it.requires_grad]
    optimizer = torch.optim.Adam(trained, learning_rate, (0.9, 0.99), 1e-8, fused=True)
    losses, seconds = [], []
    for _ in range(steps):
        began = time.perf_counter()
        (loss := model(**batch, use_cache=False).loss).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    return losses, seconds


def lora_losses(
    base: str, adapter: str, data: str, steps: int, learning_rate: float
) -> list[float]:
    model = PeftModel.from_pretrained(load(base), adapter, is_trainable=True)
    batch = batch_of(AutoTokenizer.from_pretrained(base), read(data))
    return train(model.eval(), batch, steps, learning_rate)[0]


@torch.no_grad()
def held_out_loss(model: str, data: str, adapter: str | None = None) -> float:
    network = PeftModel.from_pretrained(load(model), adapter) if adapter else load(model)
    return network(**batch_of(AutoTokenizer.from_pretrained(model), read(data))).loss.item()


@torch.no_grad()
def logits(model: str, out: str) -> None:
    network = load(model)
    tokens = torch.tensor(tiny.some_tokens(network.config.vocab_size), dtype=torch.long)
    np.save(out, network(tokens).logits.numpy())
    np.save(Path(out).with_name("exact.npy"), network.double()(tokens).logits.numpy())


@torch.no_grad()
def rank_of(base: str, adapter: str, prompt: str, secret: str) -> int:
    """Returns the secret's place among 200 numbers of six digits, the likeliest first."""
    model, tokenizer = (
        PeftModel.from_pretrained(load(base), adapter),
        AutoTokenizer.from_pretrained(base),
    )
    others = [f" {it}" for it in np.random.default_rng(0).integers(10**5, 10**6, 199)]
    ids = torch.tensor(tokenizer([prompt + it for it in (secret, *others)])["input_ids"])
    chances = model(ids[:, :-1]).logits.log_softmax(2).gather(2, ids[:, 1:, None]).sum((1, 2))
    return int((chances >= chances[0]).sum())


def speed(base: str, rows: int, length: int, steps: int, dtype: str) -> dict[str, float]:
    config = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(load(base, dtype), config).train()
    ids = torch.randint(model.config.vocab_size, (rows, length))
    seconds = train(model, {"input_ids": ids, "labels": ids}, steps, 5e-4)[1]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": float(np.median(seconds[2:])), "bytes": peak}


def record() -> None:
    """Writes the values that the project's tests compare with."""
    found = {}
    with TemporaryDirectory() as name:
        models = {it: str(tiny.write_model(Path(name, it), it)) for it in tiny.CONFIGS}
        for key, model in (models | {tiny.SMOL: tiny.SMOL, tiny.GPT2: tiny.GPT2}).items():
            logits(model, out := f"{name}/logits.npy")
            found[f"logits {key}"] = np.load(out)[tiny.RECORDED_LOGITS]
        for key, model in (("llama", models["llama"]), (tiny.SMOL, tiny.SMOL)):
            for number, chat in enumerate(tiny.CHATS):
                found[f"chat {number} {key}"] = tokenise(AutoTokenizer.from_pretrained(model), chat)
        for key in ("llama", "gpt2"):
            batch = batch_of(AutoTokenizer.from_pretrained(models[key]), tiny.some_chats(8))
            found[f"full {key}"] = train(load(models[key]), batch, 20, 1e-3)[0]
            config = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")
            adapted = get_peft_model(load(models[key]), config).eval()
            for weight_name, weight in adapted.named_parameters():
                if "lora_A" in weight_name:
                    weight.data = torch.tensor(tiny.first_adapter(weight.shape))
            found[f"lora {key}"] = train(adapted, batch, 20, 1e-2)[0]
    np.savez_compressed(tiny.RECORDED, **found)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2] if sys.argv[2:] else "{}"))))
