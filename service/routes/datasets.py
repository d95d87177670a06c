"""Uploading and finding datasets."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from gradrail._uploads import MAX_UPLOAD_BYTES, too_large
from gradrail.resources import Dataset, Page

from .. import datasets
from .inputs import FILENAME, After, TheService, refuse_forms, request_body, spooled
from .problems import documented

router = APIRouter(tags=["datasets"])

DatasetId = Annotated[str, Path(description="The content's SHA-256.")]


@router.post(
    "/datasets",
    status_code=201,
    openapi_extra=request_body(
        {"type": "string", "format": "binary"}, {}, "application/octet-stream"
    ),
)
async def upload_dataset(
    service: TheService, filename: Annotated[str, FILENAME], request: Request, response: Response
) -> Dataset:
    """Stores the body as a dataset: a table, an array file, or a zip of a folder.

    The same content always gets the same id. It is checked when a job first reads it.
    """
    refuse_forms(request)
    async with spooled(request, MAX_UPLOAD_BYTES, too_large(MAX_UPLOAD_BYTES)) as file:
        dataset = await run_in_threadpool(datasets.add, service, filename, file)
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return dataset


@router.get("/datasets")
def list_datasets(
    service: TheService,
    after: After = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="The most to return.")] = 100,
) -> Page[Dataset]:
    """Lists datasets, newest first."""
    return datasets.page(service, after, limit)


@router.delete(
    "/datasets/{dataset_id}",
    status_code=204,
    responses=documented(not_found="There is no such dataset.", conflict="A job still needs it."),
)
def delete_dataset(service: TheService, dataset_id: DatasetId) -> None:
    """Removes a dataset and its file, unless a job that has not finished uses it."""
    datasets.remove(service, dataset_id)


@router.get("/datasets/{dataset_id}", responses=documented(not_found="There is no such dataset."))
def show_dataset(service: TheService, dataset_id: DatasetId) -> Dataset:
    """Returns one dataset. A client can look up its file's SHA-256 here, and skip the upload."""
    with service.database.reading() as session:
        return datasets.find(session, dataset_id)
