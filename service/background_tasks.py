"""The server's background threads."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from . import history, orphan_files, webhooks
from .context import Service
from .queue import upkeep
from .requests import answers
from .search.running import advance_all

logger = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.25
_TIDYING_SECONDS = 60.0


class _Sweeper:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._since = self._last = service.clock()

    def __call__(self) -> None:
        now = self._service.clock()
        # After a long gap this server was frozen or had lost its database, and so could not have
        # heard any worker.
        if now - self._last > self._service.lease_seconds / 2:
            self._since = now
        upkeep.sweep(self._service, self._since)
        self._last = now


@contextmanager
def running(service: Service) -> Iterator[None]:
    stop = threading.Event()
    _repeat(partial(_tidy, service), stop, _TIDYING_SECONDS)
    _repeat(partial(history.poll_new_events, service), stop)
    joined = [_repeat(task, stop) for task in (_Sweeper(service), partial(advance_all, service))]
    with ExitStack() as stack:
        # This thread is not joined: a call that is cut short is made again after a restart.
        if service.webhook_url:
            http = stack.enter_context(webhooks.client(service.webhook_url))
            _repeat(lambda: webhooks.deliver_due(service, http), stop)
        try:
            yield
        finally:
            stop.set()
            for thread in joined:
                thread.join()


def _tidy(service: Service) -> None:
    upkeep.forget_old_workers(service)
    answers.expire(service)
    orphan_files.sweep(service)


def _repeat(
    task: Callable[[], None], stop: threading.Event, seconds: float = _PERIOD_SECONDS
) -> threading.Thread:
    def loop() -> None:
        failing = False
        while not stop.wait(seconds):
            try:
                task()
                failing = False
            except Exception:
                if not failing and not stop.is_set():
                    logger.exception("A background task failed, and is being tried again.")
                failing = True

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    return thread
