"""The routes that workers use. They are versioned, and not part of the public API."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from gradrail._protocol import (
    MAX_RESULT_BYTES,
    PREFIX,
    Assignment,
    Claim,
    Commands,
    ReplayReport,
    Report,
    RequestAssignment,
    RequestClaim,
    RequestReport,
)
from gradrail._spec.base import IDENTIFIER, MAX_STEPS

from ..queue import claims, replays, reports, store_outages
from ..requests import claims as request_claims
from ..storage.files import chunks
from ..wakeups import Wakeups
from .access import TheCaller
from .inputs import JobId, TheService, json_body, spooled
from .intake import Intake

router = APIRouter(prefix=PREFIX, include_in_schema=False)

_ATTEMPT = "/jobs/{job_id}/attempts/{attempt}"
_REPLAY = "/jobs/{job_id}/replays/{step}"
_MAX_CLAIM_BYTES, _MAX_REPORT_BYTES, _MAX_FILE_BYTES = 2**20, 32 * 2**20, 64 * 2**30
Name = Annotated[str, Path(pattern=IDENTIFIER, max_length=100)]
Step = Annotated[int, Path(ge=0, le=MAX_STEPS)]
Key = Annotated[str, Header()]
RequestKey = Annotated[str, Header(pattern=IDENTIFIER, max_length=100)]
_Work = TypeVar("_Work")


async def _lease(
    job_id: JobId, attempt: int, caller: TheCaller, gradrail_claim: Key = ""
) -> reports.Lease:
    """Returns the lease that the request names, with its claim's key as proof of ownership.

    The token is not proof enough, because workers may share one.
    """
    return reports.Lease(job_id, attempt, gradrail_claim if caller.role else None)


Lease = Annotated[reports.Lease, Depends(_lease)]


@router.post("/claims", response_model=Assignment)
async def claim_job(
    service: TheService, caller: TheCaller, request: Request
) -> Assignment | Response:
    claim = await json_body(Claim, request, _MAX_CLAIM_BYTES)
    take = partial(claims.claim, service, claim, caller.token)
    return await _long_poll(take, service.wakeups, claim.wait_seconds, request)


async def _long_poll(
    take: Callable[[], _Work | None], wakeups: Wakeups, seconds: float, request: Request
) -> _Work | Response:
    deadline = time.monotonic() + seconds
    with wakeups.listening() as news:
        # Work given to a worker that has disconnected would be stuck for a whole lease.
        while not wakeups.closing and not await request.is_disconnected():
            if work := await run_in_threadpool(take):
                return work
            if time.monotonic() >= deadline:
                break
            await news()
    return Response(status_code=204)


@router.delete("/workers/{worker_id}", status_code=204)
def leave(service: TheService, caller: TheCaller, worker_id: Name) -> None:
    claims.leave(service, worker_id, caller.token)


@router.post(f"{_ATTEMPT}/reports")
async def receive_report(lease: Lease, request: Request) -> Commands:
    report = await json_body(Report, request, _MAX_REPORT_BYTES)
    intake: Intake = request.app.state.intake
    return await intake.receive(lease, report)


@router.get(f"{_ATTEMPT}/start")
def download_start(service: TheService, lease: Lease) -> StreamingResponse:
    return StreamingResponse(chunks(reports.open_start(service, lease)))


@router.get(_ATTEMPT + "/datasets/{name}")
def download_dataset(service: TheService, lease: Lease, name: Name) -> StreamingResponse:
    return StreamingResponse(chunks(reports.open_dataset(service, lease, name)))


@router.put(_ATTEMPT + "/checkpoints/{step}/{name}", status_code=204)
async def upload_file(
    service: TheService,
    lease: Lease,
    step: Step,
    name: Name,
    sha256: str,
    request: Request,
) -> None:
    # The lease is checked before any of the body is read.
    await run_in_threadpool(reports.check_holder, service, lease)
    refusal = f"A checkpoint's file is limited to {_MAX_FILE_BYTES // 2**30} GiB."
    try:
        async with spooled(request, _MAX_FILE_BYTES, refusal) as file:
            await run_in_threadpool(reports.store_file, service, lease, step, name, sha256, file)
    except OSError as error:  # from the temporary file or the file store
        await run_in_threadpool(store_outages.note, service, lease.job_id, lease.attempt, error)
        raise


@router.post("/replays/claims", response_model=Assignment)
async def claim_replay(service: TheService, request: Request) -> Assignment | Response:
    claim = await json_body(Claim, request, _MAX_CLAIM_BYTES)
    return await run_in_threadpool(replays.claim, service, claim) or Response(status_code=204)


@router.post(f"{_REPLAY}/reports", status_code=204)
async def receive_replay_report(
    service: TheService, job_id: JobId, step: Step, request: Request, gradrail_claim: Key = ""
) -> None:
    report = await json_body(ReplayReport, request, _MAX_REPORT_BYTES)
    await run_in_threadpool(replays.receive, service, job_id, step, gradrail_claim, report)


@router.get(f"{_REPLAY}/start")
def download_replay_start(
    service: TheService, job_id: JobId, step: Step, gradrail_claim: Key = ""
) -> StreamingResponse:
    return StreamingResponse(chunks(replays.open_start(service, job_id, step, gradrail_claim)))


@router.get(_REPLAY + "/datasets/{name}")
def download_replay_dataset(
    service: TheService, job_id: JobId, step: Step, name: Name, gradrail_claim: Key = ""
) -> StreamingResponse:
    file = replays.open_dataset(service, job_id, step, gradrail_claim, name)
    return StreamingResponse(chunks(file))


@router.post("/requests/claims", response_model=RequestAssignment)
async def claim_request(service: TheService, request: Request) -> RequestAssignment | Response:
    claim = await json_body(RequestClaim, request, _MAX_CLAIM_BYTES)
    take = partial(request_claims.claim, service, claim)
    return await _long_poll(take, service.request_wakeups, claim.wait_seconds, request)


@router.get("/requests/{request_id}/files/{name}")
def download_request_file(
    service: TheService, request_id: Name, name: Name, gradrail_claim: RequestKey
) -> StreamingResponse:
    file = request_claims.open_file(service, request_id, gradrail_claim, name)
    return StreamingResponse(chunks(file))


@router.post("/requests/{request_id}/reports", status_code=204)
async def receive_request_report(
    service: TheService, request_id: Name, request: Request, gradrail_claim: RequestKey
) -> None:
    report = await json_body(RequestReport, request, _MAX_CLAIM_BYTES)
    await run_in_threadpool(request_claims.receive, service, request_id, gradrail_claim, report)


@router.put("/requests/{request_id}/result", status_code=204)
async def upload_request_result(
    service: TheService, request_id: Name, request: Request, gradrail_claim: RequestKey
) -> None:
    refusal = f"A result is limited to {MAX_RESULT_BYTES // 2**30} GiB."
    async with spooled(request, MAX_RESULT_BYTES, refusal) as file:
        store = request_claims.store_result
        await run_in_threadpool(store, service, request_id, gradrail_claim, file)
