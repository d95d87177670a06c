"""The client's HTTP layer: JSON requests, paging, file transfers and the event stream."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

import httpx2
from pydantic_core import PydanticSerializationError, to_json

from ._files import CHUNK_BYTES, describe_file
from ._http import checked, connect, is_transient, translate_transport_errors
from .errors import ApiError, GradrailError, SpecError, UnreachableError
from .events import PAYLOADS, Event
from .resources import FileInfo, Job, Page, Pending

POLL_SECONDS = 0.25
PAGE_SIZE = 10_000
_UPLOAD_TIMEOUT_SECONDS = 600.0
_WAIT_SECONDS = 5
# Called with a sentence whenever the reason for a wait changes.
Waiting = Callable[[str], object]
_Item = TypeVar("_Item")
_Page = TypeVar("_Page", bound=Page[Any])


class Connection:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._http = connect(url, token, timeout)

    def close(self) -> None:
        self._http.close()

    @property
    def is_closed(self) -> bool:
        return self._http.is_closed

    def create(self, path: str, body: Mapping[str, Any], key: str | None) -> httpx2.Response:
        headers = {"Idempotency-Key": key or uuid.uuid4().hex}
        try:
            return self.send("POST", path, body, headers)
        except UnreachableError:  # the idempotency key makes a retry safe
            return self.send("POST", path, body, headers)

    def outcome_of(self, answer: httpx2.Response, waiting: Waiting | None) -> httpx2.Response:
        """Asks at the `Location` of an accepted request until it is done."""
        told = None
        while answer.status_code == 202:
            if (detail := answer.json()["detail"]) != told and waiting:
                waiting(told := detail)
            time.sleep(POLL_SECONDS)
            answer = self.send("GET", answer.headers["Location"])
        return answer

    def upload(self, path: str, filename: str, content: Iterator[bytes]) -> httpx2.Response:
        with translate_transport_errors(self._http):
            response = self._http.post(
                path,
                params={"filename": filename},
                content=content,
                timeout=_UPLOAD_TIMEOUT_SECONDS,
            )
        return checked(response)

    def save(self, address: str, path: Path, expected: FileInfo | None = None) -> Path:
        with translate_transport_errors(self._http), self._http.stream("GET", address) as response:
            return _write(checked(response), path, expected)

    def fetch(
        self,
        route: str,
        fields: Mapping[str, Any],
        path: Path,
        waiting: Waiting | None = None,
        upload: tuple[str, BinaryIO] | None = None,
    ) -> Path:
        """Asks a worker for a file, and saves it. If the wait is interrupted, the worker stops."""
        seconds = int(min(_WAIT_SECONDS, (self._http.timeout.read or 60) / 2))
        stream = partial(self._http.stream, headers={"Prefer": f"wait={seconds}"})
        asking = stream("POST", route, content=_as_json(fields))
        if upload:
            query, content = {**fields, "filename": upload[0]}, upload[1]
            chunks = iter(partial(content.read, CHUNK_BYTES), b"")
            asking = stream(
                "POST", route, params=query, content=chunks, timeout=_UPLOAD_TIMEOUT_SECONDS
            )
        location = told = None
        try:
            while True:
                with translate_transport_errors(self._http), asking as response:
                    if checked(response).status_code != 202:
                        return _write(response, path)
                    location = response.headers["Location"]
                    detail = Pending.model_validate_json(response.read()).detail
                if waiting and detail != told:
                    waiting(told := detail)
                time.sleep(0 if seconds else POLL_SECONDS)
                asking = stream("GET", location)
        finally:
            if location:
                with suppress(GradrailError):  # it expires in any case
                    self.send("DELETE", location)

    def events(self, path: str, after: str | None, reconnect_seconds: float) -> Iterator[Event]:
        deadline = 0.0  # if the first connection fails, raise at once
        while True:
            try:
                query = {"after": after} if after else {}
                with (
                    translate_transport_errors(self._http),
                    self._http.sse(path, params=query) as stream,
                ):
                    if checked(stream.response).status_code == 204:
                        return
                    try:
                        for sent in stream:
                            after = sent.id
                            if payload := PAYLOADS.get(sent.event):
                                yield Event(
                                    sent.id, sent.event, payload.model_validate_json(sent.data)
                                )
                    finally:
                        deadline = time.monotonic() + reconnect_seconds
            except (ApiError, UnreachableError) as error:
                if not is_transient(error) or time.monotonic() >= deadline:
                    raise
                time.sleep(POLL_SECONDS)

    def items(self, kind: type[Page[_Item]], path: str, **query: Any) -> Iterator[_Item]:
        return (item for page in self.pages(kind, path, **query) for item in page.items)

    def pages(self, kind: type[_Page], path: str, **query: Any) -> Iterator[_Page]:
        while True:
            page = kind.model_validate_json(self.send("GET", path, **query).content)
            yield page
            if page.next is None or len(page.items) < query["limit"]:
                return
            query["after"] = page.next

    def send(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> httpx2.Response:
        content = None if body is None else _as_json(body)
        with translate_transport_errors(self._http):
            response = self._http.request(
                method,
                path,
                content=content,
                headers={"Content-Type": "application/json", **(headers or {})},
                params={name: value for name, value in query.items() if value is not None},
            )
        return checked(response)


def segment(text: str) -> str:
    """Escapes any text so that it forms exactly one segment of a URL's path."""
    return quote(text or " ", safe="", errors="replace").replace(".", "%2E")


def job_path(job: Job | str) -> str:
    return f"/jobs/{segment(job.id if isinstance(job, Job) else job)}"


def _write(response: httpx2.Response, path: Path, expected: FileInfo | None = None) -> Path:
    """The file appears at `path` only once it is complete."""
    unfinished = path.with_name(f"{path.name}.partial")
    try:
        with unfinished.open("wb") as file:
            file.writelines(response.iter_bytes())
        if expected and describe_file(unfinished) != expected:
            raise GradrailError(f"{path.name} was damaged on its way here. Download it again.")
        return unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _as_json(body: Mapping[str, Any]) -> bytes:
    try:
        # NaN is sent as it is, so that the server can name the field that holds it.
        return to_json(dict(body), fallback=_plain)
    except PydanticSerializationError as error:
        raise SpecError.at("", f"The spec holds a value that is not JSON: {error}") from None


def _plain(value: Any) -> Any:
    """Converts a NumPy number or array to plain Python values."""
    return value.tolist()
