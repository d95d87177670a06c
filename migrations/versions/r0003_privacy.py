"""Adds the ledger of private jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("ledger", sa.JSON(none_as_null=True)))
