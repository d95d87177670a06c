"""Handles a worker's reports, uploads and downloads for the attempt that it holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import defer

from gradrail._files import describe_stream
from gradrail._protocol import (
    Applied,
    Block,
    Commands,
    Diagnosed,
    Ended,
    Judged,
    Message,
    Pinned,
    Raised,
    Report,
    Saved,
)
from gradrail._spec import parse_spec
from gradrail._spec.documents import merge
from gradrail._spec.uploads import NETWORK_FILES, uploads_of
from gradrail.errors import SpecError
from gradrail.resources import FileInfo

from .. import datasets
from ..context import Service, Transaction, find_job
from ..refusals import Conflict, Forbidden, Gone
from ..search import trials
from ..storage.files import job_key
from ..storage.tables import GangMemberRow, JobRow, WorkerRow
from . import (
    budgets,
    checkpoints,
    endings,
    journal,
    recovery,
    states,
    store_outages,
    targets,
    tunings,
)

_MAY_FAIL = ("diverged", "refused", "error", "crashed", "hung", "out_of_memory")
_SEEN = update(WorkerRow).where(WorkerRow.id == bindparam("worker"))
# Storing steps needs none of these JSON columns, which are slow to parse.
_DEFERRED_COLUMNS = (
    JobRow.submitted_spec,
    JobRow.initial_spec,
    JobRow.inherited,
    JobRow.actions,
    JobRow.conditions,
    JobRow.verdict,
)
_FOR_STEPS = select(JobRow).options(*map(defer, _DEFERRED_COLUMNS))


class Lease(NamedTuple):
    """The attempt that a worker says it holds."""

    job_id: str
    attempt: int
    key: str | None = None
    """The key of the claim that got the attempt, as proof. It is None if no proof is required."""


def receive(service: Service, lease: Lease, report: Report) -> Commands:
    """Stores the report once, renews the lease, and returns the commands for the attempt."""
    ended = next((message for message in report.messages if isinstance(message, Ended)), None)
    with store_outages.noted(service, lease.job_id, lease.attempt):
        if ended and ended.outcome in _MAY_FAIL:  # a checkpoint may become the result
            recovery.drop_damaged_checkpoints(service, lease.job_id)
        if (
            ended
            and ended.outcome == "damaged"
            and service.store.is_intact(*_start(service, lease))
        ):
            ended.outcome = "interrupted"
            ended.message = "Its checkpoint was damaged on its way to the worker."
        with service.changing(lease.job_id) as (tx, job):
            return _receive(tx, job, lease, report)


def receive_all(service: Service, given: Sequence[tuple[Lease, Report]]) -> list[Commands]:
    """Stores chiefs' reports of steps alone in one transaction, and returns their commands."""
    query = _FOR_STEPS.where(JobRow.id.in_([lease.job_id for lease, _ in given]))
    with service.transaction() as tx:
        jobs = {
            job.id: job
            for job in tx.session.scalars(query.order_by(JobRow.number).with_for_update())
        }
        # Workers' rows are locked in id order, as `gangs.lock_pool` does, to avoid a deadlock.
        order = sorted(enumerate(given), key=lambda it: jobs[it[1][0].job_id].worker_id or "")
        found = {n: _receive(tx, jobs[lease.job_id], lease, report) for n, (lease, report) in order}
    return [found[place] for place in range(len(given))]


def _receive(tx: Transaction, job: JobRow, lease: Lease, report: Report) -> Commands:
    member = tx.session.get(GangMemberRow, (job.number, report.rank)) if report.rank else None
    _check_lease(job, lease, member)
    if member:
        return _receive_from_follower(tx, job, member, report)
    if report.rank:
        raise Conflict(f"Attempt {job.attempt} of job {job.id} has no host {report.rank}.")
    _renew(tx, job)
    if _accept_if_new(report, job):
        journal.record_lines(tx, job, report.log)
        for message in report.messages:
            if job.state == "running":
                _apply_message(tx, job, message)
            elif job.state == "cancelling" and isinstance(message, Ended):
                endings.confirm_cancelled(tx, job)
    if job.state != "running":
        return Commands(stop="kill")
    stopping = job.stop_for or targets.is_out_of_hours(job)
    return Commands(tunings=tunings.pending(job), stop="save" if stopping else None)


def check_holder(service: Service, lease: Lease) -> JobRow:
    with service.database.reading() as session:
        job = find_job(session, lease.job_id)
    _check_lease(job, lease)
    return job


def store_file(
    service: Service, lease: Lease, step: int, name: str, sha256: str, file: BinaryIO
) -> None:
    if (job := check_holder(service, lease)).state != "running":
        raise Conflict(f"Job {job.id} is being cancelled, so its result is fixed.")
    if describe_stream(file).sha256 != sha256:
        raise SpecError.at("sha256", f"{name} does not match its checksum.")
    file.seek(0)
    folder = job_key(job.id, checkpoints.checkpoint_id(job.attempt, step))
    service.put(f"{folder}/{name}", file, under=folder)


def open_start(service: Service, lease: Lease) -> BinaryIO:
    """Opens the state that the attempt starts from. The worker verifies its checksum."""
    try:
        with _reading_the_store(service, lease):
            return service.store.open(_start(service, lease)[0])
    except FileNotFoundError:
        raise Gone("The state is missing from the file store.") from None


def open_dataset(service: Service, lease: Lease, file: str) -> BinaryIO:
    with service.database.reading() as session:
        job = find_job(session, lease.job_id)
        members = select(GangMemberRow).filter_by(job=job.number, claim_key=lease.key or "")
        _check_lease(job, lease, session.scalar(members) if file in NETWORK_FILES else None)
        dataset = datasets.find(session, uploads_of(job.spec).get(file, ""))
    with _reading_the_store(service, lease):
        return datasets.open_intact(service, dataset)


@contextmanager
def _reading_the_store(service: Service, lease: Lease) -> Iterator[None]:
    with store_outages.noted(service, lease.job_id, lease.attempt):
        yield
    with service.changing(lease.job_id) as (tx, job):
        store_outages.clear(tx, job)


def _start(service: Service, lease: Lease) -> tuple[str, FileInfo]:
    """Returns the key and checksum of the state that the attempt starts from."""
    with service.database.reading() as session:
        job = find_job(session, lease.job_id)
        _check_lease(job, lease)
        if not (found := checkpoints.starting_state(session, job)):
            raise Gone(f"Job {job.id} has no state to start from.")
    start, key = found
    return key, start.state


def _check_lease(job: JobRow, lease: Lease, member: GangMemberRow | None = None) -> None:
    """Raises unless the lease is current and belongs to `member` or, without one, to the chief."""
    if job.attempt != lease.attempt or job.state not in states.LEASED:
        raise Conflict(f"Attempt {lease.attempt} of job {job.id} is over; the job is {job.state}.")
    if lease.key is not None and lease.key != (member or job).claim_key:
        raise Forbidden(f"This worker does not hold job {job.id}.")


def _accept_if_new(report: Report, holder: JobRow | GangMemberRow) -> bool:
    due = holder.last_report + 1
    if report.number > due:
        raise Conflict(f"Report {report.number} came, but {due} was due.")
    holder.last_report = max(holder.last_report, report.number)
    return report.number == due


def _receive_from_follower(
    tx: Transaction, job: JobRow, member: GangMemberRow, report: Report
) -> Commands:
    """Stores a follower's heartbeat and log lines, and returns its commands.

    Any ending other than `dismissed` ends the attempt for the whole gang.
    """
    _note_seen(tx, member.worker_id)
    member.heard_at = tx.now
    if report.draining:
        job.stop_for = job.stop_for or "drain"
    if _accept_if_new(report, member):
        journal.record_lines(tx, job, [f"[host {member.rank}] {line}" for line in report.log])
        ended = next((m for m in report.messages if isinstance(m, Ended)), None)
        if ended and (ended.outcome == "dismissed" or job.state == "cancelling"):
            tx.session.delete(member)
        elif ended:
            cause = f"On worker {member.worker_id}, host {member.rank} of the job: {ended.message}"
            _end_attempt(tx, job, Ended(outcome=ended.outcome, message=cause))
    return Commands(stop=None if job.state == "running" else "kill")


def _note_seen(tx: Transaction, worker_id: str | None) -> None:
    tx.session.connection().execute(_SEEN, {"worker": worker_id, "last_seen_at": tx.now})


def _renew(tx: Transaction, job: JobRow) -> None:
    silence = max(tx.now - (job.heard_at or tx.now), 0)
    job.device_seconds += silence * job.replicas_in_use
    if job.stalls_at and silence > tx.service.lease_seconds:
        # The server was unreachable, so the steps made meanwhile have yet to arrive.
        job.stalls_at += silence
    period = tx.service.lease_seconds / 10
    if tx.now // period != (job.heard_at or 0) // period:
        _note_seen(tx, job.worker_id)
    job.heard_at = tx.now


def _apply_message(tx: Transaction, job: JobRow, message: Message) -> None:
    match message:
        case Block():
            if message.first_step != job.step + 1:
                raise SpecError.at("first_step", f"is {message.first_step}, not {job.step + 1}.")
            budgets.charge(job, message)
            journal.record_steps(tx, job, message)
            job.stalls_at = tx.now + job.spec["guard"]["stall_seconds"]
            if job.trial and (reason := trials.reason_to_prune(tx.session, job, message)):
                endings.prune(tx, job, reason)
        case Raised():
            journal.record(tx, job, message.alert)
        case Diagnosed():
            journal.record(tx, job, message.diagnosis)
        case Judged():
            job.verdict = checkpoints.storable_verdict(message.verdict)
        case Applied():
            tunings.acknowledge(tx, job, message)
        case Pinned():
            _pin(job, message.revision)
        case Saved():
            store_outages.clear(tx, job)
            checkpoints.add(tx, job, message)
        case Ended():
            if message.checkpoint:
                store_outages.clear(tx, job)
                checkpoints.add(tx, job, message.checkpoint)
            _end_attempt(tx, job, message)


def _pin(job: JobRow, revision: str) -> None:
    if use := parse_spec(job.spec).pretrained:
        job.initial_spec = merge(job.initial_spec, use.pinned(revision))
        job.spec = merge(job.spec, use.pinned(revision))


def _end_attempt(tx: Transaction, job: JobRow, ended: Ended) -> None:
    steps = job.spec["steps"]
    match ended.outcome:
        case "finished" | "spent" if job.step >= steps:
            endings.complete(tx, job)
        case "stopped_early":
            endings.stop_early(tx, job)
        case "spent":
            budget = job.spec["privacy"]["epsilon"]
            reason = f"Its privacy budget of {budget:g} was spent at step {job.step} of {steps}."
            endings.succeed(tx, job, "budget_spent", reason)
        case "finished" | "stopped" if targets.is_out_of_hours(job) and job.stop_for != "pause":
            reason = f"Stopped at its `device_hours` limit, at step {job.step} of {steps}."
            endings.succeed(tx, job, "budget_spent", reason)
        case "stopped" if job.stop_for == "budget":
            reason = f"Its search had used its device hours at step {job.step} of {steps}."
            endings.succeed(tx, job, "budget_spent", reason)
        case "finished":
            recovery.release(tx, job, "extended", "`steps` was raised just as the job finished.")
        case "stopped" if job.stop_for == "preemption":
            recovery.release(tx, job, "preempted", "It made way for a job of higher priority.")
        case "stopped" if job.stop_for == "drain":
            recovery.release(tx, job, "stopped", "One of its workers was shut down.")
        case "stopped":
            recovery.release(tx, job, "stopped", ended.message or "It saved its step and stopped.")
        case "diverged":
            recovery.diverge(tx, job, ended)
        case "bad_examples":
            recovery.exclude_examples(tx, job, ended)
        case "interrupted":
            recovery.interrupt(tx, job, "worker_lost", ended.message)
        case "unwell":
            recovery.interrupt(tx, job, "worker_unwell", ended.message)
        case "data_unavailable":
            recovery.interrupt(tx, job, "data_unavailable", ended.message)
        case "hung" if not job.network or job.uri or job.hosts > 1:
            # The job is not blamed: it has no custom code to hang in, or it may have been waiting
            # for a data store or another host.
            recovery.interrupt(tx, job, "worker_lost", ended.message)
        case "crashed" | "hung":
            recovery.lose(tx, job, ended.message)
        case "out_of_memory":
            endings.fail(tx, job, "out_of_memory", ended.message)
        case "refused":
            endings.fail(tx, job, "bad_input", ended.message)
        case "error":
            endings.fail(tx, job, "trainer_error", ended.message)
        case "damaged":
            if damaged := checkpoints.newest(checkpoints.current(tx.session, job)):
                recovery.drop_damaged(tx, job, damaged)
                recovery.release(tx, job, "checkpoint_damaged", "A checkpoint was damaged.")
            else:
                reason = "The state copied from `init_from` is damaged. Fork the job again."
                endings.fail(tx, job, "checkpoint_damaged", reason)
