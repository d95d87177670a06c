"""Authentication by token. Only a token's SHA-256 is stored, which is enough for 256 random bits.

A server needs no token until the first one is created, and always needs one after that: revoking
the last token must not let everybody in.
"""

import hashlib
import math
import re
import secrets
import time
from typing import NamedTuple, cast

from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError

from gradrail._spec.base import IDENTIFIER
from gradrail._spec.explain import show
from gradrail.resources import NewToken, Role, Token

from .context import Service
from .refusals import Conflict, NotFound, Unauthorised
from .storage.tables import TokenRow

_ACTIVE = select(TokenRow.role, TokenRow.name, TokenRow.id).where(
    TokenRow.sha256 == bindparam("sha256"), TokenRow.revoked_at.is_(None)
)
_ANY = select(TokenRow.id).limit(1)


class Caller(NamedTuple):
    role: Role | None
    """The token's role, or None for a caller that may do everything, as on an open server."""
    name: str | None = None
    token: str | None = None
    """The token's id."""

    @property
    def may_administer(self) -> bool:
        return self.role in (None, "admin")


def identify(service: Service, secret: str | None) -> Caller:
    caller = _look_up(service, secret)
    # An open server accepts any secret, so caching those would grow without limit.
    if caller.role or not secret:
        service.recent_callers[secret] = time.monotonic(), caller
    return caller


def recently_identified(service: Service, secret: str | None) -> Caller | None:
    """Returns the caller that `identify` found for this secret within the last second, if any.

    This saves queries, because a worker reports several times a second.
    """
    when, caller = service.recent_callers.get(secret, (-math.inf, None))
    return caller if time.monotonic() < when + 1 else None


def _look_up(service: Service, secret: str | None) -> Caller:
    if (
        secret
        and service.own_secret
        and secrets.compare_digest(_digest(secret), _digest(service.own_secret))
    ):
        return Caller(None)
    if not is_locked(service):
        return Caller(None)
    if not secret:
        raise Unauthorised("This server needs a token. Give one with --token or GRADRAIL_TOKEN.")
    if found := service.database.first_row(_ACTIVE, sha256=_digest(secret)):
        return Caller(cast(Role, found.role), found.name, found.id)
    raise Unauthorised("That token is not known, or was revoked. Ask the operator for a new one.")


def is_locked(service: Service) -> bool:
    service.is_locked = service.is_locked or bool(service.database.first_row(_ANY))
    return service.is_locked


def create(service: Service, name: str | None, role: Role) -> NewToken:
    identity, secret = secrets.token_hex(6), f"gr_{secrets.token_urlsafe(32)}"
    name = name or f"{role}-{identity}"
    row = TokenRow(id=identity, name=name, active_name=name, role=role, sha256=_digest(secret))
    try:
        with service.transaction() as tx:
            row.created_at, row.revoked_at = tx.now, None
            tx.session.add(row)
    except IntegrityError:
        raise Conflict(
            f"A token is named {name} already. Revoke it, or use another name."
        ) from None
    return NewToken.model_validate({**vars(row), "token": secret})


def all_of(service: Service) -> list[Token]:
    with service.database.reading() as session:
        rows = session.scalars(select(TokenRow).order_by(TokenRow.created_at, TokenRow.name))
        return [Token.model_validate(vars(row)) for row in rows]


def revoke(service: Service, name_or_id: str) -> Token:
    query = select(TokenRow).where(
        (TokenRow.id == name_or_id) | (TokenRow.active_name == name_or_id)
    )
    with service.transaction() as tx:
        if row := re.fullmatch(IDENTIFIER, name_or_id) and tx.session.scalar(query):
            row.active_name, row.revoked_at = None, row.revoked_at or tx.now
            return Token.model_validate(vars(row))
    # The argument may be the secret itself, which must not appear in the message.
    shown = "like that" if name_or_id.startswith("gr_") else show(name_or_id)
    raise NotFound(f"There is no token {shown}. `gradrail token list` shows names and ids.")


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
