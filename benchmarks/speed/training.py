"""Steps a second through the whole service, against the loops that users would write."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from tests.support.cluster import trainers

from . import bare
from .ratios import judge, peer, ratio, seconds, spread, take_turns
from .works import WORKS

ROUNDS = 5
# Against Keras, in float32 and in bfloat16.
GOALS = {"mlp": (1.25, 1.5), "dcgan": (1.1, 1.25), "digits": (2, None)}
# The demo's turn is long enough to hold its evaluations and checkpoints in their due share.
TURN_SECONDS = {"mlp": 3, "dcgan": 3, "digits": 6}


def in_a_process(stack, python, module, *arguments):
    command = [python, "-m", f"benchmarks.speed.{module}", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
    assert process.stdout.readline() == "ready\n", f"{' '.join(command)} failed"

    def rate(duration):
        print(duration, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return rate


def through_the_service(stack, cluster, spec):
    """Between its turns the trainer is suspended, so that it takes nothing from the others."""
    client, worker = cluster.client, cluster.start_worker()
    job = client.submit(spec)
    stack.callback(worker.kill)
    stack.callback(client.cancel, job)
    cluster.reach(job, 10)
    while len(trainers(worker)) < 2 or trainers(worker)[1].cpu_percent(0.5):  # the spare's imports
        time.sleep(0.1)
    (trainer := trainers(worker)[0]).suspend()
    stack.callback(trainer.kill)
    events = client.watch(job)

    def rate(duration):
        time.sleep(0.3)
        known, arrivals = client.show(job).step, []
        trainer.resume()
        for event in events:
            if event.type == "metrics" and (step := event.data.items[-1]["step"]) > known:
                arrivals.append((time.perf_counter(), step))
                if arrivals[2:] and arrivals[-1][0] - arrivals[2][0] > duration:
                    break
        trainer.suspend()
        (began, first), (ended, last) = arrivals[2], arrivals[-1]  # its blocks are whole by then
        return (last - first) / (ended - began)

    return rate


def matrix_rate():
    """The best of NumPy's float32 products, in operations a second."""
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(seconds(lambda: matrix @ matrix) for _ in range(15))


def speed(cluster, name):
    (plain_goal, coarse_goal), work = GOALS[name], WORKS[name]
    has_bfloat16 = coarse_goal and "_bf16" in Path("/proc/cpuinfo").read_text()
    cluster.start_server()
    with ExitStack() as stack:
        start, spec_of = (
            partial(in_a_process, stack),
            partial(bare.spec_of, name, folder=cluster.folder),
        )
        rates = {"Gradrail": through_the_service(stack, cluster, spec_of("float32"))}
        rates["bare trainer"] = start(sys.executable, "bare", name, "float32")
        if has_bfloat16:
            rates["bfloat16"] = through_the_service(stack, cluster, spec_of("bfloat16"))
        rates |= {
            f"Keras, {mode}": start(sys.executable, "keras_peer", name, mode)
            for mode in ("plain", "xla")
        }
        rates |= {
            "PyTorch": start(peer(), "torch_peer", name),
            "JAX": start(peer(), "jax_peer", name),
        }
        is_ours = ("Gradrail", "bare trainer").__contains__
        found = take_turns(
            {
                k: partial(rate, TURN_SECONDS[name] if is_ours(k) else 2)
                for k, rate in rates.items()
            },
            ROUNDS,
        )
    for who, values in found.items():
        judge(f"{who}, ms a step", spread([1000 / value for value in values]))
    ours, best = found["Gradrail"], matrix_rate()
    ratio(f"{name} / Keras", ours, found["Keras, plain"], plain_goal)
    for who in ("Keras, xla", "PyTorch", "JAX"):
        ratio(f"{name} / {who}", ours, found[who], coarse_goal and 1)
    ratio(f"{name} / bare trainer", ours, found["bare trainer"], 0.95)
    if has_bfloat16:
        ratio(f"{name} in bfloat16 / Keras", found["bfloat16"], found["Keras, plain"], coarse_goal)
    share = statistics.median(ours) * work.flops() / best
    judge(f"{name}, share of {best / 1e9:.0f} GFLOP/s", f"{share:.0%}", share >= 0.8, "80%")


def memory(cluster):
    """Resident memory of the idle server, and of a trainer over 100,000 steps."""
    client = cluster.start_server()
    idle = psutil.Process(cluster.server.pid).memory_info().rss / 1e6
    judge("idle server", f"{idle:.0f} MB", idle < 200, "< 200")
    worker, model = cluster.start_worker(), {"width": 16, "depth": 2, "latent": 4}
    spec = {"task": "wgan", "data": {"builtin": "digits"}, "model": model, "critic_steps": 1}
    job, sizes = client.submit({**spec, "steps": 10**9, "eval": {"samples": 100}}), []
    for step in range(10_000, 100_001, 1000):
        cluster.reach(job, step)
        sizes.append(trainers(worker)[0].memory_info().rss / 1e6)
    early, late = statistics.median(sizes[:10]), statistics.median(sizes[-10:])
    text = f"{early:.0f} MB after step 10,000, and {late:.0f} MB before step 100,000"
    judge("trainer's memory", text, late < 1.02 * early, "within 2%")
