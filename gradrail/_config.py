"""How a server and a worker are configured. The annotations make each field a command's option."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from ._plugins import registered
from ._protocol import Pod, WorkerConfig
from ._spec.data import is_address
from ._spec.job import EngineName
from ._spec.needs import ANY_CODE
from ._spec.pretrained import HUB_NAME, UPLOADED
from .errors import GradrailError


def option(variable: str, help: str, **more: Any) -> Parameter:
    return Parameter(env_var=f"GRADRAIL_{variable}", help=help, **more)


_COUNT = validators.Number(gte=1, lte=10**9)
DEFAULT_HOME = Path(".gradrail")

Plugins = Annotated[
    tuple[Path, ...],
    option("PLUGIN", "A Python file of custom networks. May be repeated.", name="--plugin"),
]
AllowCode = Annotated[
    bool,
    option(
        "ALLOW_CODE",
        "Run the code that jobs bring. Whoever may submit a job can then do all that you can here.",
        negative="",
    ),
]
Home = Annotated[Path, option("HOME", "Where the database and files are kept.")]


@Parameter(name="*")
@dataclass(frozen=True)
class Hosting:
    """The options of a server."""

    home: Home = DEFAULT_HOME
    host: Annotated[str, option("HOST", "The address to listen on.")] = "127.0.0.1"
    port: Annotated[
        int, option("PORT", "0 picks a free one.", validator=validators.Number(gte=0, lte=65535))
    ] = 8470
    database_url: Annotated[
        str | None, option("DATABASE_URL", "A PostgreSQL or SQLite URL, in place of the home's.")
    ] = None
    store_url: Annotated[
        str | None,
        option("STORE_URL", "A folder, s3:// or gs:// URL for files, in place of the home's."),
    ] = None
    lease_seconds: Annotated[
        float,
        option(
            "LEASE_SECONDS",
            "How long a worker may be silent before its job is taken back.",
            validator=validators.Number(gte=1, lte=86_400),
        ),
    ] = 30.0
    webhook_url: Annotated[
        str | None, option("WEBHOOK_URL", "Where to post alerts and endings.")
    ] = None
    max_queued: Annotated[
        int, option("MAX_QUEUED", "The most jobs that may wait.", validator=_COUNT)
    ] = 250_000
    max_streams: Annotated[
        int, option("MAX_STREAMS", "The most open event streams.", validator=_COUNT)
    ] = 500


DEFAULT_HOSTING = Hosting()


@Parameter(name="*")
@dataclass(frozen=True)
class Provision:
    """The plugins, permissions and cache that an operator gives a worker."""

    plugins: Plugins = ()
    allow_code: AllowCode = False
    allow_uri: Annotated[
        tuple[str, ...],
        option("ALLOW_URI", "A folder or prefix that `data.uri` may name. May be repeated."),
    ] = ()
    cache: Annotated[
        Path | None,
        option("CACHE", "Where datasets are cached. Left out: in the home, or ~/.cache/gradrail."),
    ] = None
    allow_model: Annotated[
        tuple[str, ...],
        option(
            "ALLOW_MODEL",
            "Load only this pretrained model, this owner's on the hub, or `uploads`. May be "
            "repeated. Left out: any.",
        ),
    ] = ()

    def networks(self) -> list[str]:
        return sorted(registered(self.plugins)) + [ANY_CODE] * self.allow_code

    def prefixes(self) -> list[str]:
        prefixes = [p if "://" in p or not p else os.path.abspath(p) for p in self.allow_uri]  # noqa: PTH100
        for prefix in prefixes:
            if not is_address(prefix) or prefix.endswith("://"):
                raise GradrailError(
                    f"--allow-uri {prefix!r} is not a folder or a prefix such as gs://BUCKET/FOLDER."
                )
        return prefixes

    def models(self) -> list[str]:
        names = [name.lower().removesuffix("*").rstrip("/") for name in self.allow_model]
        for name, given in zip(names, self.allow_model, strict=True):
            if not HUB_NAME.fullmatch(name):
                raise GradrailError(
                    f"--allow-model {given!r} is not a name such as HuggingFaceTB/SmolLM2-135M, "
                    "an owner such as HuggingFaceTB, or `uploads`."
                )
        return [UPLOADED if name == "uploads" else name for name in names]

    def worker_config(self) -> WorkerConfig:
        plugins = [file.resolve() for file in self.plugins]
        return WorkerConfig(
            plugins=plugins,
            allow_code=self.allow_code,
            uri_prefixes=self.prefixes(),
            models=self.models(),
        )


NO_PROVISION = Provision()


@Parameter(name="*")
@dataclass(frozen=True)
class Hardware:
    """The devices to train on, and the engine that drives them."""

    accelerator: Annotated[
        Literal["auto", "cpu", "gpu", "tpu"], option("ACCELERATOR", "The kind of device.")
    ] = "auto"
    devices: Annotated[
        str | None,
        option("DEVICES", "The GPUs to use, as in 0,1. Left out: all that are visible."),
    ] = None
    tpu_address: Annotated[
        str | None, option("TPU_ADDRESS", "A TPU slice's hosts, as HOST:PORT,HOST:PORT,…")
    ] = None
    tpu_name: Annotated[
        str | None, option("TPU_NAME", "A TPU slice's name. It needs a project and a zone.")
    ] = None
    tpu_project: Annotated[str | None, option("TPU_PROJECT", "That slice's project.")] = None
    tpu_zone: Annotated[str | None, option("TPU_ZONE", "That slice's zone.")] = None
    engine: Annotated[
        EngineName | None,
        option("ENGINE", "The framework. Left out: TensorFlow, unless only JAX is installed."),
    ] = None

    def pod(self) -> Pod | None:
        named = (self.tpu_name, self.tpu_project, self.tpu_zone)
        if any(named) and (self.tpu_address or not all(named)):
            raise GradrailError(
                "Give a slice by --tpu-address alone, or by all of --tpu-name, --tpu-project and "
                "--tpu-zone. Nothing is looked up in the cloud's metadata."
            )
        if self.tpu_name:
            return Pod(target=self.tpu_name, project=self.tpu_project, zone=self.tpu_zone)
        if not self.tpu_address:
            return None
        hosts = [host.strip().removeprefix("grpc://") for host in self.tpu_address.split(",")]
        if not all(re.fullmatch(r"[\w.-]+(:\d{1,5})?", host) for host in hosts):
            raise GradrailError(
                f"--tpu-address {self.tpu_address!r} is not a list of hosts, such as "
                "10.0.0.2:8470,10.0.0.3:8470."
            )
        return Pod(target=",".join(f"grpc://{host}" for host in hosts))


ANY_HARDWARE = Hardware()


@Parameter(name="*")
@dataclass(frozen=True)
class Membership:
    """A worker's name, pool, address and health file."""

    health_file: Annotated[
        Path | None, option("HEALTH_FILE", "A file that is touched whenever the server answers.")
    ] = None
    name: Annotated[str | None, Parameter(help="A label. Left out: the host's name.")] = None
    pool: Annotated[str, option("POOL", "Only workers of one pool share a job.")] = "default"
    peer_address: Annotated[
        str | None,
        option(
            "PEER_ADDRESS",
            "The HOST or HOST:PORT by which they reach this one. Left out: the address from which "
            "it reaches the server, and a free port.",
        ),
    ] = None


DEFAULT_MEMBERSHIP = Membership()
