import sys

import pytest

from gradrail import GradrailError
from gradrail.worker.devices import detect


@pytest.fixture(autouse=True)
def _no_gpu_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def test_without_a_gpu_auto_is_eight_logical_cpus():
    assert (detect("auto", None), detect("cpu", 2)) == (("cpu", 8), ("cpu", 2))


@pytest.mark.parametrize(("kind", "cause"), [("gpu", "sees 0 GPUs"), ("tpu", "no TPU worker")])
def test_a_device_that_is_not_there_is_refused_with_the_cause(kind, cause):
    with pytest.raises(GradrailError, match=cause):
        detect(kind, None)


def test_without_tensorflow_the_install_command_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(GradrailError, match=r'pip install "\.\[cpu\]"'):
        detect("auto", None)
