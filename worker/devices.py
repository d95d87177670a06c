"""Finds out what this machine can train on, without importing an engine into the worker."""

import os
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
from gradrail._environment import (
    ENGINE_TITLES,
    EXTRAS,
    HUGE_PAGES,
    NO_GPUS,
    require_trainer,
    trainer_environment,
)
from gradrail._files import in_units
from gradrail._protocol import Pod, ProbeResult, WorkerConfig
from gradrail._spec.job import Accelerator, EngineName
from gradrail.errors import GradrailError

from . import memory, tpus

DEFAULT_CPU_REPLICAS = 8
_PROBE_SECONDS = 180
_BUILDS = {
    "tensorflow": ("tensorflow-tpu", "tensorflow-cpu", "tensorflow", "keras"),
    "jax": ("jax", "jaxlib", "keras"),
}
_INSTALL = 'In a new environment, run `pip install ".[tpu]"` in Gradrail\'s folder.'
# JAX would take only three quarters of a GPU's memory. Its collectives need some outside that.
_JAX_MEMORY = {"XLA_CLIENT_MEM_FRACTION": "0.9"}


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
    engine: EngineName = "tensorflow"
    gang_variables: dict[str, str | None] = field(default_factory=dict)
    """Only a host of a larger TPU slice has any."""

    @property
    def title(self) -> str:
        return ENGINE_TITLES[self.engine]

    @property
    def joins_gangs(self) -> bool:
        return self.kind != "tpu" or bool(self.gang_variables)

    @property
    def build(self) -> str:
        versions = [f"{it} {version}" for it in _BUILDS[self.engine] if (version := _version(it))]
        return ", ".join(filter(None, [f"gradrail {__version__}", *versions, self.model]))

    def environment(self, folder: Path) -> dict[str, str]:
        return trainer_environment(folder, self.variables, self.engine)

    def with_devices(self, worker_config: WorkerConfig) -> WorkerConfig:
        own_chips = self.kind == "tpu" and self.engine == "tensorflow" and not self.pod
        changes = {"pod": self.pod, "gang_variables": self.gang_variables}
        return worker_config.model_copy(update={**changes, "import_takes_device": own_chips})


def detect(hardware: Hardware, replicas: int | None) -> Offer:
    """Returns the devices that this worker can offer.

    It uses the network only to reach a TPU slice that `hardware` names.
    """
    engine = require_trainer("Training", hardware.engine)
    wanted, pod = _wanted(hardware), hardware.pod()
    if wanted == "tpu" or (wanted == "auto" and tpus.local_chips()):
        return _tpu(pod, replicas, engine)
    if wanted == "gpu" or (wanted == "auto" and shutil.which("nvidia-smi")):
        gpus = _gpus(hardware.devices, engine)
        if wanted == "gpu" or gpus.count:
            extra = EXTRAS[engine]["gpu"]
            remedy = f"Check `nvidia-smi`, `--devices`, and that Gradrail has its `{extra}` extra."
            least = len(hardware.devices.split(",")) if hardware.devices else 1
            return _at_least(gpus, max(replicas or 1, least), replicas, remedy)
    count = replicas or DEFAULT_CPU_REPLICAS
    variables = NO_GPUS | {name: os.environ.get(name, it) for name, it in HUGE_PAGES.items()}
    return Offer(
        "cpu", count, variables=variables, memory_bytes=memory.total_bytes(), engine=engine
    )


def check_still_there(offer: Offer, memory_share: float) -> None:
    """Raises unless a new trainer process would get the devices that the worker offers.

    A GPU must still have `memory_share` of the memory that was free when the worker started.
    """
    found = _probed(offer)
    if found.count < (needed := 1 if offer.kind == "cpu" else offer.count):
        kind = offer.kind.upper()
        raise GradrailError(f"{offer.title} sees {found.count} of its {needed} {kind}s.")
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


def _gpus(devices: str | None, engine: EngineName) -> Offer:
    if devices and not re.fullmatch(r"((\d+|(GPU|MIG)-[\w/-]+)(,|$))+", devices):
        raise GradrailError(f"--devices {devices!r} is not a list of GPUs, such as 0,1.")
    # This numbers the GPUs as `nvidia-smi` does. CUDA's default order puts the fastest first.
    chosen = {"CUDA_VISIBLE_DEVICES": devices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    variables = chosen if devices else {}
    if engine == "jax" and not any(name.endswith("CLIENT_MEM_FRACTION") for name in os.environ):
        variables |= _JAX_MEMORY
    offer = Offer("gpu", variables=variables, engine=engine)
    return _probed(offer) if shutil.which("nvidia-smi") else offer


def _tpu(pod: Pod | None, replicas: int | None, engine: EngineName) -> Offer:
    if pod and engine == "jax":
        raise GradrailError(
            "JAX cannot drive a slice over the network. Start a worker on each of its hosts, "
            "without --tpu-address or --tpu-name, and give the job `resources.hosts`."
        )
    chips = None if pod else tpus.local_chips()
    if not (pod or chips):
        raise GradrailError(
            f"This machine has no TPU: {tpus.PCI} lists none. Start this on a TPU VM, name a "
            "slice with --tpu-address or --tpu-name, or use `--accelerator cpu`."
        )
    if engine == "tensorflow" and chips and chips.needs_jax:
        raise GradrailError(
            "TensorFlow does not run on this generation of TPU. Install Gradrail's `jax-tpu` "
            "extra, and use `--engine jax`."
        )
    if engine == "tensorflow" and not _version("tensorflow-tpu"):
        raise GradrailError(
            f"A TPU needs TensorFlow's TPU build. {_INSTALL} Or use `--accelerator cpu`, or "
            "`--engine jax` with the extra `jax-tpu`."
        )
    variables = {**(tpus.environment_for(chips, engine) if chips else {}), **NO_GPUS}
    in_gang = tpus.slice_variables() if engine == "jax" else {}
    offer = Offer("tpu", variables=variables, pod=pod, engine=engine, gang_variables=in_gang)
    offer = _probed(offer)
    return _at_least(offer, replicas or 1, replicas, "Ask for fewer replicas.")


def _at_least(offer: Offer, least: int, replicas: int | None, remedy: str) -> Offer:
    if offer.count < least:
        raise GradrailError(
            f"{offer.title} sees {offer.count} {offer.kind.upper()}s here, and {least} "
            f"{'is' if least == 1 else 'are'} asked for. {remedy}"
        )
    return replace(offer, count=replicas or offer.count)


def _probed(offer: Offer) -> Offer:
    command = [sys.executable, "-P", "-m", "gradrail.trainer.probe", offer.kind]
    failed = f"{offer.title} cannot use the {offer.kind.upper()}"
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
