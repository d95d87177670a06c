"""Starts, talks to and kills one trainer process."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import BaseModel, TypeAdapter

from gradrail._protocol import MAX_LINE_CHARACTERS, Message, WorkerConfig

from . import compilation_cache, memory
from .devices import Offer

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)
# How long to wait for a killed process to exit. Heartbeats wait too, so this is well within a lease
# of the usual length.
_DYING_SECONDS = 15.0


class Usage(NamedTuple):
    is_stopped: bool
    cpu_seconds: float
    """The CPU time of the process and its children, such as a compiler."""


class TrainerProcess:
    """A trainer process. It starts its slow imports at once, but uses no device until assigned."""

    def __init__(self, offer: Offer, worker_config: WorkerConfig) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gradrail-"))
        self._killing, self._oom_kills = threading.Lock(), memory.count_kills()
        self._dying_seconds = _DYING_SECONDS
        self.has_begun = False
        """True once the trainer has started on its job. No earlier failure is the job's fault."""
        self.peak_bytes = 0
        """The most resident memory that `usage` has seen."""
        reading, writing = os.pipe()
        self._messages = os.fdopen(reading, "rb")
        arguments = [
            str(writing),
            str(self.folder),
            offer.with_devices(worker_config).model_dump_json(),
        ]
        caching = compilation_cache.variables(self.folder, offer)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-Pu", "-m", "gradrail.trainer", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[writing],
                process_group=0,
                env=offer.environment(self.folder) | caching,
                encoding="utf-8",
                errors="replace",
            )
        except OSError:
            self._messages.close()
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        finally:
            os.close(writing)
        assert self._process.stdin
        assert self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def ran_out_of_memory(self) -> bool:
        return self._process.poll() == -signal.SIGKILL and memory.count_kills() > self._oom_kills

    def usage(self) -> Usage | None:
        """Returns the process's status and CPU time, or None if it has ended.

        Updates `peak_bytes`.
        """
        with suppress(psutil.Error):
            if self._process.returncode is None:
                process = psutil.Process(self._process.pid)
                self.peak_bytes = max(self.peak_bytes, process.memory_info().rss)
                times = [each.cpu_times() for each in (process, *process.children(recursive=True))]
                # Fields 2 and 3 are the CPU times of children that have exited.
                seconds = sum(sum(own[:4]) for own in times)
                return Usage(process.status() == psutil.STATUS_STOPPED, seconds)
        return None

    def send(self, message: BaseModel) -> None:
        with suppress(BrokenPipeError):  # its death is noticed where its messages are read
            print(message.model_dump_json(), file=self._stdin, flush=True)

    def messages(self) -> Iterator[Message]:
        for line in self._messages:
            if line == b"\n":
                self.has_begun, self._oom_kills = True, memory.count_kills()
            elif line.endswith(b"\n"):  # a partial line means that it died while writing
                yield _MESSAGE.validate_json(line)

    def printed_lines(self) -> Iterator[str]:
        while line := self._stdout.readline(MAX_LINE_CHARACTERS):
            yield line.removesuffix("\n")

    def kill(self) -> str:
        """Kills the process and its children, and returns a sentence about how it ended."""
        with self._killing:
            if self._process.returncode is None:  # a reaped process's id may have been reused
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            try:
                status = self._process.wait(self._dying_seconds)
            except subprocess.TimeoutExpired:
                self._dying_seconds = 0
                return "Its trainer process cannot be killed: a driver or a mount has hung."
        if status >= 0:
            return f"The trainer process exited with status {status}."
        return f"The trainer process was ended by signal {-status}, {signal.strsignal(-status)}."

    def close(self) -> None:
        self.kill()
        # Closing a pipe blocks while a thread reads it, which is for ever if the process cannot be
        # killed.
        for pipe in () if self.is_alive else (self._stdin, self._stdout, self._messages):
            with suppress(BrokenPipeError):
                pipe.close()
        shutil.rmtree(self.folder, ignore_errors=True)
