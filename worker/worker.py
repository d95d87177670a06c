"""The worker's main loop: claim a job, run the attempt, and repeat."""

import ctypes
import logging
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from pydantic import ValidationError

from gradrail._config import Hardware, Membership, Provision
from gradrail._protocol import Assignment, Claim, Report, WorkerInfo
from gradrail._revisions import REVISION
from gradrail._shutdown import Shutdown
from gradrail._spec.base import IDENTIFIER_RULE
from gradrail.errors import ApiError, GradrailError

from . import devices
from .attempt import Attempt
from .cache import Cache, default_folder
from .compilation_cache import CompilationCache
from .health import Health
from .link import GaveUp, Link
from .peering import PortReservation
from .process import TrainerProcess
from .replays import Replayer
from .requests import fulfilling

logger = logging.getLogger(__name__)

# A long poll returns as soon as there is a job, so this only bounds how long an idle worker takes
# to shut down.
_POLL_SECONDS = 2.0
_PR_SET_DUMPABLE = 4


class Worker:
    """Claims and runs jobs. It keeps a spare trainer process that has imported the engine."""

    def __init__(
        self, hardware: Hardware, replicas: int | None, provision: Provision, membership: Membership
    ) -> None:
        networks, prefixes = provision.networks(), provision.prefixes()
        self._port = PortReservation(membership.peer_address)
        self._health_file = membership.health_file
        self._offer = devices.detect(hardware, replicas)
        self._cache = Cache(provision.cache or default_folder())
        self._worker_config = provision.worker_config()
        self._worker_config.cache = self._cache.folder
        if provision.allow_code:
            _hide_from_other_processes()
        try:
            self._info = WorkerInfo(
                id=secrets.token_hex(6),
                name=membership.name or socket.gethostname(),
                accelerator=self._offer.kind,
                replicas=self._offer.count,
                engine=self._offer.engine,
                networks=networks,
                uri_prefixes=prefixes,
                models=provision.models(),
                pool=membership.pool,
                build=self._offer.build,
                revision=REVISION,
                memory_bytes=self._offer.memory_bytes,
            )
        except ValidationError:
            raise GradrailError(
                "A worker's name is at most 200 printable characters. For its pool, use "
                f"{IDENTIFIER_RULE}."
            ) from None
        self._spare: TrainerProcess | None = None
        self._health = Health(self._info.name, self._offer, self._cache)

    def __enter__(self) -> Self:
        self._prepare_spare()
        return self

    def __exit__(self, *_: object) -> None:
        self._port.release()
        self._close_spare()

    def work(
        self,
        url: str,
        token: str | None,
        shutdown: Shutdown,
        only_job: str | None = None,
        on_connected: Callable[[], None] = lambda: None,
    ) -> None:
        """Claims and runs jobs until shutdown. With `only_job`, it claims no other job."""
        link, info = (
            Link(url, token, self._health_file),
            self._info.model_copy(update={"only_job": only_job}),
        )
        offered = info.replicas, info.accelerator, self._offer.title
        logger.info("Worker %s offers %d x %s. Its engine is %s.", info.id, *offered)
        # For a single job, a spare process would only cost memory.
        prepare: Callable[[], None] = (lambda: None) if only_job else self._prepare_spare
        wait = 0.0  # the first claim returns at once, and shows that the server knows this worker
        replayer = Replayer(Link(url, token), self._cache, self._worker_config, shutdown.asked)
        threading.Thread(target=replayer.serve, args=(info,), daemon=True).start()
        with suppress(GaveUp), fulfilling(url, token, info, self._worker_config):
            while not shutdown.asked.is_set():
                if trouble := self._health.check():
                    self._close_spare()  # the trouble may have broken its startup
                else:
                    prepare()
                asking = info if only_job else self._reserve_peer_address(url)
                asking = asking.model_copy(update={"trouble": trouble})
                claim = Claim(worker=asking, key=secrets.token_hex(16), wait_seconds=wait)
                job = link.claim(claim, shutdown.asked)
                on_connected()
                wait = 0.1 if only_job else _POLL_SECONDS  # a long poll would delay `run`'s exit
                if job:
                    fields = {"fields": {"job": job.job_id, "attempt": job.attempt}}
                    logger.info("An attempt started.", extra=fields)
                    ending = self._attempt(link, job, shutdown, prepare)
                    self._port.release()
                    logger.info("An attempt ended: %s", ending, extra=fields)
        link.leave(info.id)

    def _attempt(
        self, link: Link, job: Assignment, shutdown: Shutdown, prepare: Callable[[], None]
    ) -> str:
        try:
            trainer = self._take_spare()
        except OSError as error:
            ended = self._health.mark_unwell(f"It cannot start a trainer process ({error}).")
            with suppress(ApiError):  # the attempt is over in any case
                link.report(job, Report(number=1, messages=[ended], rank=job.rank), shutdown.forced)
            return ended.message
        compiled = CompilationCache(self._cache.folder, self._info.build, job, trainer.folder)
        compiled.restore()

        def on_first_step() -> None:
            compiled.keep()
            # The next spare starts only after the first step, so that it does not slow compilation.
            prepare()

        attempt = Attempt(link, job, trainer, shutdown, self._cache, self._health)
        return attempt.run(on_first_step)

    def _reserve_peer_address(self, url: str) -> WorkerInfo:
        """Returns the worker's info with the peer address for a gang, if it can join one."""
        if not self._offer.joins_gangs:
            return self._info
        self._port.hold(url)
        where = f", on loopback at {socket.gethostname()}" if self._port.is_loopback else ""
        changes = {"address": self._port.address, "build": self._info.build + where}
        return self._info.model_copy(update=changes)

    def _prepare_spare(self) -> None:
        with suppress(OSError):  # it is tried again for the next job, and reported then
            self._spare = self._take_spare()

    def _take_spare(self) -> TrainerProcess:
        # A temporary-file cleaner may have removed the folder of a spare that waited long.
        if (spare := self._spare) and spare.is_alive and spare.folder.is_dir():
            self._spare = None
            return spare
        self._close_spare()
        return TrainerProcess(self._offer, self._worker_config)

    def _close_spare(self) -> None:
        if self._spare:
            self._spare.close()
        self._spare = None


def _hide_from_other_processes() -> None:
    """Keeps a job's code from reading the token in this process's memory or environment.

    Linux then lets only root look into the process.
    """
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
