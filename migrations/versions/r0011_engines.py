"""Adds the engine that a worker offers, and the one that a job needs or began on."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column(
        "workers", sa.Column("engine", sa.Text(), nullable=False, server_default="tensorflow")
    )
    op.add_column("jobs", sa.Column("engine", sa.Text()))
    # Every job so far was submitted for TensorFlow, whether or not it has begun.
    op.execute("UPDATE jobs SET engine = 'tensorflow'")
    op.drop_index("jobs_queue", "jobs")
    by_priority: sa.ColumnClause[int] = sa.literal_column("priority DESC")
    op.create_index("jobs_queue", "jobs", ["state", "accelerator", "engine", by_priority, "number"])
