"""Replays steps on request, in a process of its own on the CPU, even while the worker trains."""

import logging
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

from gradrail._environment import NO_GPUS
from gradrail._protocol import (
    Assignment,
    Claim,
    Diagnosed,
    Ended,
    ReplayReport,
    WorkerConfig,
    WorkerInfo,
)
from gradrail.errors import GradrailError

from .cache import Cache
from .devices import Offer
from .inputs import fetch_inputs
from .link import GaveUp, Link
from .process import TrainerProcess

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.5


class Replayer:
    def __init__(
        self, link: Link, cache: Cache, worker_config: WorkerConfig, stop: threading.Event
    ) -> None:
        self._link, self._cache, self._worker_config, self._stop = link, cache, worker_config, stop

    def serve(self, info: WorkerInfo) -> None:
        """Takes one replay at a time until `stop` is set. The server offers a lost one again."""
        while not self._stop.wait(_POLL_SECONDS):
            with suppress(GradrailError, GaveUp, OSError):
                if job := self._link.claim_replay(Claim(worker=info, key=secrets.token_hex(16))):
                    logger.info("A replay started.", extra={"fields": {"job": job.job_id}})
                    self._replay(job, Offer("cpu", variables=NO_GPUS, engine=info.engine))

    def _replay(self, job: Assignment, offer: Offer) -> None:
        trainer = TrainerProcess(offer, self._worker_config)
        with closing(trainer), ThreadPoolExecutor() as threads:
            try:
                threads.submit(list, trainer.printed_lines())  # or its pipe would fill up
                result = threads.submit(self._run, job, trainer)
                while not wait([result], 1).done:
                    if self._stop.is_set():
                        return
                    self._link.report_replay(job, ReplayReport(), self._stop)
                self._link.report_replay(job, result.result(), self._stop)
            finally:
                trainer.kill()  # so that the threads end

    def _run(self, job: Assignment, trainer: TrainerProcess) -> ReplayReport:
        try:
            lost = fetch_inputs(job, trainer.folder, self._link, self._cache, self._stop)
        except (GradrailError, OSError) as error:
            return ReplayReport(failure=str(error)[:1000])
        if lost:
            return ReplayReport(failure=lost.message or "Its checkpoint is gone or damaged.")
        trainer.send(job)
        for message in trainer.messages():
            if isinstance(message, Diagnosed):
                return ReplayReport(diagnosis=message.diagnosis)
            if isinstance(message, Ended):
                return ReplayReport(failure=message.message or "The worker ran out of memory.")
        return ReplayReport(failure=trainer.kill())
