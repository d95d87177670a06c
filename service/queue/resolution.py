"""Checks a submitted spec against what the server has, and fills in what only it knows."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

from gradrail._formats import Kind, can_be
from gradrail._protocol import Ledger
from gradrail._spec import Spec, forecast, parse_spec
from gradrail._spec.custom import CustomModel
from gradrail._spec.data import KINDS, Data
from gradrail._spec.documents import Document, difference, leaves, merge
from gradrail._spec.job import InitFrom
from gradrail._spec.needs import needs
from gradrail._spec.privacy import without_derived
from gradrail._spec.size import check_size
from gradrail._spec.sweeps import Grid, blaming, expand
from gradrail._spec.uploads import WEIGHTS_ENDINGS, Upload
from gradrail.errors import SpecError
from gradrail.resources import Dataset

from .. import datasets
from ..context import Service, find_job
from ..refusals import NotFound
from ..storage.files import StoreError
from ..storage.tables import CheckpointRow
from . import budgets, checkpoints, placement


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


def resolve(service: Service, document: Mapping[str, Any], *, may_wait: bool = False) -> Resolved:
    """With `may_wait`, the spec is accepted even if no connected worker has what it needs."""
    spec = with_its_data(service, document)
    _check_network_files(service, spec)
    check_size(spec)
    if not may_wait:
        _check_provided(service, spec)
    # The checkpoint is chosen first, so that the ledger covers at least the steps that led to it.
    spec, source, changed = _with_its_origin(service, spec)
    spec, ledger = budgets.open_for(service, spec)
    return Resolved(document, spec, source, ledger, _forecast(service, spec), changed)


def resolve_grid(service: Service, document: Mapping[str, Any], grid: Grid) -> list[Resolved]:
    found = []
    for choices, each in expand(document, grid):
        with blaming("sweep", choices):
            found.append(resolve(service, each)._replace(overrides=choices))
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
    # If all are damaged, `submission.inherit` reports it when it copies the newest.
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
