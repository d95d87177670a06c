"""Requests to a worker that is training: `python -m benchmarks.serving DATA [digits|dcgan]`.

DATA holds `tables/adult.csv` and `mnist/`. The client is `curl`, once a second.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd

from benchmarks.speed.ratios import judge, missed, spread, take_turns
from tests.support.cluster import Cluster
from tests.support.customers import customers
from tests.support.waiting import eventually

SECONDS, ROUNDS = 6, 9
ENDLESS = {"steps": 10**9, "checkpoints": {"every": 10**8}, "eval": {"every": 10**8}}


def requests(client, data):
    """The route and the body of each kind of request, with a model trained for it."""
    adult = pd.read_csv(data / "tables/adult.csv", skipinitialspace=True)
    examples, labels = adult.iloc[:, :-1], adult.iloc[:, -1]
    jobs = [
        client.submit({"task": "tabular", "steps": 500}, data=adult),
        client.submit({"task": "tabular", "steps": 500}, data=customers(3000)),
        client.submit({"task": "classifier", "steps": 300}, data=(examples, labels)),
    ]
    rows, people, incomes = (client.wait(job).id for job in jobs)
    return {
        "Adult rows": (f"{rows}/samples", {"n": 100}),
        "customers": (f"{people}/samples", {"n": 100}),
        "predictions": (f"{incomes}/predictions", {"rows": examples[:100].to_dict("records")}),
    }


def curl(address, body):
    """Returns the seconds that the request took, by curl's own clock."""
    options = ["--noproxy", "*", "-sS", "-w", "%{stderr}%{http_code} %{time_total}"]
    command = ["curl", *options, "--json", json.dumps(body), address]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, seconds = done.stderr.split()
    assert (status, len(done.stdout.splitlines())) == ("200", 101), done.stdout[:300]
    return float(seconds)


def measure(client, job, asked):
    arrivals, waits = [], {name: [] for name in asked}

    def listen():
        for event in client.watch(job):
            if event.type == "metrics":
                arrivals.append((time.monotonic(), event.data.items[-1]["step"]))

    def steps_a_second(name=None):
        began, first = time.monotonic(), len(arrivals)
        for second in range(1, SECONDS + 1):
            if name:
                route, body = asked[name]
                waits[name].append(1000 * curl(f"{client.url}/jobs/{route}", body))
            time.sleep(max(began + second - time.monotonic(), 0))
        (start, step), (end, last) = arrivals[first], arrivals[-1]
        return (last - step) / (end - start)

    threading.Thread(target=listen, daemon=True).start()
    eventually(lambda: len(arrivals) > 60)  # by then the spare trainer has started too
    for route, body in asked.values():
        curl(f"{client.url}/jobs/{route}", body)
    turns = {name: lambda name=name: steps_a_second(name) for name in (None, *asked)}
    rates = take_turns(turns, ROUNDS)
    print(f"  alone: {spread(rates[None])} steps a second")
    for name in asked:
        judge(f"{name}, ms", spread(waits[name]), statistics.median(waits[name]) < 200, "< 200")
        ratios = [busy / alone for busy, alone in zip(rates[name], rates[None], strict=True)]
        judge(f"{name}, speed", spread(ratios), statistics.median(ratios) > 0.95, "> 0.95")


def main(data, chosen):
    trained = {
        "digits": {"data": {"builtin": "digits"}},
        "dcgan": {"data": {"path": str(data / "mnist")}, "model": "dcgan"},
    }
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        client = cluster.start_server()
        cluster.start_worker()
        asked = requests(client, data)
        for title, spec in ((it, trained[it]) for it in chosen or trained):
            print(f"While it trains {title}:", flush=True)
            measure(client, job := client.submit({"task": "wgan", **spec, **ENDLESS}), asked)
            client.wait(client.cancel(job))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
