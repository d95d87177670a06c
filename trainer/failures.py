"""Classifies the exception that ended an attempt, to decide whose fault it was."""

import errno
import math
import re
import sys
from pathlib import Path

from gradrail._files import is_disk_full
from gradrail._protocol import Ended

from .errors import DataOutage, DeviceError, HostLost, InputError, causes
from .user_code import mistakes

_MAX_CHARACTERS = 2000
_MACHINE_ERRNOS = (errno.EIO, errno.EROFS, errno.ESTALE, errno.ENODEV)
_EXHAUSTED_ERRNOS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN)
# An engine raises these when it loses another host, such as a gang member or a preempted slice.
_LOST_CONNECTION = ("AbortedError", "CancelledError", "DeadlineExceededError", "UnavailableError")
# It raises these for a fault in a driver or a device, which a job's own program can also cause.
_DEVICE_FAULT = ("InternalError", "UnknownError", "FailedPreconditionError", "DataLossError")
# Matches the failed allocation's size in errors from XLA, the GPU allocator, NumPy and the TPU
# compiler.
_SIZE = re.compile(r"(?:allocat(?:e|ing)|Used|HLO temporaries \() ?([\d.]+) ?(bytes|B|[KMGTPE])")
_TENSOR = re.compile(r"tensor with shape\[([\d,]+)\] and type (\w+)")
# JAX has one exception for all of these. Its text begins with the same status, as `UNAVAILABLE`.
_JAX_STATUS = re.compile(r"([A-Z_]+):")
# How the CPUs' and the GPUs' collectives report a lost host, under other statuses.
_LOST_PEER = re.compile(r"Gloo .*failed|NCCL operation .*(remote process|network error)")
_NOT_DETERMINISTIC = re.compile(r".*[Dd]eterminis.*")
_ELEMENT_BYTES = {"bool": 1, "uint8": 1, "bfloat16": 2, "half": 2, "double": 8, "int64": 8}


def ending_for(error: BaseException, folder: Path, *, in_gang: bool = False) -> Ended:
    """Returns the `Ended` message that reports this exception.

    The worker tests its machine after any error, and may still blame the machine instead. `folder`
    is the trainer's own, and the only place in which it writes.
    """
    if isinstance(error, InputError):
        return Ended(outcome="refused", message=_text(error))
    if isinstance(error, DataOutage):
        return Ended(outcome="data_unavailable", message=_text(error))
    chain = list(causes(error))
    if any(map(is_disk_full, chain)):
        message = f"Its temporary folder {folder.parent} has no room for the job's files."
        return Ended(outcome="unwell", message=message)
    if any(isinstance(e, OSError) and e.errno in _MACHINE_ERRNOS for e in chain):
        return Ended(outcome="unwell", message=f"A disk has failed ({summary(error)}).")
    is_exhausted = any(isinstance(e, OSError) and e.errno in _EXHAUSTED_ERRNOS for e in chain)
    if is_exhausted or "can't start new thread" in str(error):
        message = f"It has reached a limit of its system ({summary(error)})."
        return Ended(outcome="unwell", message=message)
    if isinstance(error, MemoryError) or _has_status(error, "ResourceExhaustedError"):
        return Ended(outcome="out_of_memory", needed_bytes=_needed_bytes(str(error)))
    if _has_status(error, "UnimplementedError") and (
        why := _NOT_DETERMINISTIC.search(_without_stack(error))
    ):
        remedy = "Use other layers in the network, or leave `deterministic` out."
        return Ended(outcome="refused", message=f"deterministic: {why[0][:300].strip()} {remedy}")
    if in_gang and any(map(_is_a_lost_host, chain)):
        return Ended(outcome="interrupted", message="The connection to another host was lost.")
    if isinstance(error, DeviceError):
        return Ended(outcome="unwell", message=_text(error))
    if _has_status(error, *_LOST_CONNECTION):
        return Ended(outcome="unwell", message=f"It lost its devices ({summary(error)}).")
    if mistake := mistakes.explain(error):
        return Ended(outcome="error", message=mistake)
    if _has_status(error, *_DEVICE_FAULT):
        engine = "JAX" if _jax_status(error) else "TensorFlow"
        return Ended(outcome="crashed", message=f"{engine} failed ({summary(error)}).")
    return Ended(outcome="error", message=f"{type(error).__name__}: {_text(error)}")


def summary(error: BaseException) -> str:
    """Returns the error's type and message on one short line."""
    line = " ".join(_without_stack(error).split())[:300].rstrip(".")
    return f"{type(error).__name__}: {line}".encode(errors="replace").decode()


def _without_stack(error: BaseException) -> str:
    """Returns the error's text without the stack trace that TensorFlow puts before it."""
    text = str(getattr(error, "message", None) or error)
    stack = r"(?m)^(Graph execution error:|Detected at node .*|<stack traces .*|\s+(File \"|\[).*)$"
    return re.sub(stack, "", text)


def _text(error: BaseException) -> str:
    return str(error).strip()[:_MAX_CHARACTERS].encode(errors="replace").decode()


def _is_a_lost_host(error: BaseException) -> bool:
    is_collective = _jax_status(error) and _LOST_PEER.search(str(error))
    return bool(
        isinstance(error, HostLost) or is_collective or _has_status(error, *_LOST_CONNECTION)
    )


def _has_status(error: BaseException, *names: str) -> bool:
    """True if the error is one of these TensorFlow errors, or JAX's for the same status.

    It imports neither, because that import may be what failed.
    """
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    is_tensorflows = errors and isinstance(error, tuple(getattr(errors, name) for name in names))
    return bool(is_tensorflows) or _jax_status(error) in names


def _jax_status(error: BaseException) -> str | None:
    """Returns the status by TensorFlow's name for it, if the error is that of JAX's runtime.

    JAX's quick path for a call that it has made before raises a `ValueError` instead.
    """
    errors = getattr(sys.modules.get("jax"), "errors", None)
    is_jaxs = errors and (isinstance(error, errors.JaxRuntimeError) or type(error) is ValueError)
    status = _JAX_STATUS.match(str(error)) if is_jaxs else None
    return status and f"{status[1].title().replace('_', '')}Error"


def _needed_bytes(text: str) -> int | None:
    if size := _SIZE.search(text):
        return int(float(size[1]) * 1024 ** "BKMGTPE".index(size[2][0].upper()))
    if tensor := _TENSOR.search(text):
        return math.prod(map(int, tensor[1].split(","))) * _ELEMENT_BYTES.get(tensor[2], 4)
    return None
