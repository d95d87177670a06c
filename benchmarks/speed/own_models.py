"""A user's own model through the whole service, against `model.fit`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from .ratios import judge, ratio, spread, take_turns
from .training import LONG_LEASE, of_a_peer, through_the_service

BATCH, EXAMPLES, ROUNDS = 64, 8192, 7
# So low that no model learns the examples by heart and then falls, which the guard would undo.
LEARNING_RATE = 1e-5
CODE = Path(__file__).parents[2] / "tests/support/architectures.py"
# Each turn of Gradrail's is this many steps. All but the last hold an evaluation and a checkpoint.
TURN_STEPS = {"mlp": 2000, "attention": 500, "gru": 500, "cnn": 500, "depthwise": 500}
TURN_STEPS |= {"dropout": 500, "mobilenet_v2": 20}


def fit(cluster):
    cluster.start_server(**LONG_LEASE)
    for kind in os.environ.get("KINDS", "").split() or TURN_STEPS:
        spec = {"task": "classifier", "code": {"path": str(CODE)}, "batch_size": BATCH}
        spec |= {"model": {"options": {"kind": kind, "examples": EXAMPLES}}, "steps": 10**9}
        spec |= {"optimizer": {"learning_rate": LEARNING_RATE}}
        with ExitStack() as stack:
            rates = {
                "Gradrail": through_the_service(stack, cluster, spec, TURN_STEPS[kind]),
                "fit": of_a_peer(stack, sys.executable, "fit_peer", kind),
            }
            found = take_turns(rates, ROUNDS)
        for who, values in found.items():
            judge(f"{kind}, {who}, ms a step", spread([1000 / value for value in values]))
        ratio(f"{kind} / fit", found["Gradrail"], found["fit"], 1)
