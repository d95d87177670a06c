"""The state of the service itself."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse

from gradrail.resources import Identity, Page, Worker

from .. import queue_metrics, views
from ..queue import store_outages
from ..refusals import Unavailable
from .access import TheCaller
from .inputs import TheService

_LEAST_FREE_BYTES = 2**20

router, public = APIRouter(tags=["operations"]), APIRouter(tags=["operations"])


@router.get("/whoami")
async def show_identity(caller: TheCaller) -> Identity:
    """Returns the name and role of the request's token."""
    return Identity(name=caller.name, role=caller.role)


@router.get("/workers")
def list_workers(service: TheService) -> Page[Worker]:
    """Lists the workers that the server has heard from within one lease."""
    return views.workers(service)


@router.get("/metrics", response_class=PlainTextResponse)
def service_metrics(service: TheService) -> PlainTextResponse:
    """Returns Prometheus metrics of the queue, waits, workers, alerts and request times."""
    return PlainTextResponse(
        queue_metrics.exposition(service), media_type="text/plain; version=0.0.4"
    )


@public.get("/healthz")
def check_health(
    service: TheService,
    store: Annotated[
        bool, Query(description="False leaves out the file store, as suits a load balancer.")
    ] = True,
) -> dict[str, str]:
    """Returns 200 if the database works, and the file store has room and is blocking no job."""
    is_held_up = store_outages.holds_up_a_job(service)  # this also tests the database
    if service.database_is_full:
        raise Unavailable("The database's disk is full. Free some space.")
    if store and (free := service.store.free_bytes()) is not None and free < _LEAST_FREE_BYTES:
        raise Unavailable("The file store's disk is full. Free some space.")
    if store and is_held_up:
        raise Unavailable("The file store is full or unavailable. Running jobs give the cause.")
    return {"status": "ok"}
