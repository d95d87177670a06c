"""How a job ends. Each ending sets the result in the transaction that changes the state."""

from gradrail._protocol import result_files
from gradrail.resources import Result, Target, Verdict

from ..context import Transaction
from ..storage.tables import CheckpointRow, JobRow
from . import checkpoints, conditions, journal, states, targets, tunings


def complete(tx: Transaction, job: JobRow) -> None:
    """Marks a job that has trained all its steps as succeeded, with its last step as the result."""
    checkpoints.discard_set_aside(tx, job)
    tunings.drop_unused(job)
    succeed(tx, job, "completed", f"Trained for {job.step} steps.")


def stop_early(tx: Transaction, job: JobRow) -> None:
    tunings.drop_unused(job)
    count = job.spec["early_stopping"]["patience"]
    reason = f"Stopped at step {job.step}, after {count} evaluations with no improvement."
    succeed(tx, job, "stopped_early", reason)


def succeed(tx: Transaction, job: JobRow, code: str, reason: str) -> None:
    result = restore_furthest_checkpoint(tx, job)
    best = checkpoints.best(checkpoints.current(tx.session, job))
    if job.spec.get("early_stopping") and best and best is not result:
        result, reason = best, f"{reason} Its result is its best checkpoint, of step {best.step}."
    measured = record_result(tx, job, result)
    missed = [targets.explain_miss(target) for target in measured if not target.met]
    name = job.spec["publish_as"]
    for miss in missed:
        done = (
            f"The result is kept, but not published as `{name}`" if name else "The result is kept"
        )
        advice = "Extend the job to train on, or change the target."
        journal.alert(tx, job, "target_missed", "warning", f"{miss}. {done}. {advice}")
    if missed:
        reason += f" It missed {len(missed)} of {len(measured)} targets."
    if job.verdict and job.verdict["status"] == "ruined":
        reason += f" The model is ruined{f', and is not published as `{name}`' if name else ''}."
    elif not (missed or job.trial):  # a search publishes its best trial when it finishes
        job.published_as = name
    states.move(tx, job, "succeeded", code, reason)


def fail(tx: Transaction, job: JobRow, code: str, reason: str) -> None:
    """Marks the job as failed, with its furthest healthy checkpoint as the result.

    The steps that led to the failure are not rewound, so that the user can inspect them.
    """
    record_result(tx, job, result := restore_furthest_checkpoint(tx, job))
    if code == "diverged" and not (job.spec["init_from"] or (result and result.step)):
        message = "It diverged before any healthy checkpoint, so its result is untrained."
        job.verdict = Verdict(status="ruined", message=message, step=0).model_dump()
    states.move(tx, job, "failed", code, reason)


def prune(tx: Transaction, job: JobRow, reason: str) -> None:
    """Cancels a running trial. Its steps are not rewound, since they show why it was stopped."""
    record_result(tx, job, restore_furthest_checkpoint(tx, job))
    states.move(tx, job, "cancelling", "pruned", reason)


def restore_furthest_checkpoint(tx: Transaction, job: JobRow) -> CheckpointRow | None:
    """Returns the furthest healthy checkpoint. If it was set aside, restores its history first."""
    aside = checkpoints.set_aside(tx.session, job)
    if aside and aside.set_aside_after is not None:
        reason = f"Returned to the checkpoint of step {aside.step}, which no retry reached."
        rows = checkpoints.current(tx.session, job)
        shared = journal.retrace(tx, job, aside.step, aside.set_aside_after, reason)
        for row in rows:
            if row.step > shared:
                checkpoints.discard(tx, job, row)
        conditions.restore(job, aside.set_aside_after)
        aside.set_aside_after = None
    return checkpoints.newest(checkpoints.healthy(tx.session, job))


def record_result(tx: Transaction, job: JobRow, checkpoint: CheckpointRow | None) -> list[Target]:
    job.verdict = checkpoint.verdict if checkpoint else None
    if checkpoint:
        files = result_files(checkpoint.files)
        job.result = Result(step=checkpoint.step, files=files).model_dump()
    measured = targets.measure(tx.session, job, checkpoint.step if checkpoint else 0)
    job.targets = [target.model_dump(mode="json") for target in measured]
    return measured


def confirm_cancelled(tx: Transaction, job: JobRow) -> None:
    states.move(tx, job, "cancelled", job.reason_code, job.reason)
