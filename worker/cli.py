"""`gradrail worker`."""

from gradrail._cli import options
from gradrail._cli.lifetime import Shutdown, log_to_stderr

from .worker import Worker


def worker(
    *,
    hardware: options.Hardware = options.ANY_HARDWARE,
    replicas: options.Replicas = None,
    provision: options.Provision = options.NO_PROVISION,
    membership: options.Membership = options.DEFAULT_MEMBERSHIP,
    server: options.Server = options.LOCAL_SERVER,
    log_format: options.LogFormat = "text",
) -> None:
    """Run a worker alone.

    On SIGTERM or Ctrl-C its job saves its step and returns to the queue. A second signal stops
    it at once.
    """
    log_to_stderr(form=log_format)
    with Worker(hardware, replicas, provision, membership) as working:
        working.work(server.url, server.token, Shutdown.on_signals())
