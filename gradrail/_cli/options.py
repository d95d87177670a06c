"""Options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from gradrail import Client, SpecError
from gradrail._config import Plugins, option
from gradrail._http import DEFAULT_URL
from gradrail._inference import Place
from gradrail._spec import revise
from gradrail._spec.documents import parse_assignments, read_document
from gradrail._spec.uploads import anchored

from .terminal import tell


@Parameter(name="*")
@dataclass(frozen=True)
class Server:
    url: Annotated[str, option("URL", "The server.")] = DEFAULT_URL
    token: Annotated[str | None, option("TOKEN", "From `gradrail token create`.")] = None

    def client(self) -> Client:
        return Client(self.url, self.token)


@Parameter(name="*")
@dataclass(frozen=True)
class Running:
    """Where a job's model runs, and what it may load on this machine."""

    on: Annotated[
        Place, Parameter(help="`auto` is this machine if it has the trainer, and else a worker.")
    ] = "auto"
    plugins: Plugins = ()
    # It has no variable, so that a worker's GRADRAIL_ALLOW_CODE does not decide this too.
    allow_code: Annotated[
        bool, Parameter(help="Run the job's own code on this machine.", negative="")
    ] = False

    def options(self) -> dict[str, Any]:
        return {**vars(self), "waiting": tell}


LOCAL_SERVER, ANYWHERE = Server(), Running()
JobId = Annotated[str, Parameter(help="The job's id.")]
JobOrGroupId = Annotated[str, Parameter(help="The id of a job, or of a search or sweep.")]
SpecFile = Annotated[Path, Parameter(help="The job spec, in YAML or JSON.")]
Json = Annotated[bool, Parameter(help="Print JSON.")]
Metric = Annotated[
    str | None, Parameter(alias="--by", help="What to rank by. Left out: the task's own score.")
]
Order = Annotated[
    Literal["lowest", "highest"] | None, Parameter(help="Which is best. Left out: by the metric.")
]
Strict = Annotated[
    bool, Parameter(help="Also exit 1 on a missed target, or a doubtful or ruined verdict. For CI.")
]
Assignments = Annotated[
    list[str] | None,
    Parameter(name="--set", help="Change a field, as in `--set steps=500`. May be repeated."),
]
Step = Annotated[
    str | None, Parameter(help="A checkpoint's step, or `best`. Left out: the result.")
]
LogFormat = Annotated[Literal["text", "json"], option("LOG_FORMAT", "Of this process's own log.")]
Replicas = Annotated[
    int | None,
    option(
        "REPLICAS",
        "The most devices that a job may ask for. Left out: all, or 8 logical CPUs.",
        validator=validators.Number(gte=1, lte=4096),
    ),
]


_DATA_ENDINGS = (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".zip")


def load_spec(path: Path, assignments: list[str] | None) -> dict[str, Any]:
    """Reads a spec file and applies `--set`, whose paths are relative to the current folder."""
    if path.suffix.lower() in _DATA_ENDINGS:
        raise SpecError.at(
            "", f"{path} is data, and not a spec. `gradrail init {path}` writes one."
        )
    document = anchored(read_document(path), path.parent)
    return revise(document, parse_assignments(assignments)) if assignments else document


def step_number(text: str | None) -> int | Literal["best"] | None:
    if text is None or text.lower() == "best":
        return None if text is None else "best"
    if not text.isdecimal():
        raise SpecError.at("--step", f"{text!r} is neither a step's number nor `best`.")
    return int(text)
