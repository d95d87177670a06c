"""No default path asks a cloud's metadata server anything, on TensorFlow's TPU build.

strace sees every address that any process or library tries. TensorFlow's and Google's clients are
also told that the metadata server is a listener of the test's own.
"""

import re
import select
import socket
import subprocess
import sys

import pytest

from tests.support.cluster import GRADRAIL, environment
from tests.support.jobs import JOBS, write_job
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


def test_the_watch_sees_a_resolver_without_a_zone_and_a_name_lookup(traced):
    program = """if True:
        import socket, tensorflow as tf
        socket.setdefaulttimeout(1)
        socket.socket().connect_ex(("127.0.0.1", 53))
        tf.distribute.cluster_resolver.TPUClusterResolver("mine")
    """
    assert traced(sys.executable, "-c", program)[1] == {"the metadata server", "127.0.0.1:53"}


@pytest.mark.parametrize("command", [["run", "--set", "steps=5"], ["check", "--replicas", "2"]])
def test_training_on_the_devices_that_auto_finds(traced, tmp_path, command):
    done, strays = traced(*GRADRAIL, *command, write_job(tmp_path, JOBS["weight_clipping"]))
    assert (done.returncode, strays) == (0, set()), done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--accelerator", "tpu"], "This machine has no TPU"),
        (["--tpu-address", "127.0.0.1:1"], "The TPU host 127.0.0.1:1 does not answer"),
        (["--tpu-name", "a", "--tpu-project", "b", "--tpu-zone", "c"], "NO_GCE_CHECK=false"),
    ],
)
def test_asking_for_a_tpu_that_is_not_there(traced, options, cause):
    done, strays = traced(*GRADRAIL, "worker", *options)
    assert (done.returncode, strays) == (1, set())
    assert cause in done.stderr


def test_connecting_to_this_machines_own_chips(traced):
    done, strays = traced(sys.executable, "-Pm", "gradrail.trainer.probe", "tpu", "{}")
    assert "TPUs not found" in done.stdout
    assert strays == set()
