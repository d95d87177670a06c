"""What the long-running commands share: logging, and stopping on a signal."""

import logging
import signal
import threading
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shutdown:
    asked: threading.Event = field(default_factory=threading.Event)
    """Finish tidily: a running job saves its step first."""
    forced: threading.Event = field(default_factory=threading.Event)
    """Stop now."""

    @classmethod
    def on_signals(cls) -> "Shutdown":
        """The first SIGINT or SIGTERM asks, and the second forces."""
        shutdown = cls()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: shutdown.escalate())
        return shutdown

    def escalate(self) -> None:
        (self.forced if self.asked.is_set() else self.asked).set()


def log_to_stderr(level: int = logging.INFO) -> None:
    """Libraries are held to warnings: at INFO, httpx2 would log the webhook's secret URL."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gradrail").setLevel(level)
