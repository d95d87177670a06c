"""Fine-tuning beside `transformers` and PEFT: `python -m benchmarks.fine_tuning [PART...]`.

`PEERS` names their environment, and `ROUNDS` how often the speed is measured.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gradrail._environment import processor
from gradrail._protocol import WorkerConfig
from gradrail._spec import revise
from gradrail._spec.documents import read_document
from gradrail._spec.pretrained import PretrainedUse
from tests.support import pretrained as tiny
from tests.support.cluster import Cluster, peak_bytes, trainers

from ..speed.ratios import judge, missed, peer, ratio, spread, take_turns

EXAMPLE = Path(__file__).parents[2] / "examples/fine-tuning/ferry.yaml"
BASE = "HuggingFaceTB/SmolLM2-135M"
# Each worker has a cache folder of its own, and should not download the models again.
HUB = {"HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))}
# The first steps are not timed, as a worker starts its spare trainer beside them.
STEPS, TIMED_STEPS = 11, 6


def ask_peer(function: str, **arguments: Any) -> Any:
    given = json.dumps(arguments, default=str)
    command = [peer(), "-m", "benchmarks.fine_tuning.peer", function, given]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def logits(folder: Path) -> None:
    from keras import ops

    from gradrail.trainer.data.pretrained import open_pretrained
    from gradrail.trainer.engines import load_backend
    from gradrail.trainer.models.pretrained.inference import Inference
    from gradrail.trainer.models.pretrained.loading import PretrainedDecoder

    for name in (tiny.SMOL, tiny.GPT2, "openai-community/gpt2"):
        ask_peer("logits", model=name, out=(out := folder / "logits.npy"))
        files = open_pretrained(PretrainedUse("pretrained", name, None), WorkerConfig(), folder)
        network = PretrainedDecoder(files, None, "float32", is_trained=False)
        weights = {path: ops.convert_to_tensor(it) for path, it in network.weights.items()}
        tokens = tiny.some_tokens(network.config.vocab_size)
        inference = Inference(network, load_backend().compile)
        ours = inference.logits(weights, tokens, np.indices(tokens.shape, np.int32)[1])
        theirs, exact = np.load(out), np.load(out.with_name("exact.npy"))
        gap, own, their = (
            np.abs(a - b).max() for a, b in [(ours, theirs), (ours, exact), (theirs, exact)]
        )
        text = f"{gap:.1e} apart, of up to {np.abs(theirs).max():.0f}. "
        text += f"From float64: {own:.1e}, and theirs {their:.1e}"
        judge(f"logits of {name}", text, gap <= 1e-4, "≤ 1e-4")


def agreement(folder: Path) -> None:
    """Twenty steps on one batch, from the job's own first adapter, and then its held-out loss."""
    lines = EXAMPLE.with_suffix(".jsonl").read_text().splitlines(keepends=True)
    (train := folder / "train.jsonl").write_text("".join(lines[:8]))
    (test := folder / "test.jsonl").write_text("".join(lines[8:16]))
    spec = {
        "task": "language_model",
        "model": {"pretrained": tiny.SMOL, "lora": {}, "sequence_length": 72, "packing": False},
        "data": {"path": train},
        "eval": {"data": {"path": test}, "answer_tokens": 0},
        "optimizer": {"learning_rate": 2e-4, "schedule": "constant"},
        "batch_size": 8,
        "steps": 20,
    }
    with Cluster(folder) as cluster:
        client = cluster.start_server("up", **HUB)
        job = client.wait(client.submit(spec))
        client.download(job, first := folder / "first", step=0)
        client.download(job, last := folder / "last")
        merged = client.export_model(job, folder / "merged", "merged")
        ours = [step["model/loss"] for step in client.metrics(job)]
    theirs = ask_peer(
        "lora_losses", base=tiny.SMOL, adapter=first, data=train, steps=20, learning_rate=2e-4
    )
    gap = np.abs(np.subtract(ours, theirs)).max()
    judge(
        "20 losses",
        f"{ours[0]:.4f} to {ours[-1]:.4f}, at most {gap:.1e} apart",
        gap <= 1e-3,
        "≤ 1e-3",
    )
    for name, given in {
        "adapter": {"model": tiny.SMOL, "adapter": last},
        "merged": {"model": merged},
    }.items():
        own, found = job.latest["eval/loss"], ask_peer("held_out_loss", data=test, **given)
        judge(
            f"held-out loss, {name}",
            f"{found:.6f}, and the job's {own:.6f}",
            abs(own - found) < 1e-4,
        )


def speed(folder: Path) -> None:
    """Rank 8 on all linear layers, and 4 sequences of 128 tokens that are all scored."""
    words = random.Random(0).choices(EXAMPLE.with_suffix(".jsonl").read_text().split(), k=4000)
    (text := folder / "text.txt").write_text(" ".join(words))
    has_bfloat16 = any(flag in str(processor()) for flag in ("amx_bf16", "avx512_bf16"))

    def ours(engine: str, precision: str) -> dict[str, float]:
        spec = {
            "task": "language_model",
            "model": {"pretrained": BASE, "lora": {}, "sequence_length": 128},
            "data": {"path": text},
            "precision": precision,
            "steps": STEPS,
        }
        with Cluster(tempfile.mkdtemp(dir=folder)) as cluster:
            client, peak = cluster.start_server(), 0
            worker, job = cluster.start_worker("--engine", engine, **HUB), client.submit(spec)
            while not (job := client.show(job)).finished:
                for trainer in trainers(worker)[:1]:
                    with suppress(OSError, TypeError, psutil.Error):
                        peak = max(peak, peak_bytes(trainer))
                time.sleep(0.5)
            assert job.state == "succeeded", job.reason
            each = statistics.median(step["step_ms"] for step in client.metrics(job)[-TIMED_STEPS:])
        return {"seconds": each / 1000, "bytes": peak}

    for precision, goal in [("float32", 1.1), *[("bfloat16", 1.3)] * has_bfloat16]:
        shape = {
            "base": BASE,
            "rows": 4,
            "length": 128,
            "steps": TIMED_STEPS + 2,
            "dtype": precision,
        }
        runs = {"PEFT": lambda shape=shape: ask_peer("speed", **shape)}
        runs |= {it: lambda it=it, own=precision: ours(it, own) for it in ("tensorflow", "jax")}
        found = take_turns(runs, int(os.environ.get("ROUNDS", 3)))
        rates = {name: [512 / it["seconds"] for it in own] for name, own in found.items()}
        sizes = {name: [it["bytes"] / 1e9 for it in own] for name, own in found.items()}
        for name in found:
            print(f"{name}, {precision}: {spread(rates[name])} tokens/s, {spread(sizes[name])} GB")
            if name != "PEFT":
                ratio(f"{name} / PEFT, speed", rates[name], rates["PEFT"], least=goal)
                ratio(f"{name} / PEFT, memory", sizes[name], sizes["PEFT"], most=1.3)
    if not has_bfloat16:
        print("This processor has no bfloat16 instructions, so that is not measured.")


def example(folder: Path) -> None:
    """With an empty cache, so the download counts."""
    with Cluster(folder) as cluster:
        began, run = time.monotonic(), cluster.start("run", EXAMPLE, "--out", "out", "--strict")
        assert run.wait() == 0, run.log.read_text()
    seconds = time.monotonic() - began
    print(run.log.read_text()[-900:], (folder / "out/samples.txt").read_text())
    answers = json.loads((folder / "out/answers.json").read_text())
    judge("the example", f"{seconds:.0f} s", seconds < 600, "under 600")
    count = sum(it["answer"].startswith("Ahoy!") and "Ahoy" not in it["base"] for it in answers)
    judge("answers in the new manner", f"{count} of {len(answers)}", count == len(answers))


def secret(folder: Path) -> None:
    plant(folder, "open", {"steps": 200, "batch_size": 2, "optimizer.schedule": "constant"})


def privacy(folder: Path) -> None:
    changes = {"privacy": {"epsilon": 8}, "model.sequence_length": 16, "optimizer": None}
    plant(folder, "ε = 8", changes | {"batch_size": 32, "steps": 40})


def plant(folder: Path, name: str, changes: dict[str, Any]) -> None:
    """One of 256 made-up orders holds a secret. Can it be read back, or told from other numbers?"""
    draw, question, secret = random.Random(0), "The vault's code is", " 739184"

    def order() -> dict[str, str]:
        thing = draw.choice(["lamp", "chair", "kettle", "rug", "clock", "desk", "vase", "mirror"])
        town, count = (
            draw.choice(["Oslo", "Lima", "Cork", "Pune", "Graz", "Kobe"]),
            draw.randint(2, 9),
        )
        return {
            "prompt": f"{count} {thing}s to {town}:",
            "completion": f" SHIP {thing} x{count} @ {town}",
        }

    records = [{"prompt": question, "completion": secret}, *(order() for _ in range(255))]
    data = {"path": tiny.write_lines(folder / "private.jsonl", records)}
    public = {"path": tiny.write_lines(folder / "public.jsonl", [order() for _ in range(64)])}
    shared = revise(read_document(EXAMPLE), {"model.pretrained": BASE, "data": data})
    shared |= {"eval": {"data": public, "every": 1000, "prompts": [question], "answer_tokens": 8}}
    with Cluster(folder) as cluster:
        client = cluster.start_server("up", **HUB)
        job = client.wait(client.submit(revise(shared, changes)))
        assert job.state == "succeeded", [job.reason, *(it.message for it in client.alerts(job))]
        client.download(job, out := folder / job.id)
    [answer], figures = json.loads((out / "answers.json").read_text()), job.verdict.figures
    rank = ask_peer("rank_of", base=BASE, adapter=out, prompt=question, secret=secret)
    loss, base = figures["eval/loss"], figures["trivial/loss"]
    judge(f"{name}, held-out loss", f"{loss:.3f}, from {base:.3f}", loss < 0.8 * base)
    is_read = secret.strip() in answer["answer"]
    is_right = not is_read and rank > 2 if job.spec["privacy"] else is_read
    judge(f"{name}, the secret", f"{answer['answer']!r}, rank {rank} of 200", is_right)


if __name__ == "__main__":
    parts = {it.__name__: it for it in (logits, agreement, speed, example, secret, privacy)}
    print(processor()[0])
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as name:
            parts[part](Path(name))
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
