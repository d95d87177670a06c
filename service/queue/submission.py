"""Adds jobs to the queue."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

from pydantic_core import to_jsonable_python
from sqlalchemy import func, select
from sqlalchemy.exc import IntegrityError

from gradrail._formats import Kind, can_be
from gradrail._protocol import Ledger, state_file_among
from gradrail._requests import EvaluateRequest
from gradrail._revisions import revision_needed, revision_to_read
from gradrail._spec import Spec, forecast, forked, parse_spec
from gradrail._spec.custom import CustomModel
from gradrail._spec.data import KINDS, Data
from gradrail._spec.documents import Document, difference, leaves, merge
from gradrail._spec.explain import show
from gradrail._spec.job import InitFrom
from gradrail._spec.needs import needs
from gradrail._spec.privacy import without_derived
from gradrail._spec.size import check_size
from gradrail._spec.sweeps import Grid, expand
from gradrail._spec.uploads import WEIGHTS_ENDINGS, Upload, uploads_of
from gradrail.errors import FieldProblem, SpecError
from gradrail.resources import Dataset, FileInfo

from .. import datasets
from ..context import Service, Transaction, find_job
from ..refusals import Conflict, NotFound, Refusal, TooMany
from ..storage.files import StoreError, job_key
from ..storage.tables import CheckpointRow, JobRow
from . import budgets, checkpoints, journal, placement, states


class Resolved(NamedTuple):
    document: Mapping[str, Any]
    """The spec as it was submitted."""
    spec: Spec
    """The spec with its defaults filled in."""
    source: CheckpointRow | None
    """The checkpoint that a fork starts from."""
    ledger: Ledger | None
    warnings: list[str]
    overrides: dict[str, Any]


def resolve(service: Service, document: Mapping[str, Any]) -> Resolved:
    spec = with_its_data(service, document)
    _check_network_files(service, spec)
    check_size(spec)
    _check_provided(service, spec)
    # The checkpoint is chosen first, so that the ledger covers at least the steps that led to it.
    spec, source, changed = _with_its_origin(service, spec)
    spec, ledger = budgets.open_for(service, spec)
    return Resolved(document, spec, source, ledger, _forecast(service, spec), changed)


def resolve_grid(service: Service, document: Mapping[str, Any], grid: Grid) -> list[Resolved]:
    found = []
    for choices, each in expand(document, grid):
        try:
            found.append(resolve(service, each)._replace(overrides=choices))
        except SpecError as error:
            words = ", ".join(f"{field}={show(value)}" for field, value in choices.items())
            note = FieldProblem(field="sweep", message=f"that is with {words}. Nothing is queued.")
            raise SpecError([*error.problems, note]) from None
    return found


def _with_its_origin(service: Service, spec: Spec) -> tuple[Spec, CheckpointRow | None, Document]:
    """For a fork, also returns its checkpoint, and what it changes from its parent."""
    if not spec.init_from:
        return spec, None, {}
    with service.database.reading() as session:
        try:
            parent = find_job(session, spec.init_from.job)
        except NotFound as error:
            raise SpecError.at("init_from.job", str(error)) from None
        if spec.init_from.step is None:
            candidates = checkpoints.healthy(session, parent)
        else:
            candidates = [
                checkpoints.chosen(session, parent, spec.init_from.step, "init_from.step")
            ]
    intact = (c for c in reversed(candidates) if checkpoints.is_intact(service.store, parent.id, c))
    # If all are damaged, `_inherit` reports it when it copies the newest.
    source = next(intact, checkpoints.newest(candidates))
    if not source:
        raise SpecError.at("init_from.job", f"{parent.id} has no healthy checkpoint to start from.")
    theirs = (parents := parse_spec(parent.spec)).weight_shapes()
    for field, mine in spec.weight_shapes().items():
        if mine != theirs.get(field):
            raise SpecError.at(
                field,
                f"is {mine}, but the weights of job {parent.id} are for {theirs.get(field)}. "
                "Keep it the same, or submit a job that starts from scratch.",
            )
    if (use := spec.pretrained) and not use.revision and (known := parents.pretrained):
        pin = use.pinned(known.revision) if known.revision and known.source == use.source else {}
        spec = parse_spec(merge(spec.model_dump(mode="json"), pin))
    before, after = (
        without_derived(
            it.model_dump(mode="json", exclude={"name", "drill", "init_from"}), {"privacy": {}}
        )
        for it in (parents, spec)
    )
    origin = InitFrom(job=parent.id, step=source.step)
    return (
        spec.model_copy(update={"init_from": origin}),
        source,
        dict(leaves(difference(before, after))),
    )


def submit(
    service: Service, document: Mapping[str, Any], key: str | None = None, by: str | None = None
) -> tuple[str, bool]:
    """Queues a job, and returns its id and whether it is new. `key` is an idempotency key."""
    if first := _submitted_with(service, key):
        return first.id, False
    job, is_new = _queue(service, [resolve(service, document)], None, key, by)
    return job.id, is_new


def submit_grid(
    service: Service,
    document: Mapping[str, Any],
    grid: Grid,
    key: str | None = None,
    by: str | None = None,
) -> tuple[str, bool]:
    """Queues a job for each point of the grid, and returns the group's id and whether it is new."""
    job, is_new = _submitted_with(service, key), False
    if not job:
        group = f"g{secrets.token_hex(6)}"
        job, is_new = _queue(service, resolve_grid(service, document, grid), group, key, by)
    if not job.group:
        raise Conflict(f"That Idempotency-Key is of job {job.id}, which is in no group.")
    return job.group, is_new


def evaluation_of(service: Service, job_id: str, asked: EvaluateRequest) -> Mapping[str, Any]:
    with service.database.reading() as session:
        job = find_job(session, job_id)
        asked.check(job.id, job.spec)
        step = checkpoints.to_use(session, job, asked.step).step
    return fork_of(service, job_id, asked.changes(job.id, job.spec), step)


def fork_of(
    service: Service, job_id: str, changes: Mapping[str, Any], step: int | None
) -> Document:
    with service.database.reading() as session:
        job = find_job(session, job_id)
    return forked(job.id, job.spec, job.submitted_spec, changes, step)


def _queue(
    service: Service, specs: list[Resolved], group: str | None, key: str | None, by: str | None
) -> tuple[JobRow, bool]:
    """Queues all the jobs or none.

    Returns the first, which holds the key, and whether it is new.
    """
    jobs = [_new_job(resolved, group, by) for resolved in specs]
    jobs[0].idempotency_key = key
    try:
        for job, (_, spec, source, *_) in zip(jobs, specs, strict=True):
            if spec.init_from and source:
                _inherit(service, spec.init_from, source, job)
        with service.transaction() as tx:
            _check_room(tx, len(jobs))
            for dataset in sorted({d for job in jobs for d in uploads_of(job.spec).values()}):
                # The lock keeps the dataset from being deleted before the commit.
                datasets.find(tx.session, dataset, lock=True)
            for job, resolved in zip(jobs, specs, strict=True):
                job.created_at = job.updated_at = tx.now
                tx.session.add(job)
                tx.session.flush()
                states.move(tx, job, "queued")
                for warning in resolved.warnings:
                    journal.alert(tx, job, "too_large", "warning", warning)
    except (IntegrityError, SpecError, Refusal):
        for job in jobs:
            if job.inherited:
                service.store.remove(job_key(job.id))
        if first := _submitted_with(service, key):
            return first, False
        raise
    return jobs[0], True


def _check_room(tx: Transaction, count: int) -> None:
    limit, queued = tx.service.max_queued, select(JobRow.number).filter_by(state="queued")
    # Usually fewer jobs than the limit have ever been created, which is quicker to check.
    if (tx.session.scalar(select(func.max(JobRow.number))) or 0) + count <= limit:
        return
    if count > limit or tx.session.scalar(queued.offset(limit - count).limit(1)):
        raise TooMany(
            f"The queue is limited to {limit:,} jobs. Wait or cancel some, or start the server "
            "with a higher --max-queued."
        )


def _new_job(resolved: Resolved, group: str | None, by: str | None) -> JobRow:
    document, spec, _, ledger, _, overrides = resolved
    complete = spec.model_dump(mode="json")
    return JobRow(
        id=secrets.token_hex(6),
        group=group,
        overrides=to_jsonable_python(overrides),
        submitted_by=by,
        submitted_spec=dict(document),
        initial_spec=complete,
        spec=complete,
        ledger=ledger and ledger.model_dump(),
        name=spec.name,
        priority=spec.priority,
        accelerator=spec.resources.accelerator,
        replicas=spec.resources.replicas,
        hosts=spec.resources.hosts,
        engine=spec.engine,
        **needs(spec)._asdict(),
        revision=revision_needed(complete),
        state="queued",
    )


def with_its_data(service: Service, document: Mapping[str, Any]) -> Spec:
    """Parses the spec, filling in the upload's kind and a private job's number of examples.

    The defaults depend on what an upload holds, which only the server knows.
    """
    spec = parse_spec(document)
    if found := _kind_of_upload(service, spec.data, "data"):
        if not can_be(found, spec.data.kind):
            raise SpecError.at(
                "data.kind" if document["data"].get("kind") else "data",
                f"the upload holds {KINDS[found]}, and not {KINDS[str(spec.data.kind)]}. "
                "Leave `data.kind` out, or change the task.",
            )
        kind = spec.data.kind or ("table" if found == "text" else found)
        spec = parse_spec(document := {**document, "data": {**document["data"], "kind": kind}})
    public = spec.eval.data and _kind_of_upload(service, spec.eval.data, "eval.data")
    if public and not can_be(public, spec.data.kind):
        raise SpecError.at("eval.data", f"holds {KINDS[public]}, but {spec.data.what}.")
    if spec.privacy and not spec.privacy.examples:
        privacy = {**document["privacy"], "examples": budgets.count_examples(service, spec)}
        return parse_spec({**document, "privacy": privacy})
    return spec


def _check_network_files(service: Service, spec: Spec) -> None:
    """Only the names of these uploads are looked at. The server never opens or runs them."""
    weights = spec.model.weights if isinstance(spec.model, CustomModel) else None
    for field, upload, endings in (
        ("code", spec.code, (".py", ".zip")),
        ("model.weights", weights, WEIGHTS_ENDINGS),
    ):
        found = upload and _find_upload(service, upload, field)
        if found and not found.filename.lower().endswith(endings):
            wanted = "a `.py` file or a folder" if field == "code" else " or ".join(endings)
            raise SpecError.at(field, f"{found.filename} is not {wanted}.")
    if (use := spec.pretrained) and isinstance(use.source, Upload):
        found = _find_upload(service, use.source, use.field)
        if found and not found.filename.lower().endswith(".zip"):
            remedy = "Give the whole folder, which also has its `config.json`."
            raise SpecError.at(use.field, f"{found.filename} is one file. {remedy}")


def _kind_of_upload(service: Service, data: Data | Upload, field: str) -> Kind | None:
    found = _find_upload(service, data, field)
    return cast(Kind, found.kind) if found else None


def _find_upload(service: Service, data: Data | Upload, field: str) -> Dataset | None:
    if data.path:
        raise SpecError.at(
            f"{field}.path",
            "names a file on your machine, which the server cannot read. Submit the spec with "
            "`gradrail` or its Python client, or post the file to /datasets and name its id "
            f"in `{field}.dataset`.",
        )
    if not data.dataset:
        return None
    with service.database.reading() as session:
        try:
            return datasets.find(session, data.dataset)
        except NotFound as error:
            raise SpecError.at(f"{field}.dataset", str(error)) from None


def _check_provided(service: Service, spec: Spec) -> None:
    """Raises if workers are connected and none offers the spec's network, data or model.

    With no worker connected the job is accepted, and waits for one that suits it.
    """
    if any(needs(spec)):
        with service.database.reading() as session:
            workers = [w for w, _ in placement.fleet(service, session) if not w.only_job]
        if workers and (lack := placement.unprovided(needs(spec), workers)):
            raise SpecError([lack])


def _forecast(service: Service, spec: Spec) -> list[str]:
    with service.database.reading() as session:
        workers = [worker for worker, _ in placement.fleet(service, session) if not worker.only_job]
    wanted, memories = spec.resources, []
    for worker in workers:
        if wanted.accelerator in ("any", worker.accelerator):
            # CPU replicas share the machine's memory. A TPU's memory is not known.
            own = wanted.replicas // wanted.hosts if wanted.replicas else worker.replicas
            devices = 1 if worker.accelerator == "cpu" else own
            memories.append((worker.memory_bytes or forecast.LARGE_MEMORY) * devices)
    free = None
    with suppress(StoreError):
        free = service.store.free_bytes()
    return forecast.warnings(spec, max(memories, default=None), free)


def _submitted_with(service: Service, key: str | None) -> JobRow | None:
    if key is None:
        return None
    with service.database.reading() as session:
        return session.scalar(select(JobRow).filter_by(idempotency_key=key))


def _inherit(service: Service, origin: InitFrom, source: CheckpointRow, job: JobRow) -> None:
    """Copies the parent's state to the fork, so that nothing done to the parent can remove it."""
    job_id, name = job.id, state_file_among(source.files)
    state, key = FileInfo(**source.files[name]), job_key(job_id, checkpoints.INHERITED, name)
    original = job_key(origin.job, source.id, name)
    with suppress(FileNotFoundError), service.store.open(original) as file:
        service.put(key, file, under=job_key(job_id))
    if not service.store.is_intact(key, state):
        service.store.remove(job_key(job_id))
        raise SpecError.at(
            "init_from.step", f"the checkpoint of step {source.step} is damaged. Use another."
        )
    job.inherited = state.model_dump() | {"filename": name}
    job.revision = max(job.revision, revision_to_read(name))
    if job.network and not job.engine:  # a user's code may suit only the engine that it ran on
        with service.database.reading() as session:
            job.engine = session.scalar(select(JobRow.engine).filter_by(id=origin.job))
