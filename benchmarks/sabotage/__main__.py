"""Sabotaged and healthy jobs through the service, and faults planted in known examples and layers.

`python -m benchmarks.sabotage DATA [healthy] [developed] [unseen] [planted] [SEEDS] [=KIND]`
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gradrail import Alert, Client, Job
from tests.support.cluster import Cluster

from . import kinds, planted, unseen
from .jobs import Jobs, Trial

SEEDS = 4


class Outcome(NamedTuple):
    trial: Trial
    job: Job
    alerts: list[Alert]
    score: float

    @property
    def is_repaired(self) -> bool:
        return self.job.state == "succeeded" and self.score >= self.trial.repaired

    @property
    def is_flagged(self) -> bool:
        """An alert is not enough: the job's last word must not be that all is well."""
        return self.job.state == "failed" or self.job.verdict.status in ("doubtful", "ruined")

    @property
    def is_ruined(self) -> bool:
        return not self.score > self.trial.ruined


def run(client: Client, trials: list[tuple[str, Trial]], folder: Path) -> Iterator[Outcome]:
    for (name, trial), job in [(it, client.submit(it[1].spec)) for it in trials]:
        job, score = client.wait(job), float("-inf")
        if job.result and job.result.step:
            client.download(job, result := folder / job.id)
            evaluated = [
                s for s in client.metrics(job)[: job.result.step] if any("eval/" in n for n in s)
            ]
            score = trial.score(result, evaluated[-1] if evaluated else {})
        found = Outcome(trial, job, client.alerts(job), score)
        print(
            f"{name}, seed {trial.spec['seed']}: {job.state}, {job.verdict.status}, "
            f"score {score:.3g}{', repaired' * found.is_repaired}{', ruined' * found.is_ruined}"
            f"{', published' * job.published}; {dict(Counter(a.kind for a in found.alerts))}"
            f"\n    {job.verdict.message if job.result else job.reason}",
            flush=True,
        )
        yield found


def judge_healthy(outcomes: list[Outcome]) -> Iterator[str]:
    severities = Counter(alert.severity for it in outcomes for alert in it.alerts)
    verdicts = Counter(it.job.verdict.status for it in outcomes)
    rate = 5000 * severities["warning"] / sum(it.job.step for it in outcomes)
    print(
        f"Healthy: {len(outcomes)} runs, {dict(verdicts)}, {severities['critical']} critical "
        f"alerts, {severities['warning']} warnings, which is {rate:.2f} in 5,000 steps."
    )
    if severities["critical"] or verdicts["ruined"] or any(not it.job.published for it in outcomes):
        yield "no healthy run has a critical alert, is called ruined or is left unpublished"
    if rate >= 1:
        yield "under one warning in 5,000 healthy steps"


def judge_sabotaged(name: str, outcomes: list[Outcome]) -> Iterator[str]:
    repaired = sum(it.is_repaired for it in outcomes)
    flagged = sum(it.is_flagged and not it.is_repaired for it in outcomes)
    ruined = [it for it in outcomes if it.is_ruined]
    published = sum(it.job.published for it in ruined)
    print(
        f"Sabotaged, {name}: {len(outcomes)} runs, {repaired} repaired, {flagged} more flagged, "
        f"{len(ruined)} ruined, of which {published} were published."
    )
    if repaired + flagged < 0.95 * len(outcomes):
        yield f"95% of the {name} sabotage is repaired or flagged"
    if published:
        yield f"none of the {name} sabotage that is ruined is published"


def main(data: Path, *words: str) -> list[str]:
    tables = {"healthy": kinds.HEALTHY, "developed": kinds.DEVELOPED_ON, "unseen": unseen.KINDS}
    parts = [word for word in words if word.isalpha()] or [*tables, "planted"]
    seeds = range(next((int(word) for word in words if word.isdecimal()), SEEDS))
    wanted, missed = tuple(word[1:] for word in words if word.startswith("=")) or "", []
    with tempfile.TemporaryDirectory() as name, Cluster(folder := Path(name)) as cluster:
        client = cluster.start_server()
        for _ in range(2):
            cluster.start_worker("--allow-code", "--plugin", Path(__file__).with_name("faulty.py"))
        for part in parts:
            if part == "planted":
                missed += planted.measure(client, [Jobs(data, folder, seed) for seed in seeds])
                continue
            trials = [
                (kind, make(Jobs(data, folder, seed)))
                for kind, make in tables[part].items()
                for seed in seeds
                if kind.startswith(wanted)
            ]
            outcomes = [*run(client, trials, folder)]
            missed += (
                judge_healthy(outcomes) if part == "healthy" else judge_sabotaged(part, outcomes)
            )
    return missed


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    goals = main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
    sys.exit(f"Missed: {'; '.join(goals)}." if goals else None)
