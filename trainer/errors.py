"""The errors for which the trainer gives up an attempt. Their messages are meant for people."""

from collections.abc import Iterator

from gradrail.errors import GradrailError


class InputError(GradrailError):
    """The job's data or networks cannot be used. The job fails with this text and no traceback."""


class DataOutage(GradrailError):
    """The store that holds the job's data does not answer, so the job is tried again later.

    It is not an `OSError`, because the file readers treat those as a sign of a damaged file.
    """


class HostLost(Exception):
    """The connection to another host of the gang has ended."""


class DeviceError(GradrailError):
    """This worker's devices cannot be set up, so the job goes back to the queue."""


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yields the error, the one that caused it, and so on."""
    found: BaseException | None = error
    seen = set()
    while found and id(found) not in seen:
        seen.add(id(found))
        yield found
        found = found.__cause__ or found.__context__
