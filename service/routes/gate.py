"""Middleware that times and logs requests, and keeps other sites out of a server without tokens."""

import ipaddress
import logging
import re
import time

from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gradrail._protocol import PREFIX

from .. import tokens
from ..context import Service
from .problems import problem

logger = logging.getLogger(__name__)

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
# The dashboard posts these as a person types.
_DRAFTS = ("/validations", "/previews")


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                self._record_request(scope, message["status"], time.perf_counter() - began)
            await send(message)

        if (fault := _cross_site_reason(scope)) and not await run_in_threadpool(self._is_locked):
            remedy = "A server with no tokens answers only its own machine. See `gradrail token`."
            return await problem(403, f"{fault} {remedy}")(scope, receive, noting)
        return await self._app(scope, receive, noting)

    def _is_locked(self) -> bool:
        try:
            return tokens.is_locked(self._service)
        except SQLAlchemyError:
            return False

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        """Records the request's duration, and logs it if it was refused or changed something.

        Only the route and ids are logged, because a path, a query or a header could hold a secret.
        """
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._service.telemetry.requests.labels(method, route, status).observe(seconds)
        is_routine = method in ("GET", "HEAD") or route.startswith(PREFIX) or route in _DRAFTS
        if status in (401, 403, 413, 429) or (status < 400 and not is_routine):
            job = scope.get("path_params", {}).get("job_id", "")
            fields = {
                "status": status,
                "ms": round(1000 * seconds),
                "job": job if re.fullmatch(r"[0-9a-f]{12}", job) else None,
                "by": scope.get("state", {}).get("by"),
            }
            logger.info("%s %s", method, route, extra={"fields": fields})


def _cross_site_reason(scope: Scope) -> str | None:
    """Returns why the request may come from another site's page in a local browser, or None."""
    headers = Headers(scope=scope)
    host = headers.get("host", "localhost")
    if not _is_loopback(re.sub(r":\d*$", "", host).strip("[]").lower()):
        return "The request's Host is not a loopback address."
    is_link = scope["method"] == "GET" and scope["path"] in ("/", "/docs")
    is_other_site = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
    if is_other_site or headers.get("origin", f"//{host}").partition("//")[2] != host:
        return "The request comes from another site."
    return None


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
