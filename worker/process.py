"""One trainer process, from before it has a job until nothing is left of it."""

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

from pydantic import BaseModel, TypeAdapter

from gradrail._protocol import MAX_LINE_CHARACTERS, Message, Site

from . import programs
from .devices import Offer

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)


class TrainerProcess:
    """Starts its slow imports at once. It touches no device until it is sent an assignment."""

    def __init__(self, offer: Offer, site: Site) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gradrail-"))
        self._killing = threading.Lock()
        reading, writing = os.pipe()
        self._messages = os.fdopen(reading, "rb")
        arguments = [str(writing), str(self.folder), offer.at(site).model_dump_json()]
        caching = programs.variables(self.folder) if offer.kind == "cpu" else {}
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
        finally:
            os.close(writing)
        assert self._process.stdin
        assert self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: BaseModel) -> None:
        with suppress(BrokenPipeError):  # its death is noticed where its messages are read
            print(message.model_dump_json(), file=self._stdin, flush=True)

    def messages(self) -> Iterator[Message]:
        for line in self._messages:
            if line.endswith(b"\n"):  # else it died in the middle of writing this one
                yield _MESSAGE.validate_json(line)

    def printed_lines(self) -> Iterator[str]:
        while line := self._stdout.readline(MAX_LINE_CHARACTERS):
            yield line.removesuffix("\n")

    def kill(self) -> str:
        """Ends the process and any that it started, and says how it ended."""
        with self._killing:
            if self._process.returncode is None:  # once it is reaped, its id may be another's
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            status = self._process.wait()
        if status >= 0:
            return f"The trainer process exited with status {status}."
        hint = " (as happens when memory runs out)" if -status == signal.SIGKILL else ""
        return (
            f"The trainer process was ended by signal {-status}, {signal.strsignal(-status)}{hint}."
        )

    def close(self) -> None:
        self.kill()
        for pipe in (self._stdin, self._stdout, self._messages):
            with suppress(BrokenPipeError):
                pipe.close()
        shutil.rmtree(self.folder, ignore_errors=True)
