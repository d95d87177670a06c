"""The messages between the server, a worker and its trainer. They are versioned, and not public."""

import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, Field, PlainSerializer, TypeAdapter, model_validator

from ._spec.base import MAX_STEPS, Identifier, Label
from ._spec.data import MAX_EXCLUDED, Address
from ._spec.job import Accelerator, EngineName
from .resources import Alert, Dataset, Diagnosis, FileInfo, LayerSample, Number, Resource, Verdict

PREFIX = "/worker/v1"
# A checkpoint's training state, in format 2 and in format 1.
STATE_FILE, FORMAT_1_STATE_FILE = "state.safetensors", "state.npz"
EPSILON = "privacy/epsilon"
MODEL_FILE, ENCODING_FILE, CONFUSION_FILE = "model.keras", "data.json", "confusion.json"
# A custom model's weights, which load into what its module builds.
WEIGHTS_FILE = "model.weights.h5"
# A fine-tuned model's files, under the names that PEFT and `transformers` look for.
ADAPTER_FILE, HUB_WEIGHTS_FILE = "adapter_model.safetensors", "model.safetensors"
TEMPLATE_FILE = "chat_template.jinja"
IMAGE_SCORES_FILE = "scores.json"
HUB_FILES = (
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", TEMPLATE_FILE),
)
# Keeps a block's event under 256 KiB, which every SSE client accepts.
MAX_BLOCK_STEPS = 200
MAX_LINE_CHARACTERS = 4000
MAX_TROUBLE = 500
MAX_RESULT_BYTES = 8 * 2**30
# A worker fulfils one request of each lane at a time, so that a large one never delays a small one.
Lane = Literal["quick", "bulk", "preview"]

_NUMBERS = TypeAdapter(list[Number])


def _serialise_column(column: list[float]) -> Any:
    return column if math.isfinite(sum(column)) else _NUMBERS.dump_python(column, mode="json")


Numbers = Annotated[list[float], PlainSerializer(_serialise_column, Any, "json")]
StepNumber = Annotated[int, Field(ge=0, le=MAX_STEPS)]


def state_file_among(names: Collection[str]) -> str:
    return STATE_FILE if STATE_FILE in names else FORMAT_1_STATE_FILE


def result_files(names: Iterable[str]) -> list[str]:
    """Returns the names of a checkpoint's files, without its training state."""
    return [name for name in names if name not in (STATE_FILE, FORMAT_1_STATE_FILE)]


class WorkerInfo(Resource):
    id: Identifier
    name: Label
    accelerator: Accelerator
    replicas: int = Field(ge=1, le=4096)
    engine: EngineName = "tensorflow"
    only_job: Identifier | None = None
    """Set by the worker inside `gradrail run`, which must leave other jobs alone."""
    networks: list[Identifier | Literal["*"]] = Field(default=[], max_length=1000)
    """Its plugins, and `ANY_CODE` if it runs uploaded code."""
    uri_prefixes: list[Address] = Field(default=[], max_length=100)
    models: list[Label] = Field(default=[], max_length=100)
    """The pretrained models and owners to which it is limited, if any."""
    pool: Identifier = "default"
    build: str = Field(default="", max_length=500, pattern=r"^[^\x00-\x1f]*$")
    """Workers share a job only if they have the same accelerator, pool and build."""
    address: Label | None = None
    """The HOST:PORT at which its next trainer would listen for the rest of a gang."""
    revision: int = Field(default=1, ge=1, lt=2**31)
    """The `_revisions.REVISION` of its release."""
    memory_bytes: int | None = Field(default=None, ge=0, lt=2**63)
    """The memory of one device, if known."""
    trouble: str | None = Field(default=None, max_length=MAX_TROUBLE, pattern=r"^[^\x00-\x1f]*$")
    """Why the worker is unwell. While this is set, its claims are only heartbeats and get no job.
    """


class Pod(Resource, frozen=True):
    """A TPU slice that is reached over the network."""

    target: str
    """`grpc://HOST:PORT,…`, or else a name, which needs its project and zone."""
    project: str | None = None
    zone: str | None = None


class WorkerConfig(Resource):
    """The settings that a worker's operator gives its trainers. They never come from the server."""

    plugins: list[Path] = Field(default=[])
    allow_code: bool = False
    uri_prefixes: list[str] = Field(default=[])
    models: list[str] = Field(default=[])
    cache: Path | None = None
    pod: Pod | None = None
    import_takes_device: bool = False
    """True if importing TensorFlow claims the device, so the import must wait for a job."""
    gang_variables: dict[str, str | None] = Field(default={})
    """Changes to the environment for a job on several hosts. They describe a TPU's whole slice."""
    is_resuming: bool = False
    """Set by the trainer, if an earlier attempt has shown that the job's data can be read."""


class ProbeResult(Resource):
    """The devices that a probe found."""

    count: int
    model: str = ""
    memory_bytes: int | None = None
    """The smallest amount of free memory on any of the GPUs."""
    trouble: str = ""


class Claim(Resource):
    worker: WorkerInfo
    key: Identifier
    """Repeating a claim with the same key gives the same job, so a lost answer costs nothing."""
    wait_seconds: float = Field(default=0, ge=0, le=60)


class Tuning(Resource):
    """A change to the spec. A job's tunings are numbered from 1."""

    number: int
    patch: dict[str, Any]
    step: int | None = None
    """The first step trained with it; none until a trainer has taken it up."""


class Start(Resource):
    """The saved state that an attempt begins from."""

    step: int
    state: FileInfo
    filename: Identifier = FORMAT_1_STATE_FILE
    """The state file's name, which identifies its format."""
    inherited: bool = False
    """True if the state belongs to the job from which this one was forked."""


class Spend(Resource):
    """One job's use of private data."""

    examples: int
    batch_size: int
    """The mean batch size. An example joins a batch with probability `batch_size / examples`."""
    max_batch_size: int
    noise_multiplier: float
    updates_per_step: int
    steps: int = 0
    """The number of steps ever reported, including superseded ones."""
    epsilon: float = 0.0
    """The last ε that was reported."""


class Discovery(Resource):
    """What a private job may spend on finding its table's columns."""

    noise_multiplier: float
    delta: float
    """The chance of finding a value that one row alone has. It is set aside from the job's δ."""


class Ledger(Resource):
    """A private job's budget. The server stores it, so its fields must keep their meaning."""

    budget: float
    delta: float
    interval: float
    """The accountant's grid spacing. Any gives a valid bound; `allowed_steps` fit with this one."""
    earlier: list[Spend]
    own: Spend
    allowed_steps: int = 0
    epsilon: float = 0.0
    """The ε spent so far, including by ancestors."""
    discovery: Discovery | None = None
    """If there is one, it is among `earlier`. A fork inherits it, and the columns it found."""
    may_discover: bool = False
    """True until the job has stored a checkpoint, which shows what was found."""


class Gang(Resource):
    """A worker's place among those that share an attempt."""

    rank: int
    """0 is the chief."""
    addresses: list[str]


class Conditions(Resource):
    """What rollbacks and placement had made of a job's training, from one step on.

    The server stores these, so that a step can be replayed as it was trained.
    """

    first_step: int
    replicas: int
    """On a CPU. For other devices it is 1, since a CPU cannot repeat their rounding anyway."""
    backoff: float
    data_salt: int
    drill: bool


class ReplayOrder(Resource):
    """Asks a trainer to replay and diagnose one step, and not to train."""

    step: int
    conditions: list[Conditions]
    """Oldest first."""
    grad_norms: dict[str, Number]
    """Each network's gradient norm at that step, as it was recorded."""

    def conditions_at(self, step: int) -> Conditions:
        return [it for it in self.conditions if it.first_step <= step][-1]


class Assignment(Resource):
    """Everything that determines how one attempt trains."""

    spec: dict[str, Any]
    """The spec as resolved at submission, before any tuning."""
    job_id: str = ""
    attempt: int = 1
    accelerator: Accelerator = "cpu"
    replicas: int = 1
    """The total number of replicas over all hosts."""
    gang: Gang | None = None
    start: Start | None = None
    datasets: dict[Identifier, Dataset] = Field(default={})
    """The spec's uploads, keyed by the trainer's filename for each."""
    ledger: Ledger | None = None
    tunings: list[Tuning] = Field(default=[])
    backoff: float = 1.0
    data_salt: int = 0
    drill: bool = True
    replay: ReplayOrder | None = None

    @property
    def rank(self) -> int:
        return self.gang.rank if self.gang else 0

    @property
    def filenames(self) -> dict[str, str]:
        """Returns the user's name for each upload."""
        return {file: dataset.filename for file, dataset in self.datasets.items()}


class Commands(Resource):
    """The server's instructions to an attempt. Every response repeats them until they are done."""

    tunings: list[Tuning] = Field(default=[])
    stop: Literal["save", "kill"] | None = None


class Block(Resource):
    """The metrics of consecutive steps, a column for each."""

    type: Literal["block"] = "block"
    first_step: StepNumber
    columns: dict[Label, Annotated[Numbers, Field(min_length=1, max_length=MAX_BLOCK_STEPS)]]
    layer_samples: list[LayerSample] = Field(default=[], max_length=MAX_BLOCK_STEPS)

    @model_validator(mode="after")
    def _is_rectangular(self) -> "Block":
        if len({len(column) for column in self.columns.values()}) != 1:
            raise ValueError("every column must have one value for each step")
        sampled = [sample.step for sample in self.layer_samples]
        if sampled != sorted(set(sampled) & {*range(self.first_step, self.last_step + 1)}):
            raise ValueError("layer samples must be of the block's steps, in order")
        return self

    @property
    def last_step(self) -> int:
        return self.first_step + len(next(iter(self.columns.values()))) - 1


class Raised(Resource):
    type: Literal["raised"] = "raised"
    alert: Alert


class Diagnosed(Resource):
    type: Literal["diagnosed"] = "diagnosed"
    diagnosis: Diagnosis


class Judged(Resource):
    type: Literal["judged"] = "judged"
    verdict: Verdict


class Applied(Resource):
    """Acknowledges a tuning."""

    type: Literal["applied"] = "applied"
    number: int
    step: StepNumber


class Pinned(Resource):
    """The commit of the job's pretrained model, which every later attempt must use."""

    type: Literal["pinned"] = "pinned"
    revision: str = Field(pattern=r"^[0-9a-f]{40,64}$")


class Saved(Resource):
    """A checkpoint whose files are complete."""

    type: Literal["saved"] = "saved"
    step: StepNumber
    healthy: bool
    files: dict[Identifier, FileInfo]
    score: float | None = Field(default=None, allow_inf_nan=False)
    """The evaluation score, if the step was evaluated. Lower is better."""
    verdict: Verdict | None = None
    """The latest at this step."""
    sound_through: StepNumber | None = None
    """The last step that is known to come before any fall. A checkpoint up to it must be kept."""


class Ended(Resource):
    """The last message of an attempt."""

    type: Literal["ended"] = "ended"
    outcome: Literal[
        "finished",
        "spent",
        "stopped_early",
        "stopped",
        "diverged",
        "bad_examples",
        "refused",
        "error",
        "crashed",
        "damaged",
        "dismissed",
        "out_of_memory",
        "hung",
        "unwell",
        "interrupted",
        "data_unavailable",
    ]
    """Why the attempt ended.

    A follower is `dismissed` when its chief has no more work for it, or will report the failure
    itself. `crashed` and `hung` may be the job's fault. The last three never are: `unwell` blames
    this worker's machine, `data_unavailable` the data's store, and `interrupted` anything else.
    """
    message: str = ""
    needed_bytes: int | None = None
    """With `out_of_memory`, the size of the allocation that failed, if that is known."""
    advice: str = ""
    """With `diverged`, what to do about the cause that the diagnosis found."""
    diagnosis: StepNumber | None = None
    """With `diverged` or `bad_examples`, the step that was diagnosed."""
    sound_through: StepNumber | None = None
    """With `diverged`, the last step before a slow fall began. Later checkpoints are unhealthy."""
    examples: list[Annotated[int, Field(ge=0, le=2**53)]] = Field(
        default=[], max_length=MAX_EXCLUDED
    )
    """With `bad_examples`, those to add to `data.exclude`."""
    checkpoint: Saved | None = None
    """A last checkpoint, which the server records in the same transaction as the ending."""


Message = Annotated[
    Block | Raised | Diagnosed | Judged | Applied | Pinned | Saved | Ended,
    Field(discriminator="type"),
]


class Report(Resource):
    """What happened since the last report. An empty one is a heartbeat."""

    number: int = Field(ge=1, lt=2**31)
    """Counted from 1 in each attempt, so that a repeated report is stored once."""
    messages: list[Message] = Field(default=[], max_length=1000)
    log: list[Annotated[str, Field(max_length=MAX_LINE_CHARACTERS)]] = Field(
        default=[], max_length=100_000
    )
    rank: int = Field(default=0, ge=0, lt=2**31)
    """The sender's rank. Each numbers its own reports; followers send only a log and an ending."""
    draining: bool = False
    """True if the worker is shutting down, so the whole gang must save and stop."""


class ReplayReport(Resource):
    """How a replay is going. An empty one is a heartbeat."""

    diagnosis: Diagnosis | None = None
    failure: str | None = Field(default=None, max_length=MAX_LINE_CHARACTERS)


class RequestClaim(Resource):
    """A worker asks for a client's request, whether or not it holds a job."""

    worker_id: Identifier
    key: Identifier
    wait_seconds: float = Field(default=0, ge=0, le=60)


class RequestAssignment(Resource):
    """A client's request for samples, predictions, an export or a preview, as a worker gets it."""

    id: str
    lane: Lane
    order: dict[str, Any]
    """The fields of an `_orders.Order`, but for its paths."""
    model: str | None
    """Names the checkpoint, so that a worker can keep its model loaded."""
    files: dict[Identifier, FileInfo]
    """The checkpoint's files that the model needs, and the job's code."""
    input: FileInfo | None
    """The data to predict or to preview."""
    inline_input: Base64Bytes | None = None
    """That data itself, if it is small."""
    format: Identifier
    engine: EngineName | None = None
    """The engine that it is best run on. A worker that lacks it tries its own."""


class RequestReport(Resource):
    """Why a request cannot be fulfilled. An empty one is a heartbeat."""

    failure: str | None = Field(default=None, max_length=MAX_LINE_CHARACTERS)
    is_refusal: bool = False
    """True if the request itself is at fault."""
