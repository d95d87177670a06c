"""`gradrail check`."""

import logging
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from cyclopts import Parameter, validators

from gradrail import Client, GradrailError, SpecError
from gradrail._checks import REPORT_FILE, Agreement, CheckOrder, Compilation
from gradrail._chips import Topology
from gradrail._config import ANY_HARDWARE, NO_PROVISION, Hardware, Hosting, Provision
from gradrail._environment import NO_GPUS, require_trainer, trainer_environment
from gradrail._files import in_units
from gradrail._spec import Spec, parse_spec, revise
from gradrail._spec.uploads import PLACES, uploads_of

from . import options
from .local import SERVER, check_provided, suited_to
from .logs import log_to_stderr
from .terminal import say, say_json, say_table, tell

_DETECT = "gradrail.worker.devices:detect"
_CPU_REPLICAS = 4
# The coarse tolerance is for bfloat16, and for accelerators, whose matrix multiplications use less
# than float32 precision by default.
_TOLERANCE, _COARSE_TOLERANCE = 1e-3, 3e-2


def check(
    spec: options.SpecFile,
    /,
    *,
    assignments: options.Assignments = None,
    tpu: Annotated[
        str | None,
        Parameter(help="Only compile the step for this TPU, such as v5e:2x2. None need be here."),
    ] = None,
    replicas: Annotated[
        int | None,
        Parameter(
            help="Left out: the spec's on one host, or else all devices, or 4 logical CPUs.",
            validator=validators.Number(gte=1, lte=4096),
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        Parameter(
            help="The relative difference allowed. Left out: 1e-3 in float32 on a CPU, else 3e-2.",
            validator=validators.Number(gte=0, lt=1),
        ),
    ] = None,
    hardware: Hardware = ANY_HARDWARE,
    provision: Provision = NO_PROVISION,
    json: options.Json = False,
) -> int:
    """Check on this machine's devices that one replica and several make the same update.

    Also measures the step's time and memory, and has the job evaluate, export, save, restore and
    sample. Exits 0 only if all of that works or, with --tpu, the step fits.
    """
    log_to_stderr(logging.WARNING)
    document = revise(options.load_spec(spec, assignments), {"init_from": None})
    parsed = parse_spec(document)
    check_provided(parsed, provision := replace(provision, allow_code=True))
    worker_config = provision.worker_config()
    with TemporaryDirectory(prefix="gradrail-") as name:
        order = CheckOrder(
            spec={}, folder=Path(name), worker_config=worker_config, replicas=replicas
        )
        if tpu is not None:
            environment = _configure_for_tpu_compiler(order, parsed, hardware, tpu)
        else:
            environment = _configure_for_devices(order, parsed, hardware, tolerance)
        resolve(order, document)
        report = _run_check(order, environment)
    found = (Compilation if tpu else Agreement).model_validate_json(report)
    if json:
        say_json(found)
    elif isinstance(found, Agreement):
        _say_agreement(found)
    else:
        _say_compilation(found)
    return int(not (found.passed if isinstance(found, Agreement) else found.fits))


def _configure_for_devices(
    order: CheckOrder, spec: Spec, hardware: Hardware, tolerance: float | None
) -> dict[str, str]:
    """Sets the order's devices, replicas and tolerance. Returns the subprocess's environment."""
    wanted = order.replicas or (spec.resources.replicas or 0) // spec.resources.hosts
    if wanted > spec.batch_size:
        raise SpecError.at("--replicas", f"{wanted} cannot share a batch of {spec.batch_size}.")
    # One replica would only be compared with itself.
    asked = order.replicas or (wanted if wanted > 1 else None)
    offer = resolve_name(_DETECT)(suited_to(spec, hardware), asked)
    on_cpu = offer.kind == "cpu"
    order.replicas = asked or min(_CPU_REPLICAS if on_cpu else offer.count, spec.batch_size)
    order.accelerator, order.worker_config = offer.kind, offer.with_devices(order.worker_config)
    usual = _TOLERANCE if on_cpu and spec.precision == "float32" else _COARSE_TOLERANCE
    order.tolerance = usual if tolerance is None else tolerance
    environment: dict[str, str] = offer.environment(order.folder)
    return environment


def _configure_for_tpu_compiler(
    order: CheckOrder, spec: Spec, hardware: Hardware, tpu: str
) -> dict[str, str]:
    """Sets the order's TPU topology and replicas. Returns the subprocess's environment."""
    order.topology = (topology := Topology.parse(tpu)).name
    order.replicas = order.replicas or spec.resources.replicas
    wanted = suited_to(spec, hardware).engine
    engine = require_trainer("Compiling", "jax" if topology.chip.needs_jax else wanted)
    extra = "jax-tpu" if engine == "jax" else "tpu-check"
    if not (find_spec("jax") and find_spec("libtpu")):
        raise GradrailError(
            "Compiling for a TPU needs an extra. In Gradrail's folder, run "
            f'`pip install ".[{extra}]"`, in an environment that does not have the `tpu` extra.'
        )
    return trainer_environment(order.folder, NO_GPUS, engine)


def resolve(order: CheckOrder, document: Mapping[str, Any]) -> None:
    """Stores the resolved spec in the order, and links the uploads into its folder.

    A temporary server resolves it, so that the job is exactly the one that `submit` would queue.
    """
    home = order.folder / "home"
    for field in (".".join(PLACES[file]) for file in uploads_of(document)):
        remedy = f"Give `check` the file, by `--set {field}.path=FILE`."
        raise SpecError.at(f"{field}.dataset", f"is on a server. {remedy}")
    with resolve_name(SERVER)(Hosting(home=home, port=0)) as own, Client(*own) as client:
        order.spec = client.validate(document)
        for file, dataset in uploads_of(order.spec).items():
            order.filenames[file] = client.dataset(dataset).filename
            (order.folder / file).symlink_to(home / "files" / "datasets" / dataset)


def _run_check(order: CheckOrder, environment: dict[str, str]) -> bytes:
    tell("Compiling the job's step…")
    done = subprocess.run(
        [sys.executable, "-P", "-m", "gradrail.trainer.check"],
        input=order.model_dump_json(),
        capture_output=True,
        env=environment,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        cause = done.stdout if done.returncode == 2 else ""
        raise GradrailError(cause or f"The step could not be checked:\n{done.stderr[-3000:]}")
    return (order.folder / REPORT_FILE).read_bytes()


def _say_agreement(found: Agreement) -> None:
    nets, count = found.networks, found.replicas
    rows: dict[str, list[Any]] = {
        **{
            f"loss, replica {n}": [
                net.replica_losses[n] if net.replica_losses else None for net in nets
            ]
            for n in range(count)
        },
        "loss, their sum": [
            sum(net.replica_losses) if net.replica_losses else None for net in nets
        ],
        "loss, reduced": [net.reduced_loss for net in nets],
        "loss on one replica": [net.single_loss for net in nets],
        "gradient norm, reduced": [net.reduced_norm for net in nets],
        "gradient norm on one replica": [net.single_norm for net in nets],
    }
    table = [
        [name, *("private" if v is None else f"{v: .7g}" for v in row)]
        for name, row in rows.items()
    ]
    table.append(["clipped", *(" yes" if net.clipped else " no" for net in nets)])
    table.append(["updates differ by", *(f"{net.update_difference: .1e}" for net in nets)])
    say_table([f"{count} x {found.accelerator}", *(f" {net.name}" for net in nets)], table)
    whose = "The process" if found.accelerator == "cpu" else "The first device"
    memory = f" {whose} peaked at {in_units(found.peak_bytes)}." if found.peak_bytes else ""
    say(f"\nA step takes {found.step_ms:.1f} ms{'' if found.xla else ', without XLA'}.{memory}")
    if stages := found.rehearsal.stages:
        say(f"As on a worker, the job {', '.join(stages[:-1])} and {stages[-1]}.")
    if found.rehearsal.resumes_exactly:
        say("A step from its checkpoint was the same bit for bit.")
    elif found.rehearsal.resumes_exactly is False:
        say("A step from its checkpoint differed by rounding. See `deterministic`.", "yellow")
    for problem in found.problems:
        say(f"FAILED: {problem}", "red")
    if found.passed and count == 1:
        say("The step runs, but with one device there are no replicas to compare.", "yellow")
    elif found.passed:
        say(
            f"PASSED: 1 and {count} replicas make the same update, within {found.tolerance:g}.",
            "green",
        )


def _say_compilation(found: Compilation) -> None:
    say(f"Compiled for {found.replicas} x {found.device} in {found.seconds:.0f} s.")
    needs = in_units(found.device_bytes) if found.device_bytes else "too much"
    verdict = f"the step needs {needs} on each core, which has {in_units(found.capacity_bytes)}."
    if found.fits:
        say(f"FITS: {verdict}", "green")
    else:
        remedy = "Use a smaller `batch_size` or model, `precision: bfloat16`, or more replicas."
        say(f"DOES NOT FIT: {verdict} {remedy}", "red")
