"""Wakes long polls when this server has news for them, such as a queued job.

This is only an optimisation: they also poll the database, which is how they see what another server
has done.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

_LOOK_SECONDS = 0.4


class Wakeups:
    def __init__(self) -> None:
        self._waiters: dict[asyncio.Event, str] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self.closing = False

    def announce(self, topic: str = "") -> None:
        """Wakes all that listen to the topic. Any thread may call it."""
        if self._loop and not self.closing and self._waiters:
            self._loop.call_soon_threadsafe(self._wake, topic)

    def close(self) -> None:
        """Tells long polls to end, so that they do not hold up a shutdown."""
        self.closing = True
        self._wake()

    @contextmanager
    def listening(self, topic: str = "") -> Iterator[Callable[[], Awaitable[None]]]:
        """Yields a function that waits for a wakeup, or until it is time to poll again.

        If a wakeup has come since its last call, it returns at once.
        """
        self._loop, news = asyncio.get_running_loop(), asyncio.Event()

        async def wait() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _LOOK_SECONDS)
            news.clear()

        self._waiters[news] = topic
        try:
            yield wait
        finally:
            del self._waiters[news]

    def _wake(self, topic: str | None = None) -> None:
        for news, own in self._waiters.items():
            if topic in (None, own):
                news.set()
