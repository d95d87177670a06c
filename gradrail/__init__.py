"""Gradrail, a self-hosted training service.

The public Python API is what this module exports, with `gradrail.resources`, `gradrail.events`
and `gradrail.errors`. Everything else is internal and may change.
"""

from importlib.metadata import version

from ._embedded import local
from .client import Client
from .errors import ApiError, GradrailError, SpecError, UnreachableError
from .events import Event
from .resources import Alert, Checkpoint, Dataset, Diagnosis, Group, Job, Verdict, Worker

__version__ = version("gradrail")
__all__ = [
    "Alert",
    "ApiError",
    "Checkpoint",
    "Client",
    "Dataset",
    "Diagnosis",
    "Event",
    "GradrailError",
    "Group",
    "Job",
    "SpecError",
    "UnreachableError",
    "Verdict",
    "Worker",
    "__version__",
    "local",
]
