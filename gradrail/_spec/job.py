"""The fields that every task's spec has."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, ValidationError, model_validator

from .base import NUMERIC, Identifier, Label, Section, StepCount, StepNumber, conflict, suggest
from .custom import METRIC_NAME, OwnNetworks
from .data import KINDS, SYNTHESIS_FIELDS, Data
from .optimization import Adam, Clipping, Optimizer, Overrides, Percentile, overridden
from .pretrained import PretrainedUse
from .privacy import Privacy, check_declared
from .uploads import Code, EvalData

Accelerator = Literal["cpu", "gpu", "tpu"]
EngineName = Literal["tensorflow", "jax"]
COLUMN_METRIC = "eval/column/"
MAX_PATIENCE = 1_000_000


class Resources(Section):
    """Which workers may run the job."""

    accelerator: Literal["any", "cpu", "gpu", "tpu"] = "any"
    """The kind of device."""
    replicas: Annotated[int, Field(ge=1, le=4096), NUMERIC] | None = None
    """Devices that share each batch, over all hosts. Left out: all of each worker's, or 1 of a
    CPU's. Tunable while the job is paused or queued."""
    hosts: Annotated[int, Field(ge=1, le=256), NUMERIC] = 1
    """Workers that share the job. Tunable while the job is paused or queued."""
    engine: EngineName | None = None
    """The framework that trains it. Left out: any worker's, and the job keeps the one it began on.
    """
    sharding: Literal["none", "full"] = "none"
    """`full` splits the weights, gradients and optimizer state over the replicas, for a model that
    one device cannot hold. The update is the same. It needs the JAX engine."""

    @property
    def needs_jax(self) -> bool:
        return self.sharding == "full" or (self.hosts > 1 and self.accelerator == "tpu")

    @model_validator(mode="after")
    def _the_engine_can_do_it(self) -> Self:
        if self.engine == "tensorflow" and self.sharding == "full":
            raise conflict("sharding", "needs `engine: jax`. Write that, or leave `engine` out.")
        if self.engine == "tensorflow" and self.needs_jax:
            raise conflict(
                "hosts",
                "must be 1 on a TPU with TensorFlow, where one worker drives a whole slice. With "
                "`engine: jax`, each host runs a worker.",
            )
        return self

    @model_validator(mode="after")
    def _hosts_are_alike(self) -> Self:
        if self.replicas and self.replicas % self.hosts:
            raise conflict(
                "replicas",
                f"{self.replicas} in total cannot be shared equally by {self.hosts} hosts. Use a "
                f"multiple of {self.hosts}, or leave it out.",
            )
        return self


def engine_needed(spec: Mapping[str, Any]) -> EngineName | None:
    """Does what `JobSpec.engine` does, for a resolved spec that any release has stored."""
    resources = Resources(**spec["resources"])
    if resources.needs_jax:
        return "jax"
    return resources.engine or (None if spec.get("xla", True) else "tensorflow")


class Checkpoints(Section):
    """When the job saves its state, model and samples."""

    every: StepCount = 500
    """Steps between checkpoints. There is also one at the start, at a pause, at the end, and at
    each evaluation that is the best so far."""
    keep: Annotated[int, Field(ge=1, le=1000), NUMERIC] = 3
    """How many of the newest are kept. The newest healthy one and the best are kept as well."""


class Evaluation(Section):
    """When and on what the job is evaluated."""

    every: StepCount = 500
    """Steps between evaluations. The last step is always evaluated."""
    samples: Annotated[int, Field(ge=10, le=10_000), NUMERIC] = 2000
    """The most examples to evaluate on, and how many samples a WGAN draws for it."""
    data: EvalData | None = None
    """A separate evaluation set, in place of `data.holdout`. With `privacy`, it must be public."""


class EarlyStopping(Section):
    """Ends the job once it has stopped improving, with its best checkpoint as the result."""

    patience: Annotated[int, Field(ge=1, le=MAX_PATIENCE), NUMERIC] = 3
    """How many evaluations in a row must be no better than the best."""


class Guard(Section):
    """What counts as trouble, and what is done about it."""

    patience: Annotated[int, Field(ge=1, le=1_000_000), NUMERIC] = 5
    """How many steps in a row must be skipped, explode or have no gradient to count as divergence.
    """
    on_divergence: Literal["rollback", "pause", "fail"] = "rollback"
    """After going back to the newest healthy checkpoint: train on, wait for a person, or stop."""
    max_rollbacks: Annotated[int, Field(ge=0, le=100), NUMERIC] = 3
    """Automatic rollbacks allowed before the job fails."""
    backoff: Annotated[float, Field(gt=0, le=1), NUMERIC] = 0.5
    """Each automatic rollback multiplies learning rates and clip thresholds by this."""
    on_bad_example: Literal["cap", "keep", "exclude"] = "cap"
    """`cap` trains on every example, but limits a far-out value to the range of the others. `keep`
    changes nothing. `exclude` adds to `data.exclude` each example that has such a value or causes
    an incident, and trains on with no backoff."""
    skip_spikes: bool = False
    """Skips an update whose gradient norm is over ten times the usual one, instead of clipping it.
    """
    layer_stats_every: StepNumber = 50
    """Steps between samples of each layer's gradient norm and update size; 0 for none."""
    stall_seconds: Annotated[float, Field(ge=1, le=1e6), NUMERIC] = 600.0
    """Time without a new step after which a `stalled` alert is raised. After this long, and at
    least a minute, a trainer that hangs is restarted."""


def hang_seconds(stall_seconds: float) -> float:
    return max(stall_seconds, 60.0)


class Drill(Section):
    """A rehearsed incident. It stops at the job's first rollback."""

    nan_steps: Annotated[list[StepCount], Field(max_length=5000)] = Field(default=[])
    """Steps at which one replica's loss becomes NaN."""
    spike_steps: Annotated[list[StepCount], Field(max_length=5000)] = Field(default=[])
    """Steps at which one replica's loss becomes 10,000 times larger."""


class Bounds(Section):
    """The range in which a target is met."""

    min: Annotated[float, NUMERIC] | None = None
    """The lowest value that meets the target."""
    max: Annotated[float, NUMERIC] | None = None
    """The highest value that meets the target."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise conflict("", "has no bound. Give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise conflict("min", f"{self.min} is above `max` ({self.max}). Swap them.")
        return self


class InitFrom(Section):
    """Another job's checkpoint to start from."""

    job: Identifier
    """That job's id."""
    step: StepNumber | None = None
    """The checkpoint's step. Left out: its newest healthy checkpoint."""


class NetworkSettings(NamedTuple):
    optimizer: Optimizer
    clipping: Clipping


class JobSpec(Section):
    """The fields that every task has."""

    # The networks that the task trains. Only the first sees the data. If there are several, each
    # has a field of its name, with overrides.
    networks: ClassVar[tuple[str, ...]]
    data_kinds: ClassVar[tuple[str, ...]] = ("images", "table", "points")
    takes_several_labels: ClassVar[bool] = False
    # True if, given a table, the task's samples are synthetic rows.
    makes_rows: ClassVar[bool] = False

    version: Literal[1] = 1
    """The version of the spec format."""
    task: str
    """`wgan` (or `gan`), `tabular`, `language_model`, `classifier`, `regression` or `custom`."""
    name: Label | None = None
    """A label to find the job by. It need not be unique."""
    data: Data
    """What to train on."""
    code: Code | None = None
    """Your own module, which travels with the job. Left out: it is a worker's plugin."""
    optimizer: Optimizer = Adam()
    """The optimizer of every network that does not override it."""
    clipping: Clipping = Percentile()
    """Gradient clipping of every network that does not override it."""
    batch_size: Annotated[int, Field(ge=1, le=65_536), NUMERIC] = 64
    """Examples in one update, over all replicas."""
    micro_batch_size: Annotated[int, Field(ge=1, le=65_536), NUMERIC] | None = None
    """The most examples that a replica works on at once. It adds up their gradients, so the update
    is the same and needs less memory. Left out: its whole share of the batch."""
    remat: bool = False
    """Keeps only some activations, and computes the rest again for the gradient. The update is the
    same. A deep network then needs less memory, and one more forward pass."""
    steps: StepCount = 2000
    """How long to train; for `wgan`, in generator updates. Tunable."""
    seed: Annotated[int, Field(ge=0, le=2**53), NUMERIC] = 0
    """Fixes the initial weights, the batch order and every random number."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type that layers compute in. Weights, losses and norms stay float32. `float32`
    multiplies matrices in TF32 on recent GPUs, and in bfloat16 on TPUs."""
    deterministic: bool = False
    """Uses only deterministic operations, which a GPU needs to repeat a step bit for bit. It is
    slower there."""
    xla: bool = True
    """Whether XLA may compile the networks. Turn it off for an operation that XLA lacks. That needs
    the TensorFlow engine, and a TPU always compiles them."""
    resources: Resources = Resources()
    """Which workers may run the job."""
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000), NUMERIC] = 0
    """Higher runs first, and preempts lower when no worker is free. Tunable."""
    checkpoints: Checkpoints = Checkpoints()
    """When the job saves its state, model and samples."""
    eval: Evaluation = Evaluation()
    """When and on what the job is evaluated."""
    early_stopping: EarlyStopping | None = None
    """Ends the job once its evaluations have stopped improving."""
    privacy: Privacy | None = None
    """Trains by DP-SGD."""
    guard: Guard = Guard()
    """What counts as trouble, and what is done about it."""
    drill: Drill = Drill()
    """A rehearsed incident."""
    targets: Annotated[dict[str, Bounds], Field(max_length=50)] = Field(default={})
    """Bounds on metrics or on `device_hours`. A job that misses one is not published."""
    publish_as: Identifier | None = None
    """Serves the result under `/models/{publish_as}` if the job succeeds, meets its targets and is
    not ruined."""
    init_from: InitFrom | None = None
    """Starts from another job's checkpoint instead of from random weights."""

    @property
    def custom(self) -> OwnNetworks | None:
        """Returns `model`, if the networks are the user's own."""
        return model if isinstance(model := getattr(self, "model", None), OwnNetworks) else None

    @property
    def pretrained(self) -> PretrainedUse | None:
        return None

    @property
    def only_evaluates(self) -> bool:
        return False

    @property
    def engine(self) -> EngineName | None:
        """Returns the engine that the job names or needs, or None if any will do."""
        return engine_needed({"resources": dict(self.resources), "xla": self.xla})

    @property
    def is_labelled(self) -> bool:
        """True if the job needs each example's class."""
        return self.data.conditional

    @property
    def data_updates_per_step(self) -> int:
        return 1

    @property
    def has_unseen_data(self) -> bool:
        return bool(self.data.holdout or self.eval.data)

    def next_evaluation(self, step: int) -> int:
        """Returns the first step after this one at which an evaluation is due."""
        return (step // self.eval.every + 1) * self.eval.every

    def last_evaluation(self, step: int) -> int:
        """Returns the last step up to this one at which an evaluation was due, or 0."""
        found = step - step % self.eval.every
        while (later := self.next_evaluation(found)) <= step:
            found = later
        return found

    def is_evaluated(self, step: int) -> bool:
        return self.next_evaluation(step - 1) == step

    def settings(self, network: str) -> NetworkSettings:
        """Returns the network's optimizer and clipping: the shared ones, with its overrides."""
        own: Overrides = getattr(self, network) if self.networks[1:] else Overrides()
        return NetworkSettings(
            overridden("optimizer", self.optimizer, own.optimizer)[0],
            overridden("clipping", self.clipping, own.clipping)[0],
        )

    def metric_names(self) -> list[str]:
        """Returns the name of every metric that the job reports, except the per-column ones."""
        each = ("loss", "grad_norm", "clipped", "clip_rate", "clip_threshold", "learning_rate")
        per_network = [f"{network}/{name}" for network in self.networks for name in each]
        if self.privacy:
            per_network.remove(f"{self.networks[0]}/loss")
            per_network += [f"{self.networks[0]}/weight_norm", "privacy/epsilon"]
        return [*per_network, "skipped", "step_ms"]

    def may_measure(self, name: str) -> bool:
        """True if the job may report a metric of this name. Some depend on its data or its code."""
        if name in (known := self.metric_names()):
            return True
        if name.startswith(COLUMN_METRIC):
            return "eval/column_distance" in known
        has_own_loss = self.custom and len(self.networks) == 1
        return bool(has_own_loss and METRIC_NAME.fullmatch(name.removeprefix("eval/")))

    def weight_shapes(self) -> Mapping[str, Any]:
        """Returns the fields that a fork must share with its parent for the weights to fit.

        Only the trainer can tell what a custom model's options do to its weights.
        """
        model = self.model_dump()["model"]
        free = ("init", "dropout", "name", "options", "weights", "revision")
        own = {f"model.{field}": value for field, value in model.items() if field not in free}
        return {"task": self.task, "data": self.data.kind, **own}

    @model_validator(mode="after")
    def _resolve_overrides(self) -> Self:
        """Writes out the defaults that an override brings in, so that they too are stored."""
        resolved = {}
        for network in self.networks if self.networks[1:] else ():
            own = {}
            for field, given in getattr(self, network):
                try:
                    own[field] = overridden(field, getattr(self, field), given)[1]
                except ValidationError as error:
                    raise NestedError(network, field, error) from None
            resolved[network] = Overrides(**own)
        self.__dict__.update(resolved)
        return self

    @model_validator(mode="after")
    def _the_module_is_named(self) -> Self:
        if self.code and not self.custom:
            raise conflict("code", "needs `model: {architecture: custom}`. Add that, or remove it.")
        if self.custom and not (self.code or self.custom.name):
            remedy = "Write `code: {path: FILE.py}`, or give a worker's plugin as `model.name`."
            raise conflict("code", f"is required for a custom model. {remedy}")
        return self

    @model_validator(mode="after")
    def _the_data_suits_the_task(self) -> Self:
        if not (self.data.has_source or self.custom):
            raise conflict("data", "names no data. Write {path: FILE} or {builtin: digits}.")
        if self.data.conditional and len(self.networks) == 1:
            raise conflict("data.conditional", "is for `task: wgan`. Remove it.")
        if self.data.label_names[1:] and not self.takes_several_labels:
            raise conflict("data.label", f"names several, and `{self.task}` takes one.")
        if self.data.kind not in (None, *self.data_kinds):
            wanted = " or ".join(KINDS[kind] for kind in self.data_kinds)
            remedy = "Change the task or the data."
            raise conflict("data", f"`{self.task}` needs {wanted}, but {self.data.what}. {remedy}")
        for field in () if self.makes_rows else SYNTHESIS_FIELDS:
            if getattr(self.data, field) != Data.model_fields[field].default:
                raise conflict(f"data.{field}", "is for `task: tabular` or `wgan`. Remove it.")
        if self.data.holdout and (self.privacy or self.eval.data):
            why = "scores on private data would leak" if self.privacy else "there is `eval.data`"
            raise conflict(
                "data.holdout", f"must be 0, because {why}. Remove it, and evaluate on `eval.data`."
            )
        return self

    @model_validator(mode="after")
    def _privacy_can_be_kept(self) -> Self:
        if not self.privacy:
            return self
        if self.privacy.discovery and not (self.makes_rows and self.data.kind in (None, "table")):
            raise conflict("privacy.discovery", "is for synthetic tables. Remove it.")
        if not (self.pretrained and self.data.kind == "text"):  # its tokens are public
            check_declared(self.data, self.privacy, labelled=self.is_labelled)
        if self.batch_size > (self.privacy.examples or self.batch_size):
            raise conflict(
                "batch_size",
                f"{self.batch_size} is more than the {self.privacy.examples} examples that it is "
                "sampled from. Use at most that.",
            )
        if self.guard.on_bad_example == "exclude":
            raise conflict(
                "guard.on_bad_example",
                "cannot be `exclude` with `privacy`, because naming an example would leak it. "
                "DP-SGD already limits what any one example can do. Remove it.",
            )
        public = self.eval.data
        if public and (public.path, public.dataset) == (self.data.path, self.data.dataset):
            raise conflict(
                "eval.data", "is the private data, whose scores would leak. Give a public set."
            )
        return self

    @model_validator(mode="after")
    def _there_is_a_score_to_stop_on(self) -> Self:
        if self.early_stopping and not any(n.startswith("eval/") for n in self.metric_names()):
            remedy = "Give it `eval.data`" + " or `data.holdout`" * (not self.privacy)
            raise conflict("early_stopping", f"needs data to evaluate on. {remedy}, or remove it.")
        return self

    @model_validator(mode="after")
    def _jax_compiles(self) -> Self:
        if self.engine == "jax" and not self.xla:
            raise conflict("xla", "cannot be false on the JAX engine, which compiles everything.")
        return self

    @model_validator(mode="after")
    def _replicas_have_work(self) -> Self:
        field = "replicas" if self.resources.replicas else "hosts"
        if (count := getattr(self.resources, field)) > self.batch_size:
            raise conflict(
                f"resources.{field}",
                f"{count} {field} cannot share a `batch_size` of {self.batch_size}. "
                f"Use at most {self.batch_size} {field}, or a larger batch.",
            )
        return self

    @model_validator(mode="after")
    def _targets_are_measured(self) -> Self:
        for name in self.targets.keys() - {"device_hours"}:
            if not self.may_measure(name):
                remedy = suggest(name, [*self.metric_names(), "device_hours"])
                raise conflict("targets", f"{name!r:.60} is not measured by this job. {remedy}")
        return self


class NestedError(ValueError):
    """An override that is invalid once it is merged with the shared section."""

    def __init__(self, network: str, field: str, error: ValidationError) -> None:
        super().__init__(str(error))
        self.network, self.field, self.error = network, field, error
