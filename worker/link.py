"""The worker's HTTP client. Calls are idempotent, and are retried until the server answers."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import httpx2
from pydantic import BaseModel

from gradrail._http import checked, connect, is_transient, translate_transport_errors
from gradrail._protocol import (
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
from gradrail.errors import ApiError, UnreachableError
from gradrail.resources import FileInfo

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 15.0
_FILE_TIMEOUT_SECONDS = 600.0
_RETRY_SECONDS = 0.5
_Answer = TypeVar("_Answer")


class GaveUp(Exception):
    """The server is unreachable, and the caller no longer wants to wait for it."""


class Link:
    def __init__(self, url: str, token: str | None, health_file: Path | None = None) -> None:
        self._http = connect(url, token, _TIMEOUT_SECONDS)
        self._health_file = health_file

    def claim(self, claim: Claim, give_up: threading.Event) -> Assignment | None:
        answer = self._retry(lambda: self._post(f"{PREFIX}/claims", claim), give_up)
        self.hold(claim.key)
        return Assignment.model_validate_json(answer) if answer else None

    def report(self, job: Assignment, report: Report, give_up: threading.Event) -> Commands:
        answer = self._retry(lambda: self._post(f"{_address_of(job)}/reports", report), give_up)
        return Commands.model_validate_json(answer)

    def claim_replay(self, claim: Claim) -> Assignment | None:
        """Asks once, since it will soon ask again. Use a link that holds no attempt."""
        self.hold(claim.key)
        with translate_transport_errors(self._http):
            answer = self._post(f"{PREFIX}/replays/claims", claim)
        return Assignment.model_validate_json(answer) if answer else None

    def report_replay(
        self, job: Assignment, report: ReplayReport, give_up: threading.Event
    ) -> None:
        self._retry(lambda: self._post(f"{_address_of(job)}/reports", report), give_up)

    def claim_request(self, claim: RequestClaim) -> RequestAssignment | None:
        with translate_transport_errors(self._http):
            answer = self._post(f"{PREFIX}/requests/claims", claim)
        return RequestAssignment.model_validate_json(answer) if answer else None

    def hold(self, key: str) -> None:
        """Later requests send the key of a claim, to prove that this worker holds its work."""
        self._http.headers["Gradrail-Claim"] = key

    def report_request(
        self, request: RequestAssignment, report: RequestReport, give_up: threading.Event
    ) -> None:
        self._retry(lambda: self._post(f"{_address_of(request)}/reports", report), give_up)

    def upload_result(
        self, request: RequestAssignment, path: Path, give_up: threading.Event
    ) -> None:
        self._put(f"{_address_of(request)}/result", path, give_up)

    def download(
        self,
        job: Assignment | RequestAssignment,
        what: str,
        path: Path,
        give_up: threading.Event,
    ) -> None:
        def download() -> None:
            address = f"{_address_of(job)}/{what}"
            with (
                self._http.stream("GET", address, timeout=_FILE_TIMEOUT_SECONDS) as answer,
                path.open("wb") as file,
            ):
                file.writelines(checked(answer).iter_bytes())

        self._retry(download, give_up)

    def upload(
        self, job: Assignment, step: int, path: Path, info: FileInfo, give_up: threading.Event
    ) -> None:
        address = f"{_address_of(job)}/checkpoints/{step}/{path.name}?sha256={info.sha256}"
        self._put(address, path, give_up)

    def _put(self, address: str, path: Path, give_up: threading.Event) -> None:
        def upload() -> httpx2.Response:
            with path.open("rb") as file:
                return checked(self._http.put(address, content=file, timeout=_FILE_TIMEOUT_SECONDS))

        self._retry(upload, give_up)

    def leave(self, worker_id: str) -> None:
        """Deregisters the worker. If that fails, the server stops listing it within a lease."""
        with suppress(httpx2.TransportError), closing(self._http):
            self._http.delete(f"{PREFIX}/workers/{worker_id}", timeout=2)

    def _post(self, path: str, body: BaseModel) -> bytes:
        headers = {"Content-Type": "application/json"}
        return checked(
            self._http.post(path, content=body.model_dump_json(), headers=headers)
        ).content

    def _retry(self, call: Callable[[], _Answer], give_up: threading.Event) -> _Answer:
        has_failed = False
        while True:
            try:
                with translate_transport_errors(self._http):
                    answer = call()
            except (ApiError, UnreachableError) as error:
                if not is_transient(error):
                    raise
                if not has_failed:
                    logger.warning("%s Trying again until it answers.", error)
                has_failed = True
                if give_up.wait(_RETRY_SECONDS):
                    raise GaveUp from error
            else:
                if has_failed:
                    logger.info("The server answers again.")
                if self._health_file:
                    with suppress(OSError):  # a full disk must not end the worker
                        self._health_file.touch()
                return answer


def _address_of(job: Assignment | RequestAssignment) -> str:
    if isinstance(job, RequestAssignment):
        return f"{PREFIX}/requests/{job.id}"
    own = f"replays/{job.replay.step}" if job.replay else f"attempts/{job.attempt}"
    return f"{PREFIX}/jobs/{job.job_id}/{own}"
