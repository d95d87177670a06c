"""How the trainer turns a job down."""

from gradrail.errors import GradrailError


class InputError(GradrailError):
    """The job's data or networks cannot be used. It fails with this text, and no traceback."""
