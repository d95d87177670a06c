"""Checkpoints, their files, and published models."""

import mimetypes
from typing import Annotated

from fastapi import APIRouter, Path, Query
from fastapi.responses import StreamingResponse

from gradrail._spec.base import MAX_STEPS
from gradrail.resources import Checkpoint, Job, Page

from .. import views
from ..storage.files import chunks
from .inputs import NO_JOB, JobId, ModelName, TheService
from .problems import documented

router = APIRouter(tags=["results"])

FileName = Annotated[
    str,
    Path(
        description="One of the result's `files`, such as `model.keras`.", examples=["samples.png"]
    ),
]
_FILE = {
    200: {"description": "The file.", "content": {"application/octet-stream": {}, "image/png": {}}},
    **documented(
        not_found="There is no such job, result, checkpoint or file.",
        gone="The stored file does not match its checksum.",
    ),
}
_CODE = {
    200: {"description": "The file.", "content": {"application/octet-stream": {}}},
    **documented(
        not_found="There is no such job, it has no code, or that has been deleted.",
        gone="The stored file does not match its checksum.",
    ),
}


@router.get("/jobs/{job_id}/checkpoints", responses=NO_JOB)
def list_checkpoints(service: TheService, job_id: JobId) -> Page[Checkpoint]:
    """Lists the job's checkpoints, oldest first, without any that the job has gone back past."""
    return views.job_checkpoints(service, job_id)


@router.get("/jobs/{job_id}/files/{name}", response_class=StreamingResponse, responses=_FILE)
def download_file(
    service: TheService,
    job_id: JobId,
    name: FileName,
    step: Annotated[
        int | None,
        Query(ge=0, le=MAX_STEPS, description="A checkpoint's step. Left out: the result."),
    ] = None,
) -> StreamingResponse:
    """Downloads a file of the job's result, or of one of its checkpoints."""
    file, info = views.open_file(service, job_id, name, step)
    return StreamingResponse(
        chunks(file),
        media_type=mimetypes.guess_type(name)[0] or "application/octet-stream",
        headers={
            "Content-Length": str(info.size),
            "ETag": f'"{info.sha256}"',
            # A page among a job's files must not act with the dashboard's rights.
            "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
        },
    )


@router.get("/jobs/{job_id}/code", response_class=StreamingResponse, responses=_CODE)
def download_code(service: TheService, job_id: JobId) -> StreamingResponse:
    """Downloads the code that the job was submitted with: a `.py` file, or a folder as a zip."""
    file, upload = views.open_code(service, job_id)
    return StreamingResponse(
        chunks(file),
        media_type="application/octet-stream",
        headers={"Content-Length": str(upload.size), "ETag": f'"{upload.id}"'},
    )


@router.get("/models/{model}", responses=documented(not_found="Nothing is published so."))
def show_model(service: TheService, model: ModelName) -> Job:
    """Returns the newest job that was published under this name, and not withdrawn."""
    return views.model(service, model)


@router.get("/models/{model}/files/{name}", response_class=StreamingResponse, responses=_FILE)
def download_model_file(service: TheService, model: ModelName, name: FileName) -> StreamingResponse:
    """Downloads a file from the result of the job that is published under this name."""
    return download_file(service, views.published_id(service, model), name)
