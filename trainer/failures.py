"""Classifies the exception that ended an attempt, to decide whose fault it was."""

import errno
import math
import re
import sys
from pathlib import Path

from gradrail._files import is_disk_full
from gradrail._protocol import Ended

from .errors import DataOutage, DeviceError, InputError, causes
from .user_code import mistakes

_MAX_CHARACTERS = 2000
_MACHINE_ERRNOS = (errno.EIO, errno.EROFS, errno.ESTALE, errno.ENODEV)
_EXHAUSTED_ERRNOS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN)
# TensorFlow raises these when it loses another host, such as a gang member or a preempted slice.
_LOST_CONNECTION = ("AbortedError", "CancelledError", "DeadlineExceededError", "UnavailableError")
# It raises these for a fault in a driver or a device, which a job's own program can also cause.
_DEVICE_FAULT = ("InternalError", "UnknownError", "FailedPreconditionError", "DataLossError")
# Matches the failed allocation's size in errors from XLA, the GPU allocator, NumPy and the TPU
# compiler.
_SIZE = re.compile(r"(?:allocat(?:e|ing)|Used|HLO temporaries \() ?([\d.]+) ?(bytes|B|[KMGTPE])")
_TENSOR = re.compile(r"tensor with shape\[([\d,]+)\] and type (\w+)")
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
    if isinstance(error, MemoryError) or _is_tensorflows(error, "ResourceExhaustedError"):
        return Ended(outcome="out_of_memory", needed_bytes=_needed_bytes(str(error)))
    if _is_tensorflows(error, "UnimplementedError") and (
        why := _NOT_DETERMINISTIC.search(_without_stack(error))
    ):
        remedy = "Use other layers in the network, or leave `deterministic` out."
        return Ended(outcome="refused", message=f"deterministic: {why[0][:300].strip()} {remedy}")
    if in_gang and any(_is_tensorflows(e, *_LOST_CONNECTION) for e in chain):
        return Ended(outcome="interrupted", message="The connection to another host was lost.")
    if isinstance(error, DeviceError):
        return Ended(outcome="unwell", message=_text(error))
    if _is_tensorflows(error, *_LOST_CONNECTION):
        return Ended(outcome="unwell", message=f"It lost its devices ({summary(error)}).")
    if mistake := mistakes.explain(error):
        return Ended(outcome="error", message=mistake)
    if _is_tensorflows(error, *_DEVICE_FAULT):
        return Ended(outcome="crashed", message=f"TensorFlow failed ({summary(error)}).")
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


def _is_tensorflows(error: BaseException, *names: str) -> bool:
    """True if the error is one of these TensorFlow errors.

    It does not import TensorFlow, because that import may be what failed.
    """
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return bool(errors) and isinstance(error, tuple(getattr(errors, name) for name in names))


def _needed_bytes(text: str) -> int | None:
    if size := _SIZE.search(text):
        return int(float(size[1]) * 1024 ** "BKMGTPE".index(size[2][0].upper()))
    if tensor := _TENSOR.search(text):
        return math.prod(map(int, tensor[1].split(","))) * _ELEMENT_BYTES.get(tensor[2], 4)
    return None
