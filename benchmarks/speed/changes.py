"""What a change to the trainer gains or costs, timed in turns with the trainer as it is.

`python -m benchmarks.speed.changes` switches off each hand tuning. With the path of another
checkout, in which `make setup` has run, it compares with that checkout instead.
"""

import os
import sys
from contextlib import ExitStack

from tests.support.cluster import ENGINE

from . import ratios
from .training import cpu_has_bfloat16, without_the_service

ROUNDS = int(os.environ.get("ROUNDS", 15))
TUNINGS = {
    "mlp": ["leaky_relu", "packing"],
    "dcgan": ["convolutions", "leaky_relu", "packing"],
    "digits": ["leaky_relu", "packing"],
}
if ENGINE == "jax":
    TUNINGS = {"dcgan": ["patches", "barriers", "huge_pages"], "digits": ["small", "packing"]}


def hand_tunings():
    for name, tunings in TUNINGS.items():
        with ExitStack() as stack:
            rates = {each: without_the_service(stack, name, "float32", each) for each in tunings}
            found = ratios.take_turns({"all": without_the_service(stack, name), **rates}, ROUNDS)
        for tuning in tunings:
            ratios.ratio(f"{name}, with / without {tuning}", found["all"], found[tuning])


def against(checkout):
    jobs = [(name, "float32") for name in TUNINGS]
    if cpu_has_bfloat16():
        jobs += [("mlp", "bfloat16"), ("dcgan", "bfloat16")]
    for name, precision in jobs:
        with ExitStack() as stack:
            rates = {
                place: without_the_service(stack, name, precision, checkout=place)
                for place in (None, checkout)
            }
            # The two MLPs' ratios vary most from run to run, so they get more rounds.
            found = ratios.take_turns(rates, ROUNDS if name == "dcgan" else 2 * ROUNDS + 1)
        ratios.ratio(f"{name} in {precision}, this / that", found[None], found[checkout], 0.95)


if __name__ == "__main__":
    against(sys.argv[1]) if sys.argv[1:] else hand_tunings()
    sys.exit(f"Missed: {'; '.join(ratios.missed)}." if ratios.missed else None)
