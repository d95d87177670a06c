"""Alembic revisions of the database schema. The server applies them when it starts."""
