"""The state of the service itself."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from sqlalchemy import select

from gradrail.resources import Page, Worker

from .. import census, views
from ..storage.tables import JobRow
from .inputs import TheService

router, public = APIRouter(tags=["operations"]), APIRouter(tags=["operations"])


@router.get("/workers")
def list_workers(service: TheService) -> Page[Worker]:
    """The workers heard from within one lease."""
    return views.workers(service)


@router.get("/metrics", response_class=PlainTextResponse)
def service_metrics(service: TheService) -> PlainTextResponse:
    """The queue, waits, workers, alerts and request times, in Prometheus's format."""
    return PlainTextResponse(census.exposition(service), media_type="text/plain; version=0.0.4")


@public.get("/healthz")
def check_health(service: TheService) -> dict[str, str]:
    """200 if the server can read its database."""
    with service.database.reading() as session:
        session.execute(select(JobRow.number).limit(1))
    return {"status": "ok"}
