"""`gradrail serve`."""

from gradrail._cli import options
from gradrail._cli.lifetime import Shutdown, log_to_stderr

from .server import open_service, serving


def serve(
    *,
    home: options.Home = options.DEFAULT_HOME,
    host: options.Host = options.DEFAULT_HOST,
    port: options.Port = options.DEFAULT_PORT,
    database_url: options.DatabaseUrl = None,
    store_url: options.StoreUrl = None,
    lease_seconds: options.LeaseSeconds = 30.0,
    webhook_url: options.WebhookUrl = None,
) -> None:
    """Run the server alone."""
    log_to_stderr()
    service = open_service(home, database_url, store_url, lease_seconds, webhook_url)
    shutdown = Shutdown.on_signals()
    with serving(service, host, port):
        shutdown.asked.wait()
