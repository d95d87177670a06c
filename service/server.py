"""Runs the application under uvicorn."""

import gc
import ipaddress
import logging
import re
import secrets
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from sqlalchemy import URL

from gradrail._config import Hosting
from gradrail._http import is_http_url
from gradrail.errors import GradrailError

from .app import create_app
from .context import Service
from .storage.database import Database
from .storage.files import FileStore
from .tokens import is_locked
from .wakeups import Wakeups

logger = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        config = uvicorn.Config(
            create_app(service), log_config=None, access_log=False, timeout_graceful_shutdown=5
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.wakeups.close()
        self._service.request_wakeups.close()
        for buffer in self._service.event_buffers.by_job.values():
            buffer.wake()
        await super().shutdown(sockets)


def open_service(hosting: Hosting) -> Service:
    """Opens and migrates the database, opens the file store, and returns the service.

    Both are in the home folder unless a URL is given for them.
    """
    webhook = hosting.webhook_url
    if webhook and (re.search(r"\s", webhook) or not is_http_url(webhook)):
        raise GradrailError("--webhook-url must be an http:// or https:// URL.")
    home = hosting.home.resolve()
    sqlite = URL.create("sqlite", database=str(home / "gradrail.db"))
    database = Database(hosting.database_url or sqlite)
    database.migrate()
    store = FileStore(hosting.store_url or str(home / "files"))
    limits = hosting.max_queued, hosting.max_streams
    return Service(database, store, hosting.lease_seconds, webhook, *limits)


@contextmanager
def hosted(hosting: Hosting) -> Iterator[tuple[str, str]]:
    """Runs a server, and yields its URL and a token that only this process knows."""
    service = open_service(hosting)
    service.own_secret = secrets.token_urlsafe(32)
    # A thread releases the GIL at each query, and by default would wait 5 ms to get it back from
    # the busy event loop.
    sys.setswitchinterval(0.0005)
    # Otherwise each full garbage collection scans every imported object, and stalls all requests.
    gc.freeze()
    with serving(service, hosting.host, hosting.port) as url:
        yield url, service.own_secret


@contextmanager
def serving(service: Service, host: str, port: int) -> Iterator[str]:
    """Serves from a new thread, and yields the URL. Port 0 picks a free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        found = socket.getaddrinfo(host or "0.0.0.0", port, family)
        if not (
            all(ipaddress.ip_address(a[4][0]).is_loopback for a in found) or is_locked(service)
        ):
            raise GradrailError(
                f"With no tokens the server listens only on loopback, and not on {host!r}. Make "
                "one with `gradrail token create` and the same --home or --database-url."
            )
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise GradrailError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Use another --host or --port."
        ) from None
    # Accepted sockets inherit this. Without it a small response can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port, *_ = listener.getsockname()
    service.wakeups, service.request_wakeups = Wakeups(), Wakeups()
    server = _Server(service)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise GradrailError("The server could not start.")
            time.sleep(0.01)
        # A server that listens on all interfaces is reached from this machine over loopback.
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        logger.info("Serving at %s", url)
        yield url
    finally:
        server.should_exit = True
        thread.join()
        service.database.engine.dispose()
