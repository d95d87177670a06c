"""No default path asks a cloud's metadata server anything, on TensorFlow's TPU build."""

import sys

import pytest

from tests.support.cluster import GRADRAIL
from tests.support.jobs import JOBS, write_job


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
