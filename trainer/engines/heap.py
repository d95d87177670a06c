"""Gives back the memory that compiling leaves free, which glibc would keep for the process."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A program that compiles sooner than this leaves too little to matter in its first run.
_LONG_COMPILATION_SECONDS, _SECONDS_APART = 10.0, 0.3


def trim() -> None:
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


@contextmanager
def trimming() -> Iterator[None]:
    """For one call that compiles and then runs, so that the run's memory is not added on top."""

    def keep_trimming() -> None:
        done.wait(_LONG_COMPILATION_SECONDS)
        while not done.wait(_SECONDS_APART):
            trim()

    done = threading.Event()
    threading.Thread(target=keep_trimming, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    trim()
