"""Decides which workers can run which jobs, and explains why a queued job is waiting."""

from collections import defaultdict

from sqlalchemy import ColumnElement, and_, func, or_, select, true, union_all
from sqlalchemy.orm import Session

from gradrail._spec import needs
from gradrail._spec.data import as_folder
from gradrail._spec.job import engine_needed
from gradrail.errors import FieldProblem

from ..context import Service
from ..storage.tables import GangMemberRow, JobRow, WorkerRow

# Each worker that has been heard from within a lease, with the job that it holds.
Fleet = list[tuple[WorkerRow, JobRow | None]]
_MAX_RETRY_SECONDS = 300.0
QUEUE_ORDER = (JobRow.priority.desc(), JobRow.number)
WAITING_GANGS = and_(JobRow.state == "queued", JobRow.hosts > 1)
# Maps a worker's id to the first queued gang job that needs it, and all the workers that could run
# that job with it.
Reservations = dict[str, tuple[JobRow, Fleet]]


def place_in_queue(job: JobRow) -> tuple[int, int]:
    return -job.priority, job.number


def ahead_of(job: JobRow) -> ColumnElement[bool]:
    older = and_(JobRow.priority == job.priority, JobRow.number < job.number)
    return or_(JobRow.priority > job.priority, older)


def fleet(service: Service, session: Session) -> Fleet:
    query = (
        select(WorkerRow, JobRow)
        .outerjoin(JobRow, JobRow.worker_id == WorkerRow.id)
        .where(WorkerRow.last_seen_at > service.clock() - service.lease_seconds)
        .order_by(WorkerRow.name, WorkerRow.id, JobRow.heard_at)
    )
    memberships = select(GangMemberRow.worker_id, JobRow).join(
        JobRow, JobRow.number == GangMemberRow.job
    )
    gang_jobs = dict(session.execute(memberships).all())
    found = {w.id: (w, job or gang_jobs.get(w.id)) for w, job in session.execute(query)}
    return list(found.values())


def retry_seconds(job: JobRow) -> float:
    """Returns the wait after an interruption: 0 after the first, then doubling up to a limit."""
    doublings = min(job.interruptions - 1, 10)
    return min(2.0**doublings, _MAX_RETRY_SECONDS) if doublings > 0 else 0.0


def is_due(now: float) -> ColumnElement[bool]:
    """Returns an SQL condition that excludes jobs still backing off after an interruption."""
    return func.coalesce(JobRow.retry_at, 0) <= now


def waiting_for(worker: WorkerRow, most: int, now: float) -> ColumnElement[bool]:
    """Returns an SQL condition for the queued single-host jobs that the worker can run.

    It applies the rules of `can_run`, and matches at least the first `most` such jobs. The jobs
    of each accelerator and engine are looked up apart, so that another's backlog is never scanned.
    """
    folders = map(as_folder, worker.uri_prefixes)
    suits = and_(
        JobRow.state == "queued",
        is_due(now),
        # The `+ 0` makes both SQLite and PostgreSQL use the queue's own index.
        JobRow.hosts + 0 < 2,
        func.coalesce(JobRow.replicas, 1) <= worker.replicas,
        JobRow.revision <= worker.revision,
        JobRow.id == worker.only_job if worker.only_job else true(),
        or_(JobRow.network.is_(None), JobRow.network.in_(worker.networks)),
        or_(JobRow.uri.is_(None), *(func.substr(JobRow.uri, 1, len(f)) == f for f in folders)),
        or_(JobRow.pretrained.is_(None), *map(_is_among, worker.models))
        if worker.models
        else true(),
    )
    first = select(JobRow.number).where(suits).order_by(*QUEUE_ORDER).limit(most)
    heads = (
        first.filter_by(accelerator=kind, engine=engine).subquery()
        for kind in ("any", worker.accelerator)
        for engine in (None, worker.engine)
    )
    return and_(suits, JobRow.number.in_(union_all(*map(select, heads))))


def _is_among(allowed: str) -> ColumnElement[bool]:
    return func.substr(JobRow.pretrained + "/", 1, len(allowed) + 1) == f"{allowed}/"


def can_run(worker: WorkerRow, job: JobRow) -> bool:
    return (
        job.accelerator in ("any", worker.accelerator)
        and job.engine in (None, worker.engine)
        and (job.replicas or 1) <= worker.replicas * job.hosts
        and (job.hosts == 1 or worker.address is not None)
        # A gang on a TPU must be a whole slice, so it is never given one by chance.
        and (job.hosts == 1 or worker.accelerator != "tpu" or job.accelerator == "tpu")
        and job.revision <= worker.revision
        and worker.only_job in (None, job.id)
        and not unprovided(needs_of(job), [worker])
    )


def matching_groups(job: JobRow, workers: Fleet) -> list[Fleet]:
    """Groups the healthy workers that can run the job into sets that could run it together."""
    groups = defaultdict[object, Fleet](list)
    for worker, held in workers:
        if can_run(worker, job) and not worker.trouble:
            likeness = worker.accelerator, worker.engine, worker.pool, worker.build, worker.revision
            groups[likeness if job.hosts > 1 else None].append((worker, held))
    return list(groups.values())


def possible_gangs(job: JobRow, workers: Fleet) -> list[Fleet]:
    return [group for group in matching_groups(job, workers) if len(group) >= job.hosts]


def reservations(session: Session, workers: Fleet, now: float) -> Reservations:
    """Returns, for each worker that a queued gang job needs, the first such job and its workers.

    The worker takes no job queued behind that one, or small jobs would starve the gang for ever.
    All workers follow the same order, so the first gang fills up and no two gangs wait on each
    other. A gang for which too few workers are connected reserves none.
    """
    found: Reservations = {}
    query = select(JobRow).where(WAITING_GANGS, is_due(now)).order_by(*QUEUE_ORDER)
    for job in session.scalars(query) if workers[1:] else ():
        for group in possible_gangs(job, workers):
            found = {worker.id: (job, group) for worker, _ in group} | found
        if len(found) == len(workers):
            break
    return found


def needs_of(job: JobRow) -> needs.Needs:
    return needs.Needs(job.network, job.uri, job.pretrained)


def unprovided(needed: needs.Needs, workers: list[WorkerRow]) -> FieldProblem | None:
    """Returns a problem if none of these workers offers one of the things that a job needs."""
    networks = {name for worker in workers for name in worker.networks}
    prefixes = {prefix for worker in workers for prefix in worker.uri_prefixes}
    are_limited = all(worker.models for worker in workers)
    models = [name for worker in workers for name in worker.models if are_limited]
    return needs.unprovided(needed, networks, prefixes, models)


def why_waiting(job: JobRow, workers: Fleet, gangs: Reservations, now: float) -> tuple[str, str]:
    """Returns a reason code and a sentence that say why the queued job has not started."""
    workers = [(worker, held) for worker, held in workers if worker.only_job in (None, job.id)]
    if not workers:
        return "no_worker", "No worker is connected. Start one with `gradrail worker`."
    if lack := unprovided(needs_of(job), [worker for worker, _ in workers]):
        return "no_matching_worker", f"For `{lack.field}`, {lack.message}"
    if job.engine and all(worker.engine != job.engine for worker, _ in workers):
        why = "which it needs" if engine_needed(job.spec) else "on which it began"
        return "no_matching_worker", (
            f"No connected worker has the engine {job.engine}, {why}. Start one with `gradrail "
            f"worker --engine {job.engine}`."
        )
    if all(worker.revision < job.revision for worker, _ in workers):
        return "no_matching_worker", "The connected workers are too old for it. Upgrade them."
    groups = matching_groups(job, workers)
    most = max(map(len, groups), default=0)
    unwell = [worker for worker, _ in workers if worker.trouble and can_run(worker, job)]
    if most < job.hosts <= most + len(unwell):
        trouble = unwell[0].trouble or ""
        # The job's reason may already include the trouble.
        why = "" if trouble in (job.reason or "") else f" {trouble}"
        return "workers_unwell", f"It waits for worker {unwell[0].name}, which is unwell.{why}"
    if not groups:
        wanted = "device" if job.accelerator == "any" else job.accelerator
        rest = " on each host" if job.hosts > 1 else ""
        rest += f", on {job.engine}" * any(job.engine not in (None, w.engine) for w, _ in workers)
        rest += ", together with its networks and data" if any(needs_of(job)) else ""
        offers = sorted({_offer(worker, job) for worker, _ in workers})
        return "no_matching_worker", (
            f"No connected worker has the {(job.replicas or job.hosts) // job.hosts} x {wanted} "
            f"that `resources` asks for{rest}. The workers offer: {', '.join(offers)}."
        )
    if most < job.hosts:
        return "too_few_workers", (
            f"It needs {job.hosts} workers with the same accelerator, pool and build, and has "
            f"{most}. Start more; `gradrail workers` shows how they differ."
        )
    if job.retry_at and job.retry_at > now:
        return "backing_off", f"The next attempt follows a wait of {retry_seconds(job):g} seconds."
    free = max(
        ([w for w, held in group if not held] for group in possible_gangs(job, workers)), key=len
    )
    if not free and job.hosts == 1:
        return "workers_busy", f"Every worker that can run it ({most}) is busy."
    first = [gangs[worker.id][0] for worker in free if worker.id in gangs]
    ahead = [gang for gang in first if place_in_queue(gang) < place_in_queue(job)]
    if ahead and len(ahead) == len(free):
        return "workers_held", (
            f"The free workers are kept for job {ahead[0].id}, which is ahead of it and needs "
            f"{ahead[0].hosts} at once."
        )
    if len(free) < job.hosts:
        return "workers_busy", f"It needs {job.hosts} free workers at once, and has {len(free)}."
    return "starting", "A worker that can run it is free, and takes jobs by priority and age."


def _offer(worker: WorkerRow, job: JobRow) -> str:
    engine = f" on {worker.engine}" * (job.engine not in (None, worker.engine))
    alone = " that joins no gang" * (job.hosts > 1 and not worker.address)
    return f"{worker.replicas} x {worker.accelerator}{engine}{alone}"
