import sys

import pytest

from gradrail import GradrailError
from gradrail._config import Hardware
from gradrail._protocol import WorkerConfig
from gradrail.worker import tpus
from gradrail.worker.devices import Offer, detect
from gradrail.worker.peering import PortReservation
from tests.support.chips import list_on_bus


@pytest.fixture(autouse=True)
def _no_accelerator(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tpus, "PCI", tmp_path)


def test_without_an_accelerator_auto_is_eight_logical_cpus(tmp_path):
    list_on_bus(tmp_path, "0x0042", 1)  # Google's network card
    offers = detect(Hardware(), None), detect(Hardware(accelerator="cpu"), 2)
    assert [(offer.kind, offer.count) for offer in offers] == [("cpu", 8), ("cpu", 2)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"accelerator": "gpu"}, "sees 0 GPUs here, and 1 is"),
        ({"devices": "2,3"}, "sees 0 GPUs here, and 2 are"),
        ({"devices": "2;3"}, "not a list of GPUs"),
        ({"devices": "0", "accelerator": "cpu"}, "--devices"),
        ({"accelerator": "tpu"}, "This machine has no TPU"),
        ({"accelerator": "gpu", "engine": "jax"}, "JAX sees 0 GPUs .* `jax-cuda` extra"),
        ({"tpu_address": "127.0.0.1:8470", "engine": "jax"}, "a worker on each of its hosts"),
        ({"tpu_name": "mine"}, "all of --tpu-name, --tpu-project and --tpu-zone"),
        ({"tpu_address": "http://a/b"}, "not a list of hosts"),
        ({"tpu_address": "127.0.0.1:8470"}, r'pip install "\.\[tpu\]"'),
    ],
)
def test_a_device_that_is_not_there_is_refused_with_the_cause(given, cause):
    with pytest.raises(GradrailError, match=cause):
        detect(Hardware(**given), None)


def test_auto_does_not_fall_back_to_the_cpu_beside_a_tpu_that_it_cannot_use(tmp_path):
    list_on_bus(tmp_path, "0x0063", 4)
    with pytest.raises(GradrailError, match="TensorFlow's TPU build"):
        detect(Hardware(), None)


@pytest.mark.parametrize(
    ("device", "count", "name"),
    [("0x005e", 4, "v4-8"), ("0x0063", 8, "v5litepod-8"), ("0x006f", 1, "v6e-1")],
)
def test_chips_are_named_from_the_bus(tmp_path, device, count, name):
    list_on_bus(tmp_path, device, count)
    assert tpus.local_chips()[:2] == (name, count)


def test_only_a_tpus_own_trainer_may_load_libtpu(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", "libtpu.so")
    offer = detect(Hardware(), None)
    variables = offer.environment(tmp_path)
    assert (variables["TPU_LOAD_LIBRARY"], variables["CUDA_VISIBLE_DEVICES"]) == ("0", "-1")
    assert "TF_PLUGGABLE_DEVICE_LIBRARY_PATH" not in variables
    assert not offer.with_devices(WorkerConfig()).import_takes_device
    assert Offer("tpu").with_devices(WorkerConfig()).import_takes_device


@pytest.mark.parametrize("address", ["127.0.0.1:port", "127.0.0.1/a", "127.0.0.1:70000"])
def test_a_peer_address_that_cannot_be_used_is_refused(address):
    with pytest.raises(GradrailError, match="--peer-address"):
        PortReservation(address)


def test_the_engine_is_one_that_is_installed_or_the_install_command_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert detect(Hardware(), None).engine == "jax"
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(GradrailError, match=r'pip install "\.\[jax\]"'):
        detect(Hardware(engine="jax"), None)
    with pytest.raises(GradrailError, match=r'pip install "\.\[cpu\]"'):
        detect(Hardware(), None)


def test_the_newest_tpu_needs_jax(tmp_path):
    list_on_bus(tmp_path, "0x0076", 4)
    with pytest.raises(GradrailError, match="use `--engine jax`"):
        detect(Hardware(), None)


def test_a_host_of_a_slice_stands_alone_until_it_is_in_a_gang(tmp_path, monkeypatch):
    (tmp_path / "libtpu.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert tpus.slice_variables() == {}
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", "10.0.0.2,10.0.0.3")
    with pytest.raises(GradrailError, match="TPU_HOST_BOUNDS, TPU_WORKER_ID too"):
        tpus.slice_variables()
    given = {"TPU_ACCELERATOR_TYPE": "v5p-16", "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1"}
    given |= {"TPU_HOST_BOUNDS": "1,1,2", "TPU_WORKER_ID": "1"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    alone = tpus.environment_for(tpus.Chips("v5p-8", 4), "jax")
    assert [alone[name] for name in given] == ["v5p-8", "2,2,1", "1,1,1", "0"]
    assert given.items() < tpus.slice_variables().items()
    assert alone["TPU_SKIP_MDS_QUERY"] == tpus.slice_variables()["TPU_SKIP_MDS_QUERY"] == "1"
