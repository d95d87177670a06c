"""Workers that report made-up steps over HTTP."""

import secrets

import httpx2
import numpy as np

from gradrail._protocol import PREFIX, Block, Report
from tests.support.specs import ENDLESS, tiny

METRICS = [f"metric/{number}" for number in range(14)]
JSON = {"Content-Type": "application/json"}


def columns(count, seed):
    """Noise in all 64 bits, which is the worst case for storing and for printing."""
    return dict(
        zip(METRICS, np.random.default_rng(seed).normal(size=(14, count)).tolist(), strict=True)
    )


def claim(http):
    worker = {"id": secrets.token_hex(6), "name": "simulated", "accelerator": "cpu", "replicas": 1}
    return (
        http.post(f"{PREFIX}/claims", json={"worker": worker, "key": "k"}).raise_for_status().json()
    )


class Reporter:
    """Submits a job and holds it."""

    def __init__(self, url):
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=120)
        self.job = self.http.post("/jobs", json=tiny(steps=ENDLESS)).json()["id"]
        assert claim(self.http)["job_id"] == self.job
        self.path, self.step, self._number = f"{PREFIX}/jobs/{self.job}/attempts/1/reports", 0, 0

    def body(self, *blocks):
        messages = []
        for block in blocks:
            messages.append(Block.model_construct(first_step=self.step + 1, columns=block))
            self.step = messages[-1].last_step
        self._number += 1
        return Report.model_construct(number=self._number, messages=messages).model_dump_json()

    def report(self, *blocks):
        self.http.post(self.path, content=self.body(*blocks), headers=JSON).raise_for_status()
