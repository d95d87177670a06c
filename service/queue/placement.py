"""Which workers can run which jobs, and what to tell a job that none has taken."""

from sqlalchemy import ColumnElement, and_, func, or_, select, true
from sqlalchemy.orm import Session

from gradrail._spec import needs
from gradrail._spec.data import as_folder
from gradrail.errors import FieldProblem

from ..context import Service
from ..storage.tables import JobRow, WorkerRow

# Each worker that has been heard from within a lease, with the job that it holds.
Fleet = list[tuple[WorkerRow, JobRow | None]]
QUEUE_ORDER = (JobRow.priority.desc(), JobRow.number)


def fleet(service: Service, session: Session) -> Fleet:
    query = (
        select(WorkerRow, JobRow)
        .outerjoin(JobRow, JobRow.worker_id == WorkerRow.id)
        .where(WorkerRow.last_seen_at > service.clock() - service.lease_seconds)
        .order_by(WorkerRow.name, WorkerRow.id, JobRow.heard_at)
    )
    return list({worker.id: (worker, job) for worker, job in session.execute(query)}.values())


def waiting_for(worker: WorkerRow) -> ColumnElement[bool]:
    """The queued jobs that `can_run` allows this worker, as SQL."""
    folders = map(as_folder, worker.uri_prefixes)
    return and_(
        JobRow.state == "queued",
        JobRow.accelerator.in_(("any", worker.accelerator)),
        func.coalesce(JobRow.replicas, 1) <= worker.replicas,
        JobRow.id == worker.only_job if worker.only_job else true(),
        or_(JobRow.network.is_(None), JobRow.network.in_(worker.networks)),
        or_(JobRow.uri.is_(None), *(func.substr(JobRow.uri, 1, len(f)) == f for f in folders)),
    )


def can_run(worker: WorkerRow, job: JobRow) -> bool:
    return (
        job.accelerator in ("any", worker.accelerator)
        and (job.replicas or 1) <= worker.replicas
        and worker.only_job in (None, job.id)
        and not unprovided(job.network, job.uri, [worker])
    )


def unprovided(
    network: str | None, uri: str | None, workers: list[WorkerRow]
) -> FieldProblem | None:
    """What a job needs of an operator, if none of these workers has been given it."""
    networks = {name for worker in workers for name in worker.networks}
    prefixes = {prefix for worker in workers for prefix in worker.uri_prefixes}
    return needs.unprovided(network, uri, networks, prefixes)


def why_waiting(job: JobRow, workers: Fleet) -> tuple[str, str]:
    """A queued job's reason code and reason."""
    workers = [(worker, held) for worker, held in workers if worker.only_job in (None, job.id)]
    if not workers:
        return "no_worker", "No worker is connected. Start one with `gradrail worker`."
    if lack := unprovided(job.network, job.uri, [worker for worker, _ in workers]):
        return "no_matching_worker", f"For `{lack.field}`, {lack.message}"
    holdings = [held for worker, held in workers if can_run(worker, job)]
    if not holdings:
        wanted = "device" if job.accelerator == "any" else job.accelerator
        rest = ", together with its networks and data" if job.network or job.uri else ""
        offers = sorted({f"{worker.replicas} x {worker.accelerator}" for worker, _ in workers})
        return "no_matching_worker", (
            f"No connected worker has the {job.replicas or 1} x {wanted} that `resources` asks "
            f"for{rest}. The workers offer: {', '.join(offers)}."
        )
    if all(holdings):
        return "workers_busy", f"Every worker that can run it ({len(holdings)}) is busy."
    return "starting", "A worker that can run it is free, and takes jobs by priority and age."
