"""How soon the digits job answers: `python -m benchmarks.latency`."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gradrail import Client, Event
from gradrail._spec.documents import read_document
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

SPEC = read_document(Path(__file__).parents[1] / "examples/digits.yaml")
TRIALS = 11
LIMITS = {"tuning to its effect": 1, "NaN to the client's alert": 1, "cancel to a free worker": 2}


def until(events: Iterator[Event], kind: str, wanted: Callable[..., bool]) -> None:
    next(event for event in events if event.type == kind and wanted(event.data))


def trial(client: Client, chance: random.Random) -> list[float]:
    # With no divergence verdict, the job is still training when it is cancelled.
    job = client.submit({**SPEC, "steps": 10**9, "guard": {"patience": 10**6}})
    events, seconds = client.watch(job), []
    until(events, "metrics", lambda block: block.items[-1]["step"] > 600)

    def timed(act: Callable[[], object], wait: Callable[[], object]) -> None:
        time.sleep(chance.uniform(0, 1))  # to land anywhere within a block
        began = time.monotonic()
        act()
        wait()
        seconds.append(time.monotonic() - began)

    timed(
        lambda: client.tune(job, {"clipping": {"threshold": 0.5}}),
        lambda: until(events, "metrics", lambda b: b.items[-1]["critic/clip_threshold"] == 0.5),
    )
    # The clock starts at the request that causes the NaN, so this is an upper bound.
    timed(
        lambda: client.tune(job, {"optimizer": {"learning_rate": 1e25}}),
        lambda: until(events, "alert", lambda alert: alert.kind == "nan"),
    )
    timed(lambda: client.cancel(job), lambda: eventually(lambda: not client.workers()[0].job))
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        client, chance = cluster.start_server(), random.Random(0)
        cluster.start_worker()
        trials = [trial(client, chance) for _ in range(TRIALS)]
    measured = dict(zip(LIMITS, zip(*trials, strict=True), strict=True))
    for name, times in measured.items():
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"{name}: median {statistics.median(times):.2f} s ({spread})")
    assert all(statistics.median(measured[name]) < limit for name, limit in LIMITS.items())


if __name__ == "__main__":
    main()
