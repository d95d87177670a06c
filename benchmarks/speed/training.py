"""Steps a second through the whole service, against the loops that users would write."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from gradrail._environment import HUGE_PAGES, processor
from tests.support.cluster import ENGINE, trainers

from . import bare
from .ratios import judge, peer, ratio, seconds, spread, take_turns
from .works import WORKS

# Many short turns, because a shared machine's speed changes by a third within seconds.
ROUNDS = int(os.environ.get("ROUNDS", 31))
# Against Keras, in float32 and in bfloat16.
GOALS = {"mlp": (1.25, 1.5), "dcgan": (1.1, 1.25), "digits": (2, None)}
# For the better engine, against the fastest peer.
OVER_ALL_PEERS = {"mlp": 1.25, "dcgan": 1.25, "digits": 1.1}
PEERS = ("Keras, plain", "Keras, xla", "PyTorch", "JAX")
# Steps between evaluations and checkpoints. The demo's turn holds its due share of them.
PERIOD = 500
TURN_STEPS = {"mlp": 10, "dcgan": 10, "digits": PERIOD}
LONG_LEASE = {"GRADRAIL_LEASE_SECONDS": "600"}
PEER_SECONDS, SETTLING_SECONDS = 1.0, 0.6


def start(stack, python, module, *arguments, **more):
    command = [python, "-m", f"benchmarks.speed.{module}", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, text=True, **more, **pipes))
    stack.callback(process.kill)
    assert process.stdout.readline(), f"{' '.join(command)} failed"
    return process


def of_a_peer(stack, *command):
    process = start(stack, *command)

    def rate():
        print(PEER_SECONDS, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return rate


def of_a_trainer(processes, progress, turn_steps):
    """Between its turns it is suspended, so that it takes nothing from the others.

    So is its worker, the first of `processes`, which would restart a trainer that stands still.
    `progress` yields steps with the times at which they were heard of.
    """
    next(step for step, _ in progress if step > 10)
    for process in processes:
        process.suspend()

    def rate():
        for process in reversed(processes):
            process.resume()
        settled = time.perf_counter() + SETTLING_SECONDS
        # While it evaluates, news is held back. So a turn starts and ends well away from that.
        calm = (each for each in progress if each[0] % PERIOD > PERIOD / 2 or turn_steps < PERIOD)
        first, began = next(each for each in calm if each[1] > settled)
        last, ended = next(each for each in calm if each[0] >= first + turn_steps)
        for process in processes:
            process.suspend()
        time.sleep(0.3)
        return (last - first) / (ended - began)

    return rate


def without_the_service(stack, name, precision="float32", *more, checkout=None):
    python = f"{checkout}/.venv/bin/python" if checkout else sys.executable
    pages = {} if checkout or "huge_pages" in more else HUGE_PAGES  # as a worker has them
    process = start(
        stack, python, "bare", name, precision, *more, cwd=checkout, env=os.environ | pages
    )
    progress = (tuple(map(float, line.split())) for line in process.stdout)
    return of_a_trainer([psutil.Process(process.pid)], progress, TURN_STEPS[name])


def through_the_service(stack, cluster, spec, turn_steps, engine=ENGINE):
    client, worker = cluster.client, cluster.start_worker("--allow-code", "--engine", engine)
    job = client.submit(spec)
    stack.callback(worker.kill)
    stack.callback(client.cancel, job)
    cluster.reach(job, 10)
    while len(trainers(worker)) < 2 or trainers(worker)[1].cpu_percent(0.5):  # the spare's imports
        time.sleep(0.1)
    stack.callback((trainer := trainers(worker)[0]).kill)
    progress = (
        (event.data.items[-1]["step"], time.perf_counter())
        for event in client.watch(job)
        if event.type == "metrics"
    )
    return of_a_trainer([psutil.Process(worker.pid), trainer], progress, turn_steps)


def matmul_rate(kind, side=2048):
    """Peak matrix-multiplication throughput, in whichever library is fastest on this processor."""
    import tensorflow as tf

    matrix = tf.ones((side, side), kind)
    functions = [tf.function(tf.matmul, jit_compile=jit) for jit in (False, True)]
    forms = [partial(function, matrix, matrix) for function in functions]
    if kind == "float32":
        forms.insert(0, partial(np.matmul, matrix.numpy(), matrix.numpy()))
    return lambda: 2 * side**3 / min(seconds(form) for form in forms for _ in range(2))


def cpu_has_bfloat16():
    return "_bf16" in Path("/proc/cpuinfo").read_text()


def speed(cluster, name):
    (float32_goal, bfloat16_goal), work = GOALS[name], WORKS[name]
    has_bfloat16 = bfloat16_goal and cpu_has_bfloat16()
    cluster.start_server(**LONG_LEASE)

    def served(precision, engine="tensorflow"):
        spec = bare.spec_of(name, precision, cluster.folder)
        return through_the_service(stack, cluster, spec, TURN_STEPS[name], engine)

    with ExitStack() as stack:
        rates = {
            "bare trainer": without_the_service(stack, name),
            "Gradrail": served("float32"),
            "Gradrail on JAX": served("float32", "jax"),
            "Keras, plain": of_a_peer(stack, sys.executable, "keras_peer", name, "plain"),
            "Keras, xla": of_a_peer(stack, sys.executable, "keras_peer", name, "xla"),
            "PyTorch": of_a_peer(stack, peer(), "torch_peer", name),
            "JAX": of_a_peer(stack, peer(), "jax_peer", name),
        }
        if has_bfloat16:
            rates["bfloat16"] = served("bfloat16")
        kinds = ["float32", "bfloat16"] if has_bfloat16 else ["float32"]
        matmuls = {f"{kind} matmul": matmul_rate(kind) for kind in kinds}
        found = take_turns(rates | matmuls, ROUNDS)
    print(" ", processor()[0])
    for who in rates:
        judge(f"{who}, ms a step", spread([1000 / value for value in found[who]]))
    for what in matmuls:
        judge(f"{what}, GFLOP/s", spread([value / 1e9 for value in found[what]]))
    ours = found["Gradrail"]
    ratio(f"{name} / Keras", ours, found["Keras, plain"], float32_goal)
    for who in ("Keras, xla", "PyTorch", "JAX"):
        ratio(f"{name} / {who}", ours, found[who], bfloat16_goal and 1)
    ratio(f"{name} / bare trainer", ours, found["bare trainer"], 0.95)
    if has_bfloat16:
        ratio(
            f"{name} in bfloat16 / Keras", found["bfloat16"], found["Keras, plain"], bfloat16_goal
        )
    needed = [rate * work.flops() for rate in ours]
    ratio(f"{name} / float32 matmul", needed, found["float32 matmul"], 0.8)

    on_jax = found["Gradrail on JAX"]
    for who in PEERS:
        ratio(f"{name} on JAX / {who}", on_jax, found[who], 0.95 if who == "JAX" else None)
    ratio(
        f"{name} on JAX / float32 matmul",
        [it * work.flops() for it in on_jax],
        found["float32 matmul"],
    )
    better, fastest = (
        max(names, key=lambda who: statistics.median(found[who]))
        for names in (("Gradrail", "Gradrail on JAX"), PEERS)
    )
    ratio(
        f"{name}, {better} / the fastest peer, {fastest}",
        found[better],
        found[fastest],
        OVER_ALL_PEERS[name],
    )
    for who in ("Gradrail", "Gradrail on JAX"):
        judge(f"{who}, examples a second", spread([it * work.examples for it in found[who]]))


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
