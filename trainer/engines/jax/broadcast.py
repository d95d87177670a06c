"""Carries bytes from a gang's chief to its other hosts.

JAX's coordinator has the chief's port, so each of the others listens on its own. A message is its
size and then its content.
"""

import socket
import struct
import time
from contextlib import suppress
from hmac import compare_digest

from gradrail._protocol import Gang

from ...errors import HostLost

_SIZE = struct.Struct("<Q")
_CONNECT_SECONDS = 60


class Broadcaster:
    """Make it once JAX has joined the hosts, so that all of them are about to."""

    def __init__(self, gang: Gang, secret: bytes) -> None:
        """Followers obey only a connection that begins with `secret`."""
        addresses = [address.rpartition(":") for address in gang.addresses]
        places = [(host.strip("[]"), int(port)) for host, _, port in addresses]
        if gang.rank:
            self._chief = _accept(*places[gang.rank], secret).makefile("rb")
        self._followers = [] if gang.rank else [_connect(place, secret) for place in places[1:]]

    def send(self, content: bytes) -> bytes:
        try:
            for follower in self._followers:
                follower.sendall(_SIZE.pack(len(content)))
                follower.sendall(content)
        except OSError as error:
            raise HostLost from error
        return content

    def receive(self) -> bytes:
        return self._read(*_SIZE.unpack(self._read(_SIZE.size)))

    def _read(self, count: int) -> bytes:
        with suppress(OSError):
            if len(content := self._chief.read(count)) == count:
                return content
        raise HostLost


def is_loopback(host: str) -> bool:
    """A gang on loopback listens only there. Other addresses may be translated on their way."""
    return host in ("localhost", "::1") or host.startswith("127.")


def _accept(host: str, port: int, secret: bytes) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host if is_loopback(host) else "", port), family=family) as server:
        while True:
            connection, _ = server.accept()
            connection.settimeout(5)
            with suppress(OSError):
                if compare_digest(connection.recv(len(secret), socket.MSG_WAITALL), secret):
                    connection.settimeout(None)
                    return connection
            connection.close()


def _connect(place: tuple[str, int], secret: bytes) -> socket.socket:
    deadline = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            connection = socket.create_connection(place)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise HostLost from error
            time.sleep(0.05)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(secret)
    return connection
