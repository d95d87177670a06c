"""Fulfils clients' requests for samples and the like on the CPU, even while the worker trains."""

import logging
import queue
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gradrail._environment import installed_engine
from gradrail._files import describe_file, in_units
from gradrail._orders import ORDER, Outcome
from gradrail._protocol import (
    MAX_LINE_CHARACTERS,
    MAX_RESULT_BYTES,
    Lane,
    RequestAssignment,
    RequestClaim,
    RequestReport,
    WorkerConfig,
    WorkerInfo,
)
from gradrail._spec.job import EngineName
from gradrail._spec.uploads import DATASET_FILE
from gradrail.errors import GradrailError
from gradrail.resources import FileInfo

from .link import GaveUp, Link
from .models import ProcessPool, WarmProcess

logger = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS, _HEARTBEAT_SECONDS = 10.0, 1.5, 0.5


class Limits(NamedTuple):
    processes: int
    idle_seconds: float
    """After this long without a request, a process is ended to free its memory."""
    seconds: float
    """For one request."""
    grace_seconds: float
    """How long a withdrawn request may go on. Killing its process would unload every model, and a
    client with little patience would never find one loaded."""


LIMITS: dict[Lane, Limits] = {
    "quick": Limits(processes=3, idle_seconds=1800, seconds=300, grace_seconds=30),
    "bulk": Limits(processes=1, idle_seconds=120, seconds=6 * 3600, grace_seconds=1),
    "preview": Limits(processes=1, idle_seconds=120, seconds=600, grace_seconds=5),
}


@contextmanager
def fulfilling(
    url: str, token: str | None, worker: WorkerInfo, worker_config: WorkerConfig
) -> Iterator[None]:
    """Takes requests for the length of the block. The server offers an unfinished one again."""
    stop = threading.Event()
    lanes = {
        name: _Lane(Link(url, token), worker.engine, worker_config, limits, stop)
        for name, limits in LIMITS.items()
    }
    threads = [threading.Thread(target=lane.serve, daemon=True) for lane in lanes.values()]
    claiming = partial(_claim, Link(url, token), worker.id, lanes, stop)
    for thread in (*threads, threading.Thread(target=claiming, daemon=True)):
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for lane in lanes.values():
            lane.waiting.put(None)
        for thread in threads:
            thread.join(_RETRY_SECONDS)


def _claim(link: Link, worker_id: str, lanes: dict[Lane, "_Lane"], stop: threading.Event) -> None:
    while not stop.is_set():
        key = secrets.token_hex(16)
        claim = RequestClaim(worker_id=worker_id, key=key, wait_seconds=_POLL_SECONDS)
        began, request = time.monotonic(), None
        with suppress(GradrailError):  # the worker's main loop reports an outage
            request = link.claim_request(claim)
        if request:
            lanes[request.lane].waiting.put((request, key))
        else:
            stop.wait(began + _RETRY_SECONDS - time.monotonic())


class _Lane:
    def __init__(
        self,
        link: Link,
        engine: EngineName,
        worker_config: WorkerConfig,
        limits: Limits,
        stop: threading.Event,
    ) -> None:
        self._engine = engine
        self._link, self._worker_config, self._limits = link, worker_config, limits
        self._stop, self._pool = stop, ProcessPool(limits.processes, limits.idle_seconds)
        self.waiting: queue.SimpleQueue[tuple[RequestAssignment, str] | None] = queue.SimpleQueue()

    def serve(self) -> None:
        with closing(self._pool), ThreadPoolExecutor(1) as thread:
            while not self._stop.is_set():
                with suppress(queue.Empty, GradrailError, GaveUp):
                    if taken := self.waiting.get(timeout=_POLL_SECONDS):
                        request, key = taken
                        self._link.hold(key)
                        self._take(request, thread)
                self._pool.close_idle()

    def _take(self, request: RequestAssignment, thread: ThreadPoolExecutor) -> None:
        is_own = request.order["spec"]["model"]["architecture"] == "custom"
        engine = installed_engine(request.engine or self._engine)
        for _ in range(2):
            try:
                warm = self._pool.get(request.model if is_own else None, engine)
            except OSError as error:
                report: RequestReport | None = RequestReport(
                    failure=f"The worker cannot start a process ({error})."
                )
                break
            was_used, deadline = bool(warm.folders), time.monotonic() + self._limits.seconds
            report = self._supervise(request, warm, thread, deadline)
            # A process that has served others may have died of something other than this request.
            has_died = not warm.process.is_usable and time.monotonic() < deadline
            if not (report and was_used and has_died):
                break
        if report:
            self._link.report_request(request, report, self._stop)

    def _supervise(
        self,
        request: RequestAssignment,
        warm: WarmProcess,
        thread: ThreadPoolExecutor,
        deadline: float,
    ) -> RequestReport | None:
        """Returns why it failed, if it did. A heartbeat raises once the request is withdrawn."""
        give_up = threading.Event()
        work = thread.submit(self._fulfil, request, warm, give_up)
        try:
            while not wait([work], _HEARTBEAT_SECONDS).done:
                if self._stop.is_set():
                    return None
                if time.monotonic() > deadline:
                    minutes = self._limits.seconds / 60
                    return RequestReport(failure=f"It was stopped after {minutes:g} minutes.")
                try:
                    self._link.report_request(request, RequestReport(), self._stop)
                except GradrailError:
                    if not wait([work], self._limits.grace_seconds).done:
                        raise
        finally:
            if not work.done():
                give_up.set()
                warm.process.kill()
                wait([work])
            warm.used_at = time.monotonic()
        try:
            outcome = work.result()
        except Exception as error:
            if not isinstance(error, GradrailError | OSError):
                logger.exception("A request failed.")
            outcome = Outcome(failure=f"The worker could not fulfil it. {error}")
        text = (outcome.refusal or outcome.failure or "")[:MAX_LINE_CHARACTERS]
        return RequestReport(failure=text, is_refusal=bool(outcome.refusal)) if text else None

    def _fulfil(
        self, request: RequestAssignment, warm: WarmProcess, give_up: threading.Event
    ) -> Outcome:
        def fetch(files: dict[str, FileInfo], folder: Path) -> None:
            for name, info in files.items():
                self._link.download(request, f"files/{name}", folder / name, give_up)
                if describe_file(folder / name) != info:
                    raise GradrailError(f"Its {name} is damaged in the server's file store.")

        with TemporaryDirectory(dir=warm.process.folder) as name:
            out, data = Path(name, f"result.{request.format}"), Path(name, DATASET_FILE)
            folder = Path(name)
            if request.model:
                folder = warm.folder_of(request.model, partial(fetch, request.files))
            if request.inline_input:
                data.write_bytes(request.inline_input)
            elif request.input:
                fetch({DATASET_FILE: request.input}, data.parent)
            own = {"folder": folder, "out": out, "data": data if request.input else None}
            limits = {"worker_config": self._worker_config, "max_bytes": MAX_RESULT_BYTES}
            outcome = warm.process.run(ORDER.validate_python(request.order | own | limits))
            if outcome != Outcome():
                return outcome
            if out.stat().st_size > MAX_RESULT_BYTES:
                return Outcome(refusal=f"A result is limited to {in_units(MAX_RESULT_BYTES)}.")
            self._link.upload_result(request, out, give_up)
        return outcome
