"""Starting a job, against Ray Jobs."""

import sys
import time
from functools import partial
from pathlib import Path

from gradrail._cli.options import load_spec
from gradrail._environment import ENGINES
from tests.support.cluster import trainers
from tests.support.programs import free_port
from tests.support.waiting import eventually

from .peer_servers import peer_server
from .ratios import judge, peer, ratio, spread, take_turns


def ray(cluster):
    """From the request to the news of the first step of the digits demo, with the worker idle."""
    client, port = cluster.start_server(), free_port()
    workers = [cluster.start_worker("--engine", engine) for engine in ENGINES]
    mark = cluster.folder / "stepped"
    first_step = "from benchmarks.speed import keras_peer as k, works as w; "
    first_step += "k.make_trainer(w.WORKS['digits'], 'plain')[0]()"
    entry = f"""cd {Path.cwd()} && {sys.executable} -c "{first_step}; open('{mark}', 'w')" """
    options = ("--head", "--block", "--node-ip-address", "127.0.0.1", "--dashboard-port", port)

    def settle():
        for it in workers:
            eventually(
                lambda it=it: len(trainers(it)) == 1 and not trainers(it)[0].cpu_percent(0.5)
            )

    def ours(engine, *, is_new):
        for archive in cluster.folder.glob("gradrail/programs-*") if is_new else ():
            archive.unlink()
        settle()
        spec = load_spec(Path("examples/digits.yaml"), [f"resources.engine={engine}"])
        began, job = time.perf_counter(), client.submit(spec)
        next(event for event in client.watch(job) if event.type == "metrics")
        taken = time.perf_counter() - began
        client.wait(client.cancel(job))
        return taken

    def theirs():
        settle()
        mark.unlink(missing_ok=True)
        began, job = time.perf_counter(), http.post("/api/jobs/", json={"entrypoint": entry}).json()
        eventually(mark.exists)
        taken = time.perf_counter() - began
        eventually(
            lambda: http.get(f"/api/jobs/{job['submission_id']}").json()["status"] == "SUCCEEDED"
        )
        return taken

    kinds = {
        f"{age} network on {engine}": partial(ours, engine, is_new=age == "new")
        for engine in ENGINES
        for age in ("new", "known")
    }
    with peer_server(
        cluster.folder,
        port,
        "/api/version",
        peer("ray"),
        "start",
        *options,
        "--disable-usage-stats",
    ) as http:
        found = take_turns({"Ray": theirs, **kinds}, 5)
    for who, values in found.items():
        judge(f"{who}, seconds to the first step", spread(values))
    for kind in kinds:
        ratio(
            f"first step of a {kind}, times faster",
            found["Ray"],
            found[kind],
            least=3 if kind == "new network on jax" else 2,
        )
