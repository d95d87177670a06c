"""Adds the pretrained model that a job reads, and those to which a worker is limited."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    models = sa.Column("models", sa.JSON(none_as_null=True), nullable=False, server_default="[]")
    op.add_column("workers", models)
    op.add_column("jobs", sa.Column("pretrained", sa.Text()))
