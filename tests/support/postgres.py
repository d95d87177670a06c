"""A PostgreSQL server of the tests' own, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from .programs import free_port, required
from .waiting import eventually


class Postgres:
    def __init__(self, folder, durable):
        on_path = shutil.which("initdb")
        found = [Path(on_path)] if on_path else Path("/usr/lib/postgresql").glob("*/bin/initdb")
        self.binaries = max(required(list(found), "PostgreSQL")).resolve().parent
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if user:
            shutil.chown(folder, user)
        self._quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [self.binaries / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8"]
        subprocess.run([*initdb, "--no-sync", "--no-locale"], check=True, **self._quietly)
        self.port, self._options = free_port(), [] if durable else ["-F"]
        self.url = f"postgresql://test@127.0.0.1:{self.port}"

    def start(self):
        command = [
            self.binaries / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
        ]
        self._process = subprocess.Popen(
            [*command, *self._options, "-k", ""], stderr=subprocess.DEVNULL, **self._quietly
        )
        eventually(self._accepts)

    def crash(self):
        """With no checkpoint, so that it has to recover from its log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def execute(self, statement):
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := f'test_{secrets.token_hex(6)}')}")
        return f"{self.url}/{name}"

    def _accepts(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def running_postgres(*, durable=False):
    with tempfile.TemporaryDirectory(prefix="gradrail-postgres-") as folder:
        server = Postgres(folder, durable)
        try:
            server.start()
            yield server
        finally:
            server.crash()
