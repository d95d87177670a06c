"""Finds out what this machine can train on, without importing TensorFlow into the worker."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from gradrail import __version__
from gradrail._config import Hardware
from gradrail._environment import NO_GPUS, require_trainer, trainer_environment
from gradrail._files import in_units
from gradrail._protocol import Pod, ProbeResult, WorkerConfig
from gradrail._spec.job import Accelerator
from gradrail.errors import GradrailError

from . import memory, tpus

DEFAULT_CPU_REPLICAS = 8
_PROBE_SECONDS = 180
_BUILDS = ("tensorflow-tpu", "tensorflow-cpu", "tensorflow", "keras")
_INSTALL = 'In a new environment, run `pip install ".[tpu]"` in Gradrail\'s folder.'


@dataclass(frozen=True)
class Offer:
    """A worker's devices, and the settings with which a trainer process reaches them."""

    kind: Accelerator
    count: int = 0
    model: str = ""
    variables: dict[str, str | None] = field(default_factory=dict)
    pod: Pod | None = None
    memory_bytes: int | None = None
    """The memory of one device or, for a CPU, of the whole machine."""

    @property
    def build(self) -> str:
        versions = [f"{name} {version}" for name in _BUILDS if (version := _version(name))]
        return ", ".join(filter(None, [f"gradrail {__version__}", *versions, self.model]))

    def environment(self, folder: Path) -> dict[str, str]:
        return trainer_environment(folder, self.variables)

    def with_devices(self, worker_config: WorkerConfig) -> WorkerConfig:
        own_chips = self.kind == "tpu" and not self.pod
        return worker_config.model_copy(update={"pod": self.pod, "import_takes_device": own_chips})


def detect(hardware: Hardware, replicas: int | None) -> Offer:
    """Returns the devices that this worker can offer.

    It uses the network only to reach a TPU slice that `hardware` names.
    """
    require_trainer("Training")
    wanted, pod = _wanted(hardware), hardware.pod()
    if wanted == "tpu" or (wanted == "auto" and tpus.local_chips()):
        return _tpu(pod, replicas)
    if wanted == "gpu" or (wanted == "auto" and shutil.which("nvidia-smi")):
        gpus = _gpus(hardware.devices)
        if wanted == "gpu" or gpus.count:
            remedy = "Check `nvidia-smi`, `--devices`, and that Gradrail has its `cuda` extra."
            least = len(hardware.devices.split(",")) if hardware.devices else 1
            return _at_least(gpus, max(replicas or 1, least), replicas, remedy)
    count = replicas or DEFAULT_CPU_REPLICAS
    return Offer("cpu", count, variables=NO_GPUS, memory_bytes=memory.total_bytes())


def check_still_there(offer: Offer, memory_share: float) -> None:
    """Raises unless a new trainer process would get the devices that the worker offers.

    A GPU must still have `memory_share` of the memory that was free when the worker started.
    """
    found = _probed(offer)
    if found.count < (needed := 1 if offer.kind == "cpu" else offer.count):
        raise GradrailError(f"TensorFlow sees {found.count} of its {needed} {offer.kind.upper()}s.")
    least = memory_share * (offer.memory_bytes or 0)
    if offer.memory_bytes and found.memory_bytes and found.memory_bytes < least:
        raise GradrailError(
            f"Other processes leave only {in_units(found.memory_bytes)} of a GPU's "
            f"{in_units(offer.memory_bytes)}."
        )


def _wanted(hardware: Hardware) -> str:
    wanted: str = hardware.accelerator
    for kind, what, given in (
        ("tpu", "A slice", hardware.pod()),
        ("gpu", "`--devices`", hardware.devices),
    ):
        if given and wanted not in ("auto", kind):
            raise GradrailError(f"{what} is for the accelerator `{kind}`, and this is `{wanted}`.")
        wanted = kind if given else wanted
    return wanted


def _gpus(devices: str | None) -> Offer:
    if devices and not re.fullmatch(r"((\d+|(GPU|MIG)-[\w/-]+)(,|$))+", devices):
        raise GradrailError(f"--devices {devices!r} is not a list of GPUs, such as 0,1.")
    # This numbers the GPUs as `nvidia-smi` does. CUDA's default order puts the fastest first.
    chosen = {"CUDA_VISIBLE_DEVICES": devices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    offer = Offer("gpu", variables=chosen if devices else {})
    return _probed(offer) if shutil.which("nvidia-smi") else offer


def _tpu(pod: Pod | None, replicas: int | None) -> Offer:
    chips = None if pod else tpus.local_chips()
    if not (pod or chips):
        raise GradrailError(
            f"This machine has no TPU: {tpus.PCI} lists none. Start this on a TPU VM, name a "
            "slice with --tpu-address or --tpu-name, or use `--accelerator cpu`."
        )
    if not _version("tensorflow-tpu"):
        raise GradrailError(
            f"A TPU needs TensorFlow's TPU build. {_INSTALL} Or use `--accelerator cpu`."
        )
    variables = {**(tpus.environment_for(chips) if chips else {}), **NO_GPUS}
    offer = _probed(Offer("tpu", variables=variables, pod=pod))
    return _at_least(offer, replicas or 1, replicas, "Ask for fewer replicas.")


def _at_least(offer: Offer, least: int, replicas: int | None, remedy: str) -> Offer:
    if offer.count < least:
        raise GradrailError(
            f"TensorFlow sees {offer.count} {offer.kind.upper()}s here, and {least} "
            f"{'is' if least == 1 else 'are'} asked for. {remedy}"
        )
    return replace(offer, count=replicas or offer.count)


def _probed(offer: Offer) -> Offer:
    command = [sys.executable, "-P", "-m", "gradrail.trainer.probe", offer.kind]
    failed = f"TensorFlow cannot use the {offer.kind.upper()}"
    with TemporaryDirectory() as folder:
        probe = subprocess.Popen(
            [*command, offer.with_devices(WorkerConfig()).model_dump_json()],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=offer.environment(Path(folder)),
        )
        try:
            printed, log = probe.communicate(timeout=_PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            raise GradrailError(f"{failed}: no answer in {_PROBE_SECONDS} seconds.") from None
        finally:
            # The probe is not waited for, because a hung driver could keep it alive for ever.
            probe.kill()
    if probe.returncode:
        raise GradrailError(f"{failed}. Is another process using it?\n{log[-400:]}")
    found = ProbeResult.model_validate_json(printed.splitlines()[-1])
    if found.trouble:
        raise GradrailError(f"{failed}. {found.trouble}")
    return replace(offer, count=found.count, model=found.model, memory_bytes=found.memory_bytes)


def _version(package: str) -> str | None:
    return next((found.version for found in distributions(name=package)), None)
