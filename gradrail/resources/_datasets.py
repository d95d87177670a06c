"""Uploads, and how a job would read them."""

from datetime import datetime

from pydantic import Field

from ._base import Resource


class Dataset(Resource):
    """An uploaded file."""

    id: str
    """The SHA-256 of its content. Name it in a spec as `data: {dataset: ID}`."""
    filename: str
    """The name that it was last uploaded under."""
    size: int
    kind: str
    """What it holds: `images`, `table`, `points` or `text`."""
    created_at: datetime


class ColumnPreview(Resource):
    """One column of a table."""

    name: str
    cells: list[str]
    """Its first few, as they are written."""
    type: str | None = None
    """As `data.columns` would give it; null if the table has `problems`."""
    why: str = ""


class DataPreview(Resource):
    """How a job would read its data."""

    kind: str
    problems: str | None = None
    """Why the job would fail, and what to do about it."""
    warnings: list[str] = Field(default=[])
    examples: int | None = None
    """How many rows, images, points or sequences there are."""
    classes: list[str] = Field(default=[])
    columns: list[ColumnPreview] = Field(default=[])
    rules: list[str] = Field(default=[])
    """Those that synthetic rows would keep."""
    shape: list[int] | None = None
    """Of one image or point."""
    picture: str | None = None
    """Some images or points, as a PNG file in base64."""
    text: str | None = None
    """A sequence from the start of a text."""
