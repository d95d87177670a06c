"""Chooses the devices that an attempt trains on, and joins those of a gang's other hosts."""

import os
import secrets
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gradrail._protocol import Gang, ProbeResult
from gradrail._spec.job import Accelerator

from ...errors import DeviceError
from ...failures import summary
from .broadcast import is_loopback
from .internals import listen_for_cpu_peers_on

# The server notices a lost host, and a hung trainer is restarted. JAX's and XLA's own timeouts
# would abort the process instead, even for a pause in a debugger or a slow replica.
_NEVER_SECONDS = 10**6
_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}


def split_cpu(replicas: int) -> None:
    """Makes the CPU that many logical devices. Works only before JAX's first operation."""
    if jax.config.jax_num_cpu_devices < 0:
        patience = f"--xla_cpu_collective_call_terminate_timeout_seconds={_NEVER_SECONDS}"
        os.environ["XLA_FLAGS"] = f"{patience} {os.environ.get('XLA_FLAGS', '')}"
        with suppress(RuntimeError):  # too late, so there is one
            jax.config.update("jax_num_cpu_devices", replicas)


def connect(accelerator: Accelerator, replicas: int, gang: Gang | None = None) -> list[Any]:
    """Returns the replicas' devices, host by host. Call it before JAX's first operation."""
    try:
        return _connect(accelerator, replicas, gang)
    except Exception as error:
        cause = f"It cannot set up its {accelerator.upper()}s ({summary(error)})."
        raise DeviceError(cause) from error


def _connect(accelerator: Accelerator, replicas: int, gang: Gang | None) -> list[Any]:
    hosts = len(gang.addresses) if gang else 1
    jax.config.update("jax_platforms", _PLATFORMS[accelerator])
    if accelerator == "cpu":
        split_cpu(replicas // hosts)
    if gang:
        _join(gang, on_cpu=accelerator == "cpu")
    by_host = [jax.local_devices(host) for host in range(jax.process_count())]
    if len(by_host) != hosts or min(map(len, by_host)) < replicas // hosts:
        raise RuntimeError(
            f"The job needs {replicas} {accelerator} devices on {hosts} of its hosts, but JAX "
            f"sees {sum(map(len, by_host))} on {len(by_host)}."
        )
    return [device for own in by_host for device in own[: replicas // hosts]]


def _join(gang: Gang, *, on_cpu: bool) -> None:
    """Returns once every host has come. JAX is told everything, so it asks no metadata server."""
    hosts = [address.rpartition(":")[0].strip("[]") for address in gang.addresses]
    # gRPC would send the hosts' traffic through an `http_proxy`.
    os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112
    jax.config.update("jax_check_proxy_envs", False)
    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    if not on_cpu:  # only the chief's would be filled, and the hosts must tune kernels together
        jax.config.update("jax_enable_compilation_cache", False)
    jax.distributed.initialize(
        coordinator_address=gang.addresses[0],
        coordinator_bind_address=gang.addresses[0] if is_loopback(hosts[0]) else None,
        num_processes=len(hosts),
        process_id=gang.rank,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_NEVER_SECONDS,
    )
    listen_for_cpu_peers_on(hosts[gang.rank] if on_cpu else None)


def shared_secret(devices: list[Any]) -> bytes:
    """Returns the same random bytes on every host that has some of these devices."""
    mesh, own = Mesh(np.array(devices), ("all",)), np.frombuffer(secrets.token_bytes(32), np.int32)
    split, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["all"], []))
    each = jax.make_array_from_callback((len(devices), len(own)), split, lambda _: own[None])
    return np.asarray(jax.jit(lambda rows: rows[0], out_shardings=whole)(each)).tobytes()


def keep_on_host() -> None:
    """All but the step then runs on this machine's CPU: building, evaluating and exporting."""
    jax.config.update("jax_default_device", jax.local_devices(backend="cpu")[0])


def probe(accelerator: Accelerator) -> ProbeResult:
    """Counts the devices of one kind, after computing something on each."""
    jax.config.update("jax_platforms", _PLATFORMS[accelerator])
    devices = jax.local_devices()
    for device in devices:
        ones = jnp.ones((8, 8), device=device)
        (ones @ ones).block_until_ready()
    if accelerator == "cpu":
        return ProbeResult(count=len(devices))
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in devices]
    return ProbeResult(
        count=len(devices),
        model=" and ".join(sorted({device.device_kind for device in devices})),
        memory_bytes=min(filter(None, limits), default=None),
    )
