"""Who uses a server: its workers and its tokens."""

from datetime import datetime

from pydantic import Field

from ._base import Resource, Role


class Worker(Resource):
    """A worker that the server has heard from lately."""

    id: str
    name: str
    accelerator: str
    replicas: int
    """The most replicas that a job may ask of it."""
    engine: str = "tensorflow"
    networks: list[str] = Field(default=[])
    """The custom networks that it has."""
    allow_code: bool = False
    """Whether it runs the code that jobs bring."""
    uri_prefixes: list[str] = Field(default=[])
    """The prefixes under which it may read a `data.uri`."""
    models: list[str] = Field(default=[])
    """The pretrained models and owners to which it is limited, if any."""
    pool: str = "default"
    """Only workers of one pool share a job."""
    build: str = ""
    """What workers must also share to form a gang: versions, device model and, on loopback, host.
    """
    job: str | None
    """The id of the job that it holds; null when it is idle."""
    job_name: str | None = None
    trouble: str | None = None
    """Why it is unwell and takes no job. It tests itself, and comes back when it passes."""
    memory_bytes: int | None = None
    """The memory of one of its devices, if known."""
    last_seen_at: datetime


class Token(Resource):
    """A credential, without its secret."""

    id: str
    name: str
    role: Role
    """`write` includes `read`, and `admin` both. A `worker` can only train."""
    created_at: datetime
    revoked_at: datetime | None


class Identity(Resource):
    """Whose token a request has. Both are null on a server that needs none."""

    name: str | None
    role: Role | None


class NewToken(Token):
    """A credential that has just been made."""

    token: str = Field(repr=False)
    """The secret, which the server does not keep."""
