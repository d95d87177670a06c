"""Privacy ledgers. Each lives on its job's row, so no rollback or crash undoes a spend."""

from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from gradrail._protocol import EPSILON, Block, Ledger
from gradrail._spec import Spec
from gradrail._spec.data import BUILTIN_EXAMPLES
from gradrail._spec.uploads import CODE_FILE, uploads_of
from gradrail.errors import SpecError

from .. import counting, datasets
from ..context import Service
from ..storage.tables import JobRow


def of(job: JobRow) -> Ledger | None:
    return Ledger(**job.ledger) if job.ledger else None


def count_examples(service: Service, spec: Spec) -> int:
    count = BUILTIN_EXAMPLES.get(spec.data.builtin or "")
    if spec.data.dataset:
        with service.database.reading() as session:
            dataset = datasets.find(session, spec.data.dataset)
        with datasets.open_intact(service, dataset) as file:
            count = counting.count_examples(file, dataset.filename, spec)
    if count is None:
        raise SpecError.at(
            "privacy.examples",
            "is required, because the server cannot count this data: it is at a `uri` or in "
            "`dataset()`, is very large, needs a tokenizer, or cannot be read as the spec says. "
            "Give the number of examples.",
        )
    if count < 8:
        is_cut = spec.data.kind == "text" and not spec.pretrained
        what = "sequences of `model.sequence_length`" if is_cut else "examples"
        raise SpecError.at("data", f"has only {count} {what}. Privacy needs some thousands.")
    return count


def open_for(service: Service, spec: Spec) -> tuple[Spec, Ledger | None]:
    with service.database.reading() as session:
        ancestors = list(_ancestors(session, spec))
    inherited = of(ancestors[0]) if ancestors else None
    if not spec.privacy:
        if inherited:
            raise SpecError.at(
                "privacy",
                f"is required, because job {ancestors[0].id} is private and its guarantee would "
                "be lost. Keep it, or submit a job that starts from scratch.",
            )
        return spec, None
    for job in ancestors:
        _check_data_still_private(spec, job)
    from gradrail._accounting import open_ledger  # SciPy takes a second to import

    spends = [*inherited.earlier, inherited.own] if inherited else []
    spec, ledger = open_ledger(
        spec, [spend for spend in spends if spend.steps], inherited.discovery if inherited else None
    )
    # The epsilon that the parent has reported stays spent.
    if inherited and inherited.delta >= ledger.delta:
        ledger.epsilon = max(ledger.epsilon, inherited.epsilon)
    return spec, ledger


def charge(job: JobRow, block: Block) -> None:
    """Charges the block's steps to the job's ledger, if the job is private.

    Call it in the transaction that stores the block, so that nothing is visible before it is paid
    for.
    """
    if ledger := of(job):
        ledger.own.steps += block.last_step - block.first_step + 1
        ledger.epsilon = ledger.own.epsilon = max(ledger.epsilon, *block.columns[EPSILON])
        job.ledger = ledger.model_dump()


def close_discovery(job: JobRow) -> None:
    """Call it when a checkpoint is stored. To find the columns again would then spend more."""
    if job.ledger and job.ledger.get("may_discover"):
        job.ledger = {**job.ledger, "may_discover": False}


def _ancestors(session: Session, spec: Spec) -> Iterator[JobRow]:
    """Yields the jobs that the spec was forked from, parent first, until one has been deleted."""
    origin = spec.init_from and spec.init_from.model_dump()
    while origin and (job := session.scalar(select(JobRow).filter_by(id=origin["job"]))):
        yield job
        origin = job.spec["init_from"]


def _check_data_still_private(spec: Spec, ancestor: JobRow) -> None:
    theirs, own = ancestor.spec["data"], spec.data
    is_same = all(theirs.get(f) == getattr(own, f) for f in ("builtin", "dataset", "uri"))
    if not own.has_source:  # the module brings the data
        is_same &= uploads_of(ancestor.spec).get(CODE_FILE) == (spec.code and spec.code.dataset)
    if is_same and not ancestor.ledger:
        raise SpecError.at(
            "init_from.job",
            f"job {ancestor.id} trained on this data without privacy, so nothing forked from it "
            "can be private. Start from scratch, or from a job that trained on public data.",
        )
