"""The state of the service itself."""

from fastapi import APIRouter
from sqlalchemy import select

from gradrail.resources import Page, Worker

from .. import views
from ..storage.tables import JobRow
from .inputs import TheService

router = APIRouter(tags=["operations"])


@router.get("/workers")
def list_workers(service: TheService) -> Page[Worker]:
    """The workers heard from within one lease."""
    return views.workers(service)


@router.get("/healthz")
def check_health(service: TheService) -> dict[str, str]:
    """200 if the server can read its database."""
    with service.database.reading() as session:
        session.execute(select(JobRow.number).limit(1))
    return {"status": "ok"}
