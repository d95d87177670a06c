"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from .waiting import eventually


def find_binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


@contextmanager
def running_postgres(binaries):
    """Yields the server's URL, without a database name."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory(prefix="gradrail-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [binaries / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8"]
        subprocess.run([*initdb, "--no-sync", "--no-locale"], check=True, **quietly)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(
            [*command, "-F", "-k", ""], stderr=subprocess.DEVNULL, **quietly
        ) as server:
            try:
                url = f"postgresql://test@127.0.0.1:{port}"
                eventually(lambda: _accepts(url))
                yield url
            finally:
                server.send_signal(signal.SIGINT)


def _accepts(url):
    try:
        psycopg.connect(f"{url}/postgres").close()
    except psycopg.OperationalError:
        return False
    return True
