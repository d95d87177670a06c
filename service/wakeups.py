"""Wakes waiting requests when this server changes what they wait for.

Only an optimisation: waiters also look for themselves, which is how they see another server's work.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

QUEUE = "the queue"  # every other topic is a job's id
_LOOK_SECONDS = 0.4


class Wakeups:
    def __init__(self) -> None:
        self._waiters: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._loop: asyncio.AbstractEventLoop | None = None
        self.closing = False

    def announce(self, topic: str) -> None:
        """Safe to call from any thread."""
        if self._loop and not self.closing and topic in self._waiters:
            self._loop.call_soon_threadsafe(self._wake, topic)

    def close(self) -> None:
        """Tells streams and long polls to end, so that they do not hold up a shutdown."""
        self.closing = True
        for topic in self._waiters:
            self._wake(topic)

    @contextmanager
    def listening(self, topic: str) -> Iterator[Callable[[], Awaitable[None]]]:
        """Yields a function that waits for news. News since its last call ends the wait at once."""
        self._loop, news = asyncio.get_running_loop(), asyncio.Event()

        async def wait() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _LOOK_SECONDS)
            news.clear()

        self._waiters[topic].add(news)
        try:
            yield wait
        finally:
            self._waiters[topic].remove(news)
            if not self._waiters[topic]:
                del self._waiters[topic]

    def _wake(self, topic: str) -> None:
        for news in self._waiters.get(topic, ()):
            news.set()
