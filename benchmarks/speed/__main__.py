"""`make bench`, or `make bench PARTS="mlp mlflow"`. It fails if a goal is missed."""

import sys
from functools import partial
from tempfile import TemporaryDirectory

from tests.support.cluster import Cluster
from tests.support.programs import assert_isolated

from . import load, own_models, ratios, starting, tracking, training
from .works import WORKS

PARTS = {
    **{name: partial(training.speed, name=name) for name in WORKS},
    **{
        p.__name__: p
        for p in (
            own_models.fit,
            tracking.mlflow,
            starting.ray,
            load.streams,
            load.queue,
            training.memory,
        )
    },
}

if set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"The parts are: {', '.join(PARTS)}.")
assert_isolated()
for name in sys.argv[1:] or PARTS:
    print(name, flush=True)
    with TemporaryDirectory() as folder, Cluster(folder) as cluster:
        PARTS[name](cluster)
sys.exit(f"Missed: {'; '.join(ratios.missed)}." if ratios.missed else None)
