"""Periodic checks that expire leases, warn of stalled jobs and preempt lower-priority jobs."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, delete, select

from ..context import Service, Transaction
from ..storage.tables import GangMemberRow, JobRow, WorkerRow
from . import journal, placement, recovery, states

_FORGET_WORKER_SECONDS = 24 * 3600
_LEASED = JobRow.state.in_(states.LEASED)


def sweep(service: Service, listening_since: float) -> None:
    """Expires leases, raises alerts for stalled jobs and starts preemptions.

    `listening_since` is when this server last became able to hear workers. No lease expires until a
    whole lease has passed since then, because the silence may be the server's own fault.
    """
    now = service.clock()
    if now - listening_since > service.lease_seconds:
        expired = now - service.lease_seconds
        gangs = select(GangMemberRow.job).where(
            GangMemberRow.rank > 0, GangMemberRow.heard_at < expired
        )
        silent = (JobRow.heard_at < expired) | JobRow.number.in_(gangs)
        for tx, job in _each_leased(service, silent):
            who = "The worker" if job.hosts == 1 else "One of its workers"
            cause = f"{who} was silent for {service.lease_seconds:g} seconds."
            recovery.interrupt(tx, job, "worker_lost", cause)
    # A job counts as stalled only if its worker still reports but sends no steps. A job with a
    # reason code is waiting for something else.
    stalled = (JobRow.stalls_at < JobRow.heard_at) & JobRow.reason_code.is_(None)
    for tx, job in _each_leased(service, stalled):
        job.stalls_at = None
        message = (
            f"No step has finished for {job.spec['guard']['stall_seconds']:g} seconds, though the "
            "worker still reports. A trainer that is compiling or evaluating is left running, and "
            "one that hangs is restarted. `guard.stall_seconds` allows for slow steps."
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
    """Yields each leased job that still meets the condition once locked, in its own transaction."""
    for job_id in _leased(service, condition):
        with service.transaction() as tx:
            query = select(JobRow).where(JobRow.id == job_id, _LEASED, condition).with_for_update()
            if job := tx.session.scalar(query):
                yield tx, job


def _victims(service: Service) -> list[JobRow]:
    """Returns the running jobs to preempt, so that queued jobs of higher priority can start."""
    with service.database.reading() as session:
        if not session.scalar(select(JobRow.number).filter_by(state="queued").limit(1)):
            return []
        workers, now = placement.fleet(service, session), service.clock()
        kinds = {
            (
                w.accelerator,
                w.engine,
                w.replicas,
                w.revision,
                w.only_job,
                (*w.networks, *w.uri_prefixes, *w.models),
            ): w
            for w, _ in workers
        }
        queue = select(JobRow).order_by(*placement.QUEUE_ORDER).limit(len(workers))
        waiting = {
            job
            for worker in kinds.values()
            for job in session.scalars(
                queue.where(placement.waiting_for(worker, len(workers), now))
            )
        }
        waiting |= {job for job, _ in placement.reservations(session, workers, now).values()}
    victims: list[JobRow] = []
    for job in sorted(waiting, key=placement.place_in_queue):
        groups = placement.possible_gangs(job, workers)
        rooms = [room for group in groups if (room := _room_for(job, group, victims))]
        if rooms:
            taken = min(rooms, key=lambda room: len(_in_the_way(room, victims)))
            victims += _in_the_way(taken, victims)
        # Any of a gang's workers that became free would be reserved for it.
        else:
            taken = [entry for group in groups for entry in group if job.hosts > 1]
        workers = [entry for entry in workers if entry not in taken]
    return victims


def _room_for(job: JobRow, group: placement.Fleet, victims: list[JobRow]) -> placement.Fleet:
    """Returns the workers that are cheapest to free for the job, or none if there are too few.

    Workers that are idle, or about to be, come first because they need no preemption.
    """
    soon = [entry for entry in group if not _in_the_way([entry], victims)]
    lower = [(w, held) for w, held in group if held and held.priority < job.priority]
    lower.sort(key=lambda entry: placement.place_in_queue(entry[1]), reverse=True)
    room = [*soon, *(entry for entry in lower if entry not in soon)][: job.hosts]
    return room if len(room) == job.hosts else []


def _in_the_way(workers: placement.Fleet, victims: list[JobRow]) -> set[JobRow]:
    running = {held for _, held in workers if held and held.state == "running"}
    return {job for job in running if not job.stop_for and job not in victims}
