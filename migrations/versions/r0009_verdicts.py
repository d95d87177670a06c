"""Adds verdicts, per-layer statistics, and what is needed to replay a step on request."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for table in ("jobs", "checkpoints"):
        op.add_column(table, sa.Column("verdict", sa.JSON()))
    op.add_column("jobs", sa.Column("conditions", sa.JSON(), nullable=False, server_default="[]"))
    own_columns: dict[str, list[sa.Column[object]]] = {
        "layer_samples": [sa.Column("body", sa.LargeBinary(), nullable=False)],
        "replays": [
            sa.Column("tries", sa.BigInteger(), nullable=False),
            sa.Column("due_at", sa.Double()),
            sa.Column("claim_key", sa.Text()),
            sa.Column("checkpoint", sa.Text()),
            sa.Column("diagnosis", sa.JSON()),
            sa.Column("failure", sa.Text()),
        ],
    }
    for table, columns in own_columns.items():
        op.create_table(
            table,
            sa.Column("job", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
            sa.Column("step", sa.BigInteger(), nullable=False),
            *columns,
            sa.PrimaryKeyConstraint("job", "step", name=f"{table}_pk"),
            sa.ForeignKeyConstraint(
                ["job"], ["jobs.number"], name=f"{table}_job_fk", ondelete="CASCADE"
            ),
        )
    op.create_index("replays_due", "replays", ["due_at"])
