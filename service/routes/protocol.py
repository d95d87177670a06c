"""The routes that workers use. They are versioned, and not part of the public API."""

import time
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from gradrail._protocol import PREFIX, Assignment, Claim, Commands, Report
from gradrail._spec.base import IDENTIFIER

from ..queue import claims, reports
from ..storage.files import chunks
from ..wakeups import QUEUE
from .inputs import JobId, TheService, spooled

router = APIRouter(prefix=PREFIX, include_in_schema=False)

_ATTEMPT = "/jobs/{job_id}/attempts/{attempt}"
Name = Annotated[str, Path(pattern=IDENTIFIER, max_length=100)]


@router.post("/claims", response_model=Assignment)
async def claim_job(service: TheService, claim: Claim, request: Request) -> Assignment | Response:
    deadline = time.monotonic() + claim.wait_seconds
    with service.wakeups.listening(QUEUE) as news:
        # A job given to a worker that has hung up would be lost for a whole lease.
        while not service.wakeups.closing and not await request.is_disconnected():
            if assignment := await run_in_threadpool(claims.claim, service, claim):
                return assignment
            if time.monotonic() >= deadline:
                break
            await news()
    return Response(status_code=204)


@router.delete("/workers/{worker_id}", status_code=204)
def leave(service: TheService, worker_id: Name) -> None:
    claims.leave(service, worker_id)


@router.post(f"{_ATTEMPT}/reports")
def receive_report(service: TheService, job_id: JobId, attempt: int, report: Report) -> Commands:
    return reports.receive(service, job_id, attempt, report)


@router.get(f"{_ATTEMPT}/start")
def download_start(service: TheService, job_id: JobId, attempt: int) -> StreamingResponse:
    return StreamingResponse(chunks(reports.open_start(service, job_id, attempt)))


@router.get(_ATTEMPT + "/datasets/{name}")
def download_dataset(
    service: TheService, job_id: JobId, attempt: int, name: Name
) -> StreamingResponse:
    return StreamingResponse(chunks(reports.open_dataset(service, job_id, attempt, name)))


@router.put(_ATTEMPT + "/checkpoints/{step}/{name}", status_code=204)
async def upload_file(
    service: TheService,
    job_id: JobId,
    attempt: int,
    step: int,
    name: Name,
    sha256: str,
    request: Request,
) -> None:
    async with spooled(request) as file:
        await run_in_threadpool(
            reports.store_file, service, job_id, attempt, step, name, sha256, file
        )
