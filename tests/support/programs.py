import os
import socket

import pytest


def required(found, name):
    """A user's machine may lack a program, and CI's may not."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def assert_isolated():
    assert socket.if_nameindex() == [(1, "lo")], "run this under tests/support/isolated"
