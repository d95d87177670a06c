"""`gradrail token`, which works through the API or, for the operator, directly on the database."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, cast

from cyclopts import App, Parameter

from gradrail import Client
from gradrail._config import DEFAULT_HOME, Hosting, option
from gradrail.resources import Role

from .options import LOCAL_SERVER, Json, Server
from .terminal import local_time, say, say_json, say_table, tell

_DIRECT = "gradrail.service.cli:DirectTokens"
app = App(name="token", help="Make, list and revoke tokens.")


@Parameter(name="*")
@dataclass(frozen=True)
class TokenLocation:
    """Where the tokens are. Left out: in ./.gradrail if it is there, or else behind the API."""

    url: Annotated[str | None, option("URL", "The server.")] = None
    token: Annotated[str | None, option("TOKEN", "One with the role `admin`.")] = None
    home: Annotated[Path | None, option("HOME", "The server's home, in place of the API.")] = None
    database_url: Annotated[str | None, option("DATABASE_URL", "Or its database.")] = None

    def client(self) -> Client:
        is_here = not (self.url or self.token) and (DEFAULT_HOME / "gradrail.db").exists()
        if not (self.home or self.database_url or is_here):
            return Client(self.url, self.token)
        hosting = Hosting(home=self.home or DEFAULT_HOME, database_url=self.database_url)
        return cast(Client, resolve_name(_DIRECT)(hosting))


_ANYWHERE = TokenLocation()


@app.command
def create(
    name: Annotated[str | None, Parameter(help="Whose it is. Jobs record it.")] = None,
    *,
    role: Annotated[Role, Parameter(help="What it may do.")] = "write",
    json: Json = False,
    location: TokenLocation = _ANYWHERE,
) -> None:
    """Make a token and print it, this once. Once a server has a token, it requires one."""
    made = location.client().create_token(name, role)
    if json:
        say_json(made)
    else:
        say(made.token)
        tell(f"That is {made.name}, with the role `{made.role}`. It is not shown again.")


@app.command(name="list")
def list_tokens(*, json: Json = False, location: TokenLocation = _ANYWHERE) -> None:
    """List the tokens, without their secrets."""
    found = location.client().tokens()
    if json:
        say_json(found)
    else:
        rows = [
            [t.id, t.name, t.role, local_time(t.created_at), local_time(t.revoked_at)]
            for t in found
        ]
        say_table(["ID", "NAME", "ROLE", "CREATED", "REVOKED"], rows)


@app.command
def revoke(
    name: Annotated[str, Parameter(help="A token's name or id.")],
    /,
    *,
    json: Json = False,
    location: TokenLocation = _ANYWHERE,
) -> None:
    """Refuse a token from now on."""
    revoked = location.client().revoke_token(name)
    if json:
        say_json(revoked)
    else:
        say(f"Token {revoked.name} is revoked.")


def whoami(*, json: Json = False, server: Server = LOCAL_SERVER) -> None:
    """Show the name and role of your token."""
    found = server.client().whoami()
    if json:
        say_json(found)
    else:
        say(f"{found.name}, with the role `{found.role}`." if found.role else "No token is needed.")
