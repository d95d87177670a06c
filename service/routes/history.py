"""Following a job: by polling, or as a stream."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_core import to_json

from gradrail._spec.base import MAX_STEPS
from gradrail.errors import SpecError
from gradrail.resources import Alert, Chart, LogLine, MetricsPage, Page

from .. import charts, export, history, tokens
from ..context import Service
from ..feeds import Entry, Feed
from ..refusals import Refusal, TooMany
from ..storage.files import chunks
from .access import Secret
from .inputs import NO_JOB, After, JobId, Limit, TheService
from .problems import DATABASE_FAILURES

router = APIRouter(prefix="/jobs/{job_id}", tags=["history"], responses=NO_JOB)

_RECHECK_SECONDS = 5.0  # how long a stream outlives its token


def _window(
    from_step: Annotated[
        int, Query(ge=0, le=MAX_STEPS, description="With `points` or CSV: the first step.")
    ] = 0,
    to_step: Annotated[int, Query(ge=0, le=MAX_STEPS, description="And the last.")] = MAX_STEPS,
    metric: Annotated[
        tuple[str, ...], Query(max_length=100, description="Only this metric. May be repeated.")
    ] = (),
) -> charts.Window:
    if from_step > to_step:
        raise SpecError.at("from_step", f"{from_step} is after `to_step` ({to_step}). Swap them.")
    return charts.Window(max(from_step - 1, 0), to_step, metric)


@router.get(
    "/metrics",
    response_model=MetricsPage | Chart,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
def poll_metrics(
    service: TheService,
    job_id: JobId,
    window: Annotated[charts.Window, Depends(_window)],
    after: After = None,
    limit: Limit = 1000,
    superseded: Annotated[
        bool,
        Query(
            description="Include superseded steps. Each step then has `attempt` and `superseded`."
        ),
    ] = False,
    points: Annotated[
        int | None, Query(ge=1, le=10_000, description="Give at most this many buckets of steps.")
    ] = None,
    format: Annotated[Literal["json", "csv"], Query(description="CSV has every step.")] = "json",
) -> Response:
    """Steps in order, each once. `next` is always set, so a poller can wait for more.

    With `points`, buckets for a chart instead, which keep every extreme and non-finite value.
    """
    if format == "csv" and points:
        raise SpecError.at("points", "cannot go with `format=csv`. Keep one of the two.")
    if format == "csv":
        rows = chunks(export.as_csv(service, job_id, window, superseded))
        name = {"Content-Disposition": f'attachment; filename="{job_id}.csv"'}
        return StreamingResponse(rows, media_type="text/csv", headers=name)
    if points:
        found = to_json(charts.chart(service, job_id, points, window, superseded))
    elif window != charts.Window(names=() if superseded else window.names):
        what = "A range, or `metric` with `superseded`,"
        raise SpecError.at("", f"{what} needs `points` or `format=csv`. Add one.")
    elif superseded:
        found = to_json(history.all_metrics(service, job_id, after, limit))
    else:
        found = to_json(history.metrics(service, job_id, after, limit, window.names))
    return Response(found, media_type="application/json")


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


async def _read(service: Service, job_id: str, feed: Feed, last: int) -> list[Entry]:
    async with feed.reading:  # so that the job's other streams find it in the feed
        if not (entries := feed.since(last)):
            latest, finished, entries = await run_in_threadpool(
                history.entries, service, job_id, last
            )
            feed.take(latest, finished, entries)
    return entries


async def _one_of_few(service: TheService) -> AsyncIterator[None]:
    if service.open_streams >= service.max_streams:
        raise TooMany(
            f"This server is limited to {service.max_streams:,} open streams. Poll instead, or "
            "start it with a higher --max-streams."
        )
    service.open_streams += 1
    try:
        with service.telemetry.streams.track_inprogress():
            yield
    finally:
        service.open_streams -= 1


@router.get(
    "/events",
    dependencies=[Depends(_one_of_few)],
    response_class=EventSourceResponse,
    responses={204: {"description": "The job has ended and there is nothing more to send."}},
)
async def stream_events(
    service: TheService, job_id: JobId, secret: Secret, last: Annotated[int, Depends(_stream_start)]
) -> AsyncIterator[ServerSentEvent]:
    """The job's log as Server-Sent Events, ending after the job does.

    The types are `state`, `metrics`, `alert`, `checkpoint`, `tuned` and `rewind`.
    """
    # The client comes back for the rest, and is then told the cause.
    with service.feeds.following(job_id) as feed, suppress(Refusal, *DATABASE_FAILURES):
        checked_at = time.monotonic()
        while not (service.wakeups.closing or (feed.finished and last >= feed.latest)):
            if time.monotonic() > checked_at + _RECHECK_SECONDS:
                await run_in_threadpool(tokens.identify, service, secret)
                checked_at = time.monotonic()
            if not (entries := feed.since(last)) and 0 < feed.latest <= last:
                await feed.wait(1)
            elif not entries:
                entries = await _read(service, job_id, feed, last)
            for entry in entries:
                yield ServerSentEvent(id=str(entry.number), event=entry.type, raw_data=entry.json)
                last = entry.number
