"""strace sees every address that any process or library tries.

Google's clients are also told that the metadata server is a listener of the test's own.
"""

import re
import select
import socket
import subprocess

import pytest

from tests.support.cluster import environment
from tests.support.programs import assert_isolated

ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"')
DNS = "53"


@pytest.fixture
def traced(tmp_path):
    """Runs a command, and returns how it went and whom it tried that it should not have."""
    assert_isolated()

    def run(*command):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            here = f"127.0.0.1:{listener.getsockname()[1]}"
            decoys = {f"GCE_METADATA_{part}": here for part in ("HOST", "IP", "ROOT")}
            strace = [
                "strace",
                "-f",
                "--seccomp-bpf",
                "-e",
                "trace=connect,sendto,sendmsg,sendmmsg",
            ]
            done = subprocess.run(
                [*strace, "-o", tmp_path / "calls", *command],
                capture_output=True,
                text=True,
                cwd=tmp_path,
                env=environment(HOME=str(tmp_path), **decoys),
            )
            asked = {"the metadata server"} if select.select([listener], [], [], 0)[0] else set()
        tried = ADDRESS.findall((tmp_path / "calls").read_text(errors="replace"))
        loopback = re.compile(r"(::ffff:)?127\.[\d.]+|::1")
        return done, asked | {f"{a}:{p}" for p, a in tried if p == DNS or not loopback.fullmatch(a)}

    return run
