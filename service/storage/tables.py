"""The declared schema. A change here needs a revision in `migrations/`.

Times are seconds since the epoch on the server's clock.
"""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from gradrail._spec.job import EngineName
from gradrail.resources import GroupState, JobState, TrialOutcome

# SQLite autoincrements only the type INTEGER, which has 64 bits there.
_SERIAL = BigInteger().with_variant(Integer(), "sqlite")


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pk",
            "fk": "%(table_name)s_%(column_0_name)s_fk",
            "uq": "%(table_name)s_%(column_0_name)s_uq",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger(),
        float: Double(),
        str: Text(),
        JobState: Text(),
        GroupState: Text(),
        TrialOutcome: Text(),
        EngineName: Text(),
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
        list[dict[str, Any]]: JSON(none_as_null=True),
    }


class JobRow(Base):
    __tablename__ = "jobs"

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)  # the place in the queue
    id: Mapped[str] = mapped_column(unique=True)
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    submitted_spec: Mapped[dict[str, Any]]
    initial_spec: Mapped[dict[str, Any]]  # with defaults, before any tuning
    spec: Mapped[dict[str, Any]]
    inherited: Mapped[dict[str, Any] | None]  # a fork's copy of its parent's state
    extends: Mapped[str | None]  # the id of the job whose training it continues

    group: Mapped[str | None]  # the id of its sweep or search
    trial: Mapped[int | None]  # its number in its search
    # By dotted path, the values that its group gave it, or what it changed from its parent.
    overrides: Mapped[dict[str, Any]] = mapped_column(server_default="{}", default=dict)
    submitted_by: Mapped[str | None]
    actions: Mapped[list[dict[str, Any]]] = mapped_column(server_default="[]", default=list)

    # These are copied from the spec, so that queries can filter on them.
    name: Mapped[str | None]
    priority: Mapped[int]
    accelerator: Mapped[str]
    replicas: Mapped[int | None]
    hosts: Mapped[int] = mapped_column(server_default="1")
    engine: Mapped[EngineName | None]  # the one that it needs or began on
    network: Mapped[str | None]  # the name of its custom network
    uri: Mapped[str | None]  # normalised by `as_folder`
    pretrained: Mapped[str | None]  # its `PretrainedUse.name`
    # The lowest protocol revision that its worker must have.
    revision: Mapped[int] = mapped_column(server_default="1")

    state: Mapped[JobState]
    reason: Mapped[str | None]
    reason_code: Mapped[str | None]
    step: Mapped[int] = mapped_column(default=0)
    latest: Mapped[dict[str, Any]] = mapped_column(default=dict)
    # The number of alerts of each severity.
    alerts: Mapped[dict[str, Any]] = mapped_column(server_default="{}", default=dict)
    last_event: Mapped[int] = mapped_column(default=0)
    last_line: Mapped[int] = mapped_column(default=0)

    # The lease. It is held while `worker_id` is set.
    attempt: Mapped[int] = mapped_column(default=0)
    worker_id: Mapped[str | None]
    claim_key: Mapped[str | None]
    replicas_in_use: Mapped[int] = mapped_column(default=0)
    last_report: Mapped[int] = mapped_column(default=0)
    heard_at: Mapped[float | None]
    stalls_at: Mapped[float | None]
    stop_for: Mapped[str | None]  # "pause", "preemption", "drain" or "budget"

    # These are kept here and not in a checkpoint, so that no restore undoes them.
    tunings: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    backoff: Mapped[float] = mapped_column(default=1.0)
    data_salt: Mapped[int] = mapped_column(default=0)
    rollbacks: Mapped[int] = mapped_column(default=0)
    drill_over: Mapped[bool] = mapped_column(default=False)
    retried_from: Mapped[int | None]  # the step that the last divergence went back to
    lost_attempts: Mapped[int] = mapped_column(default=0)  # since the last new checkpoint
    # The attempts ended by a machine's trouble since the last new checkpoint, and the earliest time
    # for the next attempt.
    interruptions: Mapped[int] = mapped_column(server_default="0", default=0)
    retry_at: Mapped[float | None]
    # How each stretch of steps was trained. `queue/conditions.py` keeps it.
    conditions: Mapped[list[dict[str, Any]]] = mapped_column(server_default="[]", default=list)
    device_seconds: Mapped[float] = mapped_column(default=0.0)
    ledger: Mapped[dict[str, Any] | None]  # only a private job has one

    result: Mapped[dict[str, Any] | None]
    verdict: Mapped[dict[str, Any] | None]
    targets: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    published_as: Mapped[str | None]

    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    updated_at: Mapped[float]


Index(
    "jobs_queue",
    JobRow.state,
    JobRow.accelerator,
    JobRow.engine,
    JobRow.priority.desc(),
    JobRow.number,
)
Index("jobs_by_state", JobRow.state, JobRow.number)
Index("jobs_gangs", JobRow.state, JobRow.hosts)
Index("jobs_by_name", JobRow.name, JobRow.number)
Index("jobs_by_group", JobRow.group, JobRow.number)
Index("jobs_by_worker", JobRow.worker_id)
Index("jobs_published", JobRow.published_as, JobRow.finished_at)


class _OfJob(Base):
    __abstract__ = True

    job: Mapped[int] = mapped_column(
        ForeignKey("jobs.number", ondelete="CASCADE"), primary_key=True, sort_order=-1
    )


class EventRow(_OfJob):
    __tablename__ = "events"

    number: Mapped[int] = mapped_column(primary_key=True)
    type: Mapped[str]
    attempt: Mapped[int]
    created_at: Mapped[float]
    body: Mapped[bytes]  # JSON or, for metrics, the output of `blocks.pack`
    # For metrics, the block's last step that is not superseded. Null if all of them are.
    live_through: Mapped[int | None]


Index("events_live", EventRow.job, EventRow.live_through)
Index("events_by_type", EventRow.job, EventRow.type, EventRow.number)


class SummaryRow(_OfJob):
    __tablename__ = "summaries"

    level: Mapped[int] = mapped_column(primary_key=True)
    last_step: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[bytes]  # the output of `Cells.pack`


class CheckpointRow(_OfJob):
    __tablename__ = "checkpoints"

    id: Mapped[str] = mapped_column(primary_key=True)
    step: Mapped[int]
    healthy: Mapped[bool]
    files: Mapped[dict[str, Any]]
    created_at: Mapped[float]
    score: Mapped[float | None]  # from its step's evaluation; lower is better
    verdict: Mapped[dict[str, Any] | None]  # the job's, when it was at this step
    # Set if the job went back past this checkpoint but may still need it as its result. It is the
    # number of the job's last event before it went back.
    set_aside_after: Mapped[int | None]


class LayerSampleRow(_OfJob):
    __tablename__ = "layer_samples"

    step: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[bytes]  # a `LayerSample` as JSON, deflated


class ReplayRow(_OfJob):
    """A request to diagnose a step, and in the end its answer."""

    __tablename__ = "replays"

    step: Mapped[int] = mapped_column(primary_key=True)
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float | None]  # when a worker may take it; null once it is answered
    claim_key: Mapped[str | None]
    checkpoint: Mapped[str | None]  # the id of the one that it starts from
    diagnosis: Mapped[dict[str, Any] | None]
    failure: Mapped[str | None]


Index("replays_due", ReplayRow.due_at)


class RequestRow(Base):
    """A request for samples, predictions, an export or a preview, and in the end its answer."""

    __tablename__ = "requests"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    checkpoint: Mapped[str | None]
    token: Mapped[str | None]  # the id of the one that asked
    lane: Mapped[str]
    format: Mapped[str]
    order: Mapped[dict[str, Any]]
    headers: Mapped[dict[str, Any]]  # for the answer
    # The data is an upload, or is in `inline_input`, or else has a key of its own in the store.
    input: Mapped[dict[str, Any] | None]
    dataset: Mapped[str | None]
    inline_input: Mapped[bytes | None] = mapped_column(deferred=True)

    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float | None]  # when a worker may take it; null once it is answered
    worker_id: Mapped[str | None]
    claim_key: Mapped[str | None]

    result_bytes: Mapped[int | None]
    inline_result: Mapped[bytes | None] = mapped_column(deferred=True)
    failure: Mapped[str | None]
    is_refused: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[float]
    expires_at: Mapped[float]


Index("requests_due", RequestRow.due_at)
Index("requests_by_job", RequestRow.job_id)


class LogLineRow(_OfJob):
    __tablename__ = "log_lines"

    number: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    text: Mapped[str]


class GangMemberRow(_OfJob):
    """One worker's membership of a gang. The chief's lease is on the job's row."""

    __tablename__ = "seats"

    rank: Mapped[int] = mapped_column(primary_key=True)
    worker_id: Mapped[str] = mapped_column(unique=True)
    address: Mapped[str]
    claim_key: Mapped[str | None]
    last_report: Mapped[int] = mapped_column(default=0)
    heard_at: Mapped[float]


class SearchRow(Base):
    __tablename__ = "searches"

    id: Mapped[str] = mapped_column(primary_key=True)  # that of its group
    submitted_spec: Mapped[dict[str, Any]]
    trial_spec: Mapped[dict[str, Any]]  # what every trial's settings are applied to
    plan: Mapped[dict[str, Any]]  # a `SearchPlan`
    submitted_by: Mapped[str | None]
    state: Mapped[GroupState]
    reason: Mapped[str | None]


Index("searches_by_state", SearchRow.state)


class TrialRow(Base):
    """All that a search knows of a trial, so that it can do without a job that is deleted."""

    __tablename__ = "trials"

    search: Mapped[str] = mapped_column(
        ForeignKey("searches.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    settings: Mapped[dict[str, Any]]
    # By step, the badness of the evaluations that the pruner has seen. Null is not finite.
    curve: Mapped[dict[str, Any]] = mapped_column(default=dict)
    outcome: Mapped[TrialOutcome]
    # These are set when it ends.
    value: Mapped[float | None]
    step: Mapped[int | None]
    reason: Mapped[str | None]
    device_seconds: Mapped[float] = mapped_column(default=0.0)


class WorkerRow(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    accelerator: Mapped[str]
    replicas: Mapped[int]
    engine: Mapped[EngineName] = mapped_column(server_default="tensorflow")
    only_job: Mapped[str | None]
    networks: Mapped[list[str]] = mapped_column(server_default="[]")
    uri_prefixes: Mapped[list[str]] = mapped_column(server_default="[]")
    models: Mapped[list[str]] = mapped_column(server_default="[]")
    pool: Mapped[str] = mapped_column(server_default="default")
    build: Mapped[str] = mapped_column(server_default="")
    address: Mapped[str | None]
    revision: Mapped[int] = mapped_column(server_default="1")
    memory_bytes: Mapped[int | None]
    trouble: Mapped[str | None]  # why it is unwell
    token: Mapped[str | None]  # the id of the token that it registered with
    last_seen_at: Mapped[float]
    asked_at: Mapped[float | None]  # when it last asked for a job and got none


class DatasetRow(Base):
    __tablename__ = "datasets"

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    filename: Mapped[str]
    size: Mapped[int]
    kind: Mapped[str]
    created_at: Mapped[float]


class DeliveryRow(Base):
    """A webhook call that has not yet been accepted."""

    __tablename__ = "deliveries"

    number: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    body: Mapped[dict[str, Any]]
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float]


class TokenRow(Base):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    role: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    active_name: Mapped[str | None] = mapped_column(unique=True)  # the name; null once revoked
    created_at: Mapped[float]
    revoked_at: Mapped[float | None]


class OrphanCandidateRow(Base):
    """A file store key that is removed at `due_at`, unless something needs it by then."""

    __tablename__ = "loose_ends"

    id: Mapped[str] = mapped_column(primary_key=True)
    due_at: Mapped[float]


Index("loose_ends_due", OrphanCandidateRow.due_at)
