"""Adds searches with their trials, and the job that another extends."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("extends", sa.Text()))
    op.add_column("jobs", sa.Column("trial", sa.BigInteger()))
    op.create_table(
        "searches",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("id", "state")),
        *(
            sa.Column(it, sa.JSON(), nullable=False)
            for it in ("submitted_spec", "trial_spec", "plan")
        ),
        *(sa.Column(name, sa.Text()) for name in ("submitted_by", "reason")),
        sa.PrimaryKeyConstraint("id", name="searches_pk"),
    )
    op.create_index("searches_by_state", "searches", ["state"])
    op.create_table(
        "trials",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("search", "outcome")),
        sa.Column("number", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("settings", "curve")),
        sa.Column("value", sa.Double()),
        sa.Column("step", sa.BigInteger()),
        sa.Column("reason", sa.Text()),
        sa.Column("device_seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("search", "number", name="trials_pk"),
        sa.ForeignKeyConstraint(
            ["search"], ["searches.id"], name="trials_search_fk", ondelete="CASCADE"
        ),
    )
