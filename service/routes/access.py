"""Role checks for routes. Every router except the public ones is mounted with one of them."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gradrail.resources import Role

from .. import tokens
from ..refusals import Forbidden
from .inputs import TheService

_BEARER = HTTPBearer(auto_error=False, description="From `gradrail token create`.")
_INCLUDES: dict[Role, set[Role]] = {
    "read": {"read"},
    "write": {"read", "write"},
    "admin": {"read", "write", "admin"},
    "worker": {"worker"},
}


async def _secret(
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> str | None:
    return given.credentials if given else None


Secret = Annotated[str | None, Depends(_secret)]


async def _caller(service: TheService, secret: Secret, request: Request) -> tokens.Caller:
    is_report = request.scope["route"].name == "receive_report"
    caller = tokens.recently_identified(service, secret) if is_report else None
    caller = caller or await run_in_threadpool(tokens.identify, service, secret)
    request.state.by = caller.name  # for the request's line in the log
    return caller


TheCaller = Annotated[tokens.Caller, Depends(_caller)]


async def client(caller: TheCaller, request: Request) -> None:
    require(caller, "read" if request.method in ("GET", "HEAD") else "write")


async def reader(caller: TheCaller) -> None:
    """For routes that change nothing, whatever their method."""
    require(caller, "read")


async def admin(caller: TheCaller) -> None:
    require(caller, "admin")


async def worker(caller: TheCaller) -> None:
    require(caller, "worker")


def require(caller: tokens.Caller, role: Role) -> None:
    if caller.role and role not in _INCLUDES[caller.role]:
        raise Forbidden(f"This needs the role `{role}`, and {caller.name} has `{caller.role}`.")
