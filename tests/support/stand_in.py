"""A worker and trainer played by the test, speaking to the queue directly."""

import io
import secrets

from gradrail._files import describe_stream
from gradrail._protocol import STATE_FILE, Block, Claim, Ended, Report, Saved, WorkerInfo
from gradrail._revisions import REVISION
from gradrail.service.queue import claims, reports


class Clock:
    def __init__(self):
        self.now = 1_000_000.0

    def __call__(self):
        return self.now


class StandIn:
    def __init__(self, service, accelerator="cpu", replicas=8, **more):
        self.service = service
        self.info = WorkerInfo(
            id=secrets.token_hex(4),
            name="stand-in",
            accelerator=accelerator,
            replicas=replicas,
            **{"revision": REVISION, **more},
        )
        self.job, self.step, self.number = None, 0, 0

    def claim(self, key=None):
        self.job = claims.claim(
            self.service, Claim(worker=self.info, key=key or secrets.token_hex(4))
        )
        self.step, self.number = self.job.start.step if self.job and self.job.start else 0, 0
        return self.job

    def report(self, *messages, **more):
        self.number += 1
        self.last = Report(number=self.number, messages=messages, rank=self.job.rank, **more)
        return self.repeat()

    def repeat(self):
        return reports.receive(
            self.service, reports.Lease(self.job.job_id, self.job.attempt), self.last
        )

    def train(self, count, **metrics):
        """Each step's `loss` tells its attempt and number: 2007 is step 7 of attempt 2."""
        steps = range(self.step + 1, self.step + count + 1)
        columns = {"loss": [1000.0 * self.job.attempt + step for step in steps]}
        columns |= {name: [value] * count for name, value in metrics.items()}
        self.step += count
        return self.report(Block(first_step=steps[0], columns=columns))

    def upload(self, healthy=True, **more):
        files = {}
        for name in (STATE_FILE, "model.keras", *more):
            content = more.get(name, f"{name} {self.job.attempt}-{self.step}".encode())
            files[name] = describe_stream(io.BytesIO(content))
            place = (reports.Lease(self.job.job_id, self.job.attempt), self.step, name)
            reports.store_file(self.service, *place, files[name].sha256, io.BytesIO(content))
        return Saved(step=self.step, healthy=healthy, files=files)

    def save(self, healthy=True):
        return self.report(self.upload(healthy))

    def train_and_save(self, *counts):
        for count in counts:
            self.train(count)
            self.save()

    def end(self, outcome, message="It happened.", save=False):
        checkpoint = self.upload() if save else None
        return self.report(Ended(outcome=outcome, message=message, checkpoint=checkpoint))

    def finish(self, **metrics):
        self.train(self.job.spec["steps"] - self.step, **metrics)
        return self.end("finished", save=True)
