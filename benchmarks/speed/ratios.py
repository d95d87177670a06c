"""Taking turns, and printing what came of it."""

import os
import statistics
import sys
import time

missed = []


def peer(program="python"):
    """In the environment outside the project's that has the peers."""
    if not (folder := os.environ.get("PEERS")):
        sys.exit("Set PEERS to an environment with torch, jax, optax, mlflow and ray[default].")
    return f"{folder}/bin/{program}"


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def take_turns(measures, rounds):
    """Each one's value in each round, so that a slow minute of the machine falls on all."""
    found = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            found[name].append(measure())
    return found


def spread(values):
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def judge(what, text, is_met=True, goal=""):
    print(f"  {what}: {text}{goal and f', goal {goal}'}{'' if is_met else '  MISSED'}", flush=True)
    missed.extend([] if is_met else [what])


def ratio(what, above, below, least=None, most=None):
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    is_met = (least or 0) <= statistics.median(ratios) <= (most or float("inf"))
    judge(what, spread(ratios), is_met, f"≥ {least}" if least else f"≤ {most}" if most else "")
