"""What happens to jobs because time passes: leases expire, jobs stall, and some must make way."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, delete, select

from ..context import Service, Transaction
from ..storage.tables import JobRow, WorkerRow
from . import journal, placement, recovery, states

_FORGET_WORKER_SECONDS = 24 * 3600
_LEASED = JobRow.state.in_(states.LEASED)


def sweep(service: Service, listening_since: float) -> None:
    """`listening_since` is when this server last became able to hear workers.

    Until a whole lease has passed since then, their silence may be the server's own fault.
    """
    now = service.clock()
    if now - listening_since > service.lease_seconds:
        silent = JobRow.heard_at < now - service.lease_seconds
        for job_id in _leased(service, silent):  # a checkpoint may be about to be the result
            recovery.vet_checkpoints(service, job_id)
        for tx, job in _each_leased(service, silent):
            recovery.lose(tx, job, f"The worker was silent for {service.lease_seconds:g} seconds.")
    # Only a worker that is still reporting shows that its trainer has stopped making steps.
    for tx, job in _each_leased(service, JobRow.stalls_at < JobRow.heard_at):
        job.stalls_at = None
        message = (
            f"No step has finished for {job.spec['guard']['stall_seconds']:g} seconds, though the "
            "worker still reports. The job is left running. Read its log; `rollback` restarts "
            "the trainer, and `guard.stall_seconds` allows for slow steps."
        )
        journal.alert(tx, job, "stalled", "warning", message)
    for victim in _victims(service):
        same_attempt = (JobRow.number == victim.number) & (JobRow.attempt == victim.attempt)
        for _, job in _each_leased(service, same_attempt):
            job.stop_for = job.stop_for or "preemption"


def forget_old_workers(service: Service) -> None:
    with service.transaction() as tx:
        long_gone = WorkerRow.last_seen_at < tx.now - _FORGET_WORKER_SECONDS
        tx.session.execute(delete(WorkerRow).where(long_gone))


def _leased(service: Service, condition: ColumnElement[bool]) -> list[str]:
    with service.database.reading() as session:
        return list(session.scalars(select(JobRow.id).where(_LEASED, condition)))


def _each_leased(
    service: Service, condition: ColumnElement[bool]
) -> Iterator[tuple[Transaction, JobRow]]:
    """Each leased job that still meets the condition once it is locked, in its own transaction."""
    for job_id in _leased(service, condition):
        with service.transaction() as tx:
            query = select(JobRow).where(JobRow.id == job_id, _LEASED, condition).with_for_update()
            if job := tx.session.scalar(query):
                yield tx, job


def _victims(service: Service) -> list[JobRow]:
    """The running jobs that must stop so that waiting jobs of higher priority can be placed."""
    with service.database.reading() as session:
        workers = placement.fleet(service, session)
        kinds = {
            (w.accelerator, w.replicas, w.only_job, *w.networks, *w.uri_prefixes): w
            for w, _ in workers
        }
        queue = select(JobRow).order_by(*placement.QUEUE_ORDER).limit(len(workers))
        waiting = {
            job
            for worker in kinds.values()
            for job in session.scalars(queue.where(placement.waiting_for(worker)))
        }
    victims = []
    for job in sorted(waiting, key=lambda job: (-job.priority, job.number)):
        able = [entry for entry in workers if placement.can_run(entry[0], job)]
        # A worker that is idle, or about to be, serves one waiting job and saves a preemption.
        soon = [
            (w, held) for w, held in able if not held or held.stop_for or held.state != "running"
        ]
        lower = [(w, held) for w, held in able if held and held.priority < job.priority]
        if soon:
            workers.remove(soon[0])
        elif lower:
            worker, victim = min(lower, key=lambda entry: (entry[1].priority, -entry[1].number))
            workers.remove((worker, victim))
            victims.append(victim)
    return victims
