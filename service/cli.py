"""`gradrail serve`."""

from gradrail._cli import options
from gradrail._cli.lifetime import Shutdown, log_to_stderr

from .server import hosted


def serve(*, hosting: options.Hosting = options.DEFAULT_HOSTING) -> None:
    """Run the server alone."""
    log_to_stderr()
    shutdown = Shutdown.on_signals()
    with hosted(hosting):
        shutdown.asked.wait()
