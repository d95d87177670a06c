"""Plays a search's trials with a known score, which is lowest at a learning rate of 0.01."""

import math

from gradrail._protocol import Judged
from gradrail.resources import Verdict
from gradrail.service import groups
from gradrail.service.search import running

from .specs import tiny_classifier

SPEC = tiny_classifier(steps=100, eval={"every": 25}, optimizer={"learning_rate": 1e-4})
RATE = "optimizer.learning_rate"
SPACE = {RATE: {"log": [1e-5, 10]}, "seed": {"int": [0, 999]}}


def loss(spec, step):
    return 1 + (math.log10(spec["optimizer"]["learning_rate"]) + 2) ** 2 + 1 / step


def play(worker):
    """Trains the claimed trial until it ends or is stopped. A rate above 1 diverges."""
    spec = worker.job.spec
    worker.save()
    if spec["optimizer"]["learning_rate"] > 1:
        return worker.end("diverged")
    while worker.step < spec["steps"]:
        worker.train(24)
        if worker.train(1, **{"eval/loss": loss(spec, worker.step + 1)}).stop:
            return worker.end("stopped")
    return worker.end("finished", save=True)


def finish_ruined(worker, **metrics):
    verdict = Verdict(status="ruined", message="It has learnt nothing.")
    worker.train(worker.job.spec["steps"], **metrics)
    worker.report(Judged(verdict=verdict), worker.upload().model_copy(update={"verdict": verdict}))
    worker.end("finished")


def play_all(service, worker, group):
    while worker.claim():
        play(worker)
        running.advance(service, group)
    return groups.describe(service, group)
