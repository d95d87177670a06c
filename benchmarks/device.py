"""The JAX engine on whatever device is here: `python -m benchmarks.device [WORKLOAD...]`.

It runs the conformance suite there, and then has the trainer take turns with plain JAX and PyTorch.
It starts no server. docs/how-to/accelerators.md lists the packages that it needs.
"""

import os
import subprocess
import sys
from contextlib import ExitStack

from .speed import ratios, training
from .speed.ratios import judge, ratio, spread, take_turns
from .speed.works import WORKS

ROUNDS = int(os.environ.get("ROUNDS", 5))
DESCRIBE = """
import jax
[first, *_] = devices = jax.local_devices()
print(first.platform, len(devices), f"{first.device_kind}, JAX {jax.__version__}")
"""
# With these a GPU or TPU rounds as a CPU does, and repeats a step bit for bit.
EXACT = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}
SUITE = [f"tests/trainer/engines/test_{it}.py" for it in ("conformance", "privacy")]


def conforms(kind):
    options = ["-q", "--confcutdir", "tests", "-m", "not soak", "-p", "no:cacheprovider"]
    variables = os.environ | ({} if kind == "cpu" else EXACT)
    return not subprocess.call([sys.executable, "-m", "pytest", *options, *SUITE], env=variables)


def race(name):
    work, python = WORKS[name], ratios.peer() if os.environ.get("PEERS") else sys.executable
    with ExitStack() as stack:
        rates = {
            "Gradrail": training.without_the_service(stack, name),
            "JAX": training.of_a_peer(stack, python, "jax_peer", name),
            "PyTorch": training.of_a_peer(stack, python, "torch_peer", name),
        }
        peak = training.of_a_peer(stack, python, "matmul_peer")
        found = take_turns(rates | {"peak": peak}, ROUNDS)
    for who in rates:
        judge(f"{who}, examples a second", spread([it * work.examples for it in found[who]]))
    ratio(f"{name} / JAX", found["Gradrail"], found["JAX"], 0.95)
    ratio(f"{name} / PyTorch", found["Gradrail"], found["PyTorch"])
    judge("peak, GFLOP/s", spread([it / 1e9 for it in found["peak"]]))
    ratio(f"{name} / peak", [it * work.flops() for it in found["Gradrail"]], found["peak"])


def main():
    # Several processes share the device, and libtpu asks no metadata server unless it is told to.
    os.environ.update(KERAS_BACKEND="jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    found = subprocess.check_output([sys.executable, "-c", DESCRIBE], text=True)
    kind, count, title = found.strip().split(" ", 2)
    print(f"{count} x {title}", flush=True)
    os.environ["ACCELERATOR"] = kind
    if not (sys.argv[1:] or conforms(kind)):
        sys.exit("The conformance suite has failed.")
    if kind == "tpu":
        return print("A TPU serves one process at a time, so the peers cannot take turns on it.")
    for name in sys.argv[1:] or WORKS:
        print(name, flush=True)
        race(name)
    sys.exit(f"Missed: {'; '.join(ratios.missed)}." if ratios.missed else None)


if __name__ == "__main__":
    main()
