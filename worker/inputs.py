"""Puts the files that a trainer starts from into its folder."""

import threading
from functools import partial
from pathlib import Path

from gradrail._files import describe_file
from gradrail._protocol import Assignment, Ended
from gradrail._spec.uploads import NETWORK_FILES, PLACES, uploads_of
from gradrail.errors import ApiError

from .cache import Cache
from .link import Link

_LOST = (
    "Its upload for `{}` is missing from the server's file store or damaged. Upload it again, and "
    "then submit or fork the job."
)


def fetch_inputs(
    job: Assignment, folder: Path, link: Link, cache: Cache, give_up: threading.Event
) -> Ended | None:
    """Fetches the job's uploads and its starting state. Returns an ending if one is lost."""
    for file in (file for file in uploads_of(job.spec) if not job.rank or file in NETWORK_FILES):
        lost = _LOST.format(".".join(PLACES[file]))
        if file not in job.datasets:
            return Ended(outcome="refused", message=lost)
        download = partial(link.download, job, f"datasets/{file}", give_up=give_up)
        try:
            (folder / file).symlink_to(cache.fetch(job.datasets[file].id, download))
        except ApiError as error:
            if error.status not in (404, 410):
                raise
            return Ended(outcome="refused", message=lost)
    if not job.start:
        return None
    try:
        link.download(job, "start", path := folder / job.start.filename, give_up)
    except ApiError as error:
        if error.status != 410:
            raise
        return Ended(outcome="damaged")
    return None if describe_file(path) == job.start.state else Ended(outcome="damaged")
