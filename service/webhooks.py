"""Sends alerts, diagnoses and endings to the operator's webhook.

A call is written to the database with the event that causes it and made later by another thread,
so a slow or absent receiver blocks no job and a restart loses no call.
"""

import html
import logging

import httpx2
from sqlalchemy import delete, select, update

from gradrail._http import connect
from gradrail.events import Payload, StateChange
from gradrail.resources import FINISHED, NOT_JUDGED, Alert, Diagnosis

from .context import Service, Transaction
from .storage.tables import DeliveryRow, JobRow

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_MAX_WAIT_SECONDS = 300
_MAX_TRIES = 300  # about a day


def announce(tx: Transaction, job: JobRow, payload: Payload) -> None:
    if not tx.service.webhook_url:
        return
    subject = f"Job {job.name} ({job.id})" if job.name else f"Job {job.id}"
    if isinstance(payload, Alert):
        kind, text = "alert", f"{subject}: {payload.kind} ({payload.severity}). {payload.message}"
    elif isinstance(payload, Diagnosis):
        kind, text = "diagnosis", f"{subject}: diagnosis. {payload.message}"
    elif isinstance(payload, StateChange) and payload.state in FINISHED:
        kind, text = "state", f"{subject}: {payload.state}. {payload.reason}"
        if payload.verdict and payload.verdict != NOT_JUDGED:
            text += f" Verdict: {payload.verdict.status}. {payload.verdict.message}"
    else:
        return
    body = {
        # Slack shows `text`. It is escaped as Slack asks, so that a job's name cannot mention a
        # channel or make a link.
        "text": html.escape(text, quote=False),
        "mrkdwn": False,
        "id": f"{job.id}/{job.last_event}",
        "job": {"id": job.id, "name": job.name},
        kind: payload.model_dump(mode="json"),
    }
    tx.session.add(DeliveryRow(body=body, due_at=tx.now))


def client(url: str) -> httpx2.Client:
    return connect(url, None, _TIMEOUT_SECONDS)


def deliver_due(service: Service, http: httpx2.Client) -> None:
    """Makes the calls that are due, oldest first, and stops at the first failure."""
    while service.webhook_url and not service.wakeups.closing and (row := _take_next(service)):
        try:
            answer = http.post(service.webhook_url, json=row.body)
            failure = None if answer.is_success else f"status {answer.status_code}"
        except httpx2.HTTPError as error:
            failure = type(error).__name__  # its text may hold the URL, which is a secret
        with service.transaction() as tx:
            if not failure or row.tries >= _MAX_TRIES:
                tx.session.execute(delete(DeliveryRow).filter_by(number=row.number))
            else:
                wait = min(2.0 ** (row.tries - 1), _MAX_WAIT_SECONDS)
                retry = update(DeliveryRow).filter_by(number=row.number)
                tx.session.execute(retry.values(due_at=tx.now + wait))
        if failure:
            logger.warning(
                "Webhook call failed (%s), try %d of %d.", failure, row.tries, _MAX_TRIES
            )
            return


def _take_next(service: Service) -> DeliveryRow | None:
    due = select(DeliveryRow).where(DeliveryRow.due_at <= service.clock())
    with service.transaction() as tx:
        row = tx.session.scalar(
            due.order_by(DeliveryRow.number).limit(1).with_for_update(skip_locked=True)
        )
        # Postponing the row keeps other servers from taking it while the call is under way.
        if row:
            row.tries, row.due_at = row.tries + 1, tx.now + 3 * _TIMEOUT_SECONDS
        return row
