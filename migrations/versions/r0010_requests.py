"""Adds requests for samples and predictions, and the settings that set a job apart."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "requests",
        sa.Column("id", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("job_id", "checkpoint", "token")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("lane", "format")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("order", "headers")),
        sa.Column("input", sa.JSON()),
        sa.Column("dataset", sa.Text()),
        sa.Column("inline_input", sa.LargeBinary()),
        sa.Column("tries", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.Double()),
        *(sa.Column(name, sa.Text()) for name in ("worker_id", "claim_key")),
        sa.Column("result_bytes", sa.BigInteger()),
        sa.Column("inline_result", sa.LargeBinary()),
        sa.Column("failure", sa.Text()),
        sa.Column("is_refused", sa.Boolean(), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("created_at", "expires_at")),
        sa.PrimaryKeyConstraint("id", name="requests_pk"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="requests_job_id_fk", ondelete="CASCADE"
        ),
    )
    op.create_index("requests_due", "requests", ["due_at"])
    op.create_index("requests_by_job", "requests", ["job_id"])
    op.add_column("jobs", sa.Column("overrides", sa.JSON(), nullable=False, server_default="{}"))
    _fill_in_sweeps()


def _fill_in_sweeps() -> None:
    """A sweep's values are those in which its jobs' submitted specs differ."""
    documents = (sa.column(name, sa.JSON()) for name in ("submitted_spec", "overrides"))
    jobs = sa.table("jobs", sa.column("id"), sa.column("group"), *documents)
    groups = defaultdict[str, dict[str, dict[str, Any]]](dict)
    for job in op.get_bind().execute(sa.select(jobs).where(jobs.c.group.is_not(None))):
        groups[job.group][job.id] = dict(_leaves(job.submitted_spec))
    for specs in groups.values():
        for job_id, own in specs.items():
            found = {k: v for k, v in own.items() if any(it.get(k) != v for it in specs.values())}
            op.get_bind().execute(jobs.update().filter_by(id=job_id).values(overrides=found))


def _leaves(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
