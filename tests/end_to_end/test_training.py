"""A real server, a real worker and its trainers."""

import math

import httpx2
import numpy as np
import pytest

from gradrail.events import Metrics
from gradrail.resources import MetricsPage
from tests.support.cluster import Cluster
from tests.support.specs import tiny, untimed


@pytest.mark.parametrize(
    "database_url", ["postgresql", pytest.param("sqlite", marks=pytest.mark.soak)], indirect=True
)
def test_polling_and_a_dropped_stream_both_give_every_step_once(tmp_path, database_url):
    spec = tiny(
        steps=1500,
        resources={"replicas": 2},
        clipping={"method": "none"},
        drill={"nan_steps": [700]},
    )
    with Cluster(tmp_path, "--database-url", database_url) as cluster:
        client = cluster.start_server()
        job = client.submit(spec)
        cluster.start_worker()
        http = httpx2.Client(base_url=f"{cluster.url}/jobs/{job.id}/", trust_env=False, timeout=100)
        streamed, polled, last_event, cursor, connections = [], [], "0", "", 0
        while not polled or polled[-1]["step"] < 1500:
            # Each connection is dropped after one block, and the next resumes it by header.
            with http.sse("events", headers={"Last-Event-ID": last_event}) as stream:
                for event in stream if stream.response.status_code == 200 else ():
                    last_event = event.id
                    if event.event == "metrics":
                        streamed += Metrics.model_validate_json(event.data).items
                        break
            connections += 1
            page = MetricsPage(**http.get("metrics", params={"after": cursor, "limit": 77}).json())
            polled, cursor = polled + page.items, page.next
        for event in client.watch(job, after=last_event):
            streamed += event.data.items if event.type == "metrics" else []

        assert connections > 10
        assert [step["step"] for step in streamed] == list(range(1, 1501))
        assert untimed(polled) == untimed(streamed)
        assert math.isnan(polled[699]["critic/loss"])
        assert polled[699]["critic/clip_threshold"] == math.inf
        assert ("nan", 700) in [(alert.kind, alert.step) for alert in client.alerts(job)]
        assert (client.show(job).state, client.show(job).result.step) == ("succeeded", 1500)
        files = client.download(job, tmp_path / "out")
        assert {path.name for path in files} == {
            "data.json", "model.keras", "nearest.png", "progress.png", "samples.npy", "samples.png"
        }  # fmt: skip
        assert np.load(tmp_path / "out/samples.npy").shape == (2000, 8, 8, 1)
        assert "Attempt 1: 2 x cpu, from step 0." in [line.text for line in client.logs(job)]
