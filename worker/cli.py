"""`gradrail worker`."""

from typing import Annotated

from cyclopts import Parameter

from gradrail._cli import options
from gradrail._cli.lifetime import Shutdown, log_to_stderr

from .worker import Worker


def worker(
    *,
    accelerator: options.Accelerator = "auto",
    replicas: options.Replicas = None,
    provision: options.Provision = options.NO_PROVISION,
    name: Annotated[str | None, Parameter(help="A label. Left out: the host's name.")] = None,
    server: options.Server = options.LOCAL_SERVER,
) -> None:
    """Run a worker alone.

    On SIGTERM or Ctrl-C its job saves its step and returns to the queue. A second signal stops
    it at once.
    """
    log_to_stderr()
    with Worker(accelerator, replicas, provision, name) as working:
        working.work(server.url, server.token, Shutdown.on_signals())
