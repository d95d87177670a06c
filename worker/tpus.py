"""Finds this machine's TPU chips on the PCI bus, and builds libtpu's environment for them."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from gradrail._chips import CHIPS
from gradrail._environment import EXTRAS
from gradrail._spec.job import EngineName
from gradrail.errors import GradrailError

PCI = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
_GENERATIONS = {
    **{"0x0027": "v3", "0x005e": "v4", "0x0062": "v5p"},
    **{"0x0063": "v5e", "0x006f": "v6e", "0x0076": "tpu7x"},
}
_V2_SUBSYSTEM = "0x004e"  # a v2 has the device id of a v3
_GRIDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}
_SKIP_METADATA, _CHIPS = "TPU_SKIP_MDS_QUERY", "TPU_CHIPS_PER_HOST_BOUNDS"
# What libtpu must know of a slice, and of this host's place in it.
_SLICE = (
    *("TPU_ACCELERATOR_TYPE", _CHIPS, "TPU_HOST_BOUNDS"),
    *("TPU_WORKER_HOSTNAMES", "TPU_WORKER_ID"),
)
# These describe the slice too, where they are set.
_TOPOLOGY = ("TPU_TOPOLOGY", "TPU_TOPOLOGY_WRAP", "TPU_PROCESS_ADDRESSES")


class Chips(NamedTuple):
    accelerator_type: str
    number: int
    needs_jax: bool = False


def local_chips() -> Chips | None:
    ours = [path.parent for path in PCI.glob("*/vendor") if _read(path) == _GOOGLE]
    if not (chips := [chip for chip in ours if _read(chip / "device") in _GENERATIONS]):
        return None
    is_v2 = _read(chips[0] / "subsystem_device") == _V2_SUBSYSTEM
    chip = CHIPS["v2" if is_v2 else _GENERATIONS[_read(chips[0] / "device")]]
    count = len({path.stem for path in chips})  # the part after the dot numbers a chip's functions
    return Chips(chip.accelerator_type(count), count, chip.needs_jax)


def environment_for(chips: Chips, engine: EngineName = "tensorflow") -> dict[str, str | None]:
    """Returns the environment variables that load libtpu and describe the chips to it.

    With them, libtpu need not ask the cloud's metadata server. For JAX they describe this host
    alone, even if it is part of a larger slice, since libtpu would wait for the others.
    """
    if not (libtpu := find_spec("libtpu")):
        extra = EXTRAS[engine]["tpu"]
        raise GradrailError(f"This machine's TPU needs libtpu, which the `{extra}` extra brings.")
    library = str(Path(str(libtpu.origin)).with_name("libtpu.so"))
    defaults = {"TPU_LIBRARY_PATH": library}
    if engine == "tensorflow":
        defaults["NEXT_PLUGGABLE_DEVICE_USE_C_API"] = "true"
        defaults["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] = library
    grid = _GRIDS.get(chips.number, f"{chips.number},1,1")
    values = chips.accelerator_type, grid, "1,1,1", "localhost", "0"
    alone = dict(zip(_SLICE, values, strict=True))
    fixed: dict[str, str | None] = {"TPU_LOAD_LIBRARY": None, _SKIP_METADATA: "1"}
    if engine == "jax" and slice_variables():
        defaults[_CHIPS] = alone.pop(_CHIPS)
        fixed |= alone | dict.fromkeys(_TOPOLOGY)
    elif os.environ.get(_SKIP_METADATA) == "0":
        fixed[_SKIP_METADATA] = None
    else:
        defaults |= alone
    return fixed | {name: os.environ.get(name, value) for name, value in defaults.items()}


def slice_variables() -> dict[str, str | None]:
    """Returns the operator's description of a slice of several hosts, or nothing if there is none.

    The operator may instead let libtpu ask the metadata server for it.
    """
    may_ask = os.environ.get(_SKIP_METADATA) == "0"
    if not (may_ask or "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")):
        return {}
    if missing := [name for name in _SLICE if not (may_ask or os.environ.get(name))]:
        raise GradrailError(
            f"TPU_WORKER_HOSTNAMES names several hosts, so set {', '.join(missing)} too. Or set "
            f"{_SKIP_METADATA}=0, to let libtpu ask this VM's metadata server."
        )
    given = {name: os.environ.get(name) for name in (*_SLICE, *_TOPOLOGY)}
    return given | {_SKIP_METADATA: None if may_ask else "1"}


def _read(path: Path) -> str:
    return path.read_text().strip()
