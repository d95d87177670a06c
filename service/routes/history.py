"""Following a job: by polling, or as a stream."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from gradrail.resources import Alert, LogLine, MetricsPage, Page

from .. import history
from ..refusals import NotFound
from .inputs import NO_JOB, After, JobId, Limit, TheService

router = APIRouter(prefix="/jobs/{job_id}", tags=["history"], responses=NO_JOB)


@router.get("/metrics")
def poll_metrics(
    service: TheService,
    job_id: JobId,
    after: After = None,
    limit: Limit = 1000,
    superseded: Annotated[
        bool,
        Query(
            description="Include superseded steps. Each step then has `attempt` and `superseded`."
        ),
    ] = False,
) -> MetricsPage:
    """Steps in order, each once. `next` is always set, so a poller can wait for more."""
    return (history.all_metrics if superseded else history.metrics)(service, job_id, after, limit)


@router.get("/alerts")
def poll_alerts(
    service: TheService, job_id: JobId, after: After = None, limit: Limit = 1000
) -> Page[Alert]:
    """Alerts, oldest first. `next` is always set."""
    return history.alerts(service, job_id, after, limit)


@router.get("/logs")
def poll_logs(
    service: TheService, job_id: JobId, after: After = None, limit: Limit = 1000
) -> Page[LogLine]:
    """What the job's trainer processes printed, a line each. `next` is always set."""
    return history.log_lines(service, job_id, after, limit)


def _stream_start(
    service: TheService,
    job_id: JobId,
    after: Annotated[str | None, Query(description="The `id` of the last event received.")] = None,
    last_event_id: Annotated[str | None, Header(description="The same; wins over `after`.")] = None,
) -> int:
    # In a dependency, because by the time the generator runs the status is already 200.
    [start] = history.read_cursor(last_event_id or after)
    if history.is_drained(service, job_id, start):
        raise HTTPException(204)
    return start


@router.get(
    "/events",
    response_class=EventSourceResponse,
    responses={204: {"description": "The job has ended and there is nothing more to send."}},
)
async def stream_events(
    service: TheService, job_id: JobId, last: Annotated[int, Depends(_stream_start)]
) -> AsyncIterator[ServerSentEvent]:
    """The job's log as Server-Sent Events, ending after the job does.

    The types are `state`, `metrics`, `alert`, `checkpoint`, `tuned` and `rewind`.
    """
    with service.wakeups.listening(job_id) as news, suppress(NotFound):
        drained = False
        while not drained and not service.wakeups.closing:
            entries, drained = await run_in_threadpool(history.entries, service, job_id, last)
            for entry in entries:
                yield ServerSentEvent(id=str(entry.number), event=entry.type, raw_data=entry.json)
                last = entry.number
            if not entries:
                await news()
