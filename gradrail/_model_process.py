"""Runs models in a process of their own, so that the caller never loads an engine."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ._environment import NO_GPUS, trainer_environment
from ._orders import Order, Outcome
from ._spec.job import EngineName


class ModelProcess:
    """Takes one order at a time, and keeps the models of the latest ones loaded."""

    def __init__(
        self, variables: Mapping[str, str] | None = None, engine: EngineName | None = None
    ) -> None:
        self._home = TemporaryDirectory(prefix="gradrail-model-", ignore_cleanup_errors=True)
        self.folder = Path(self._home.name)
        """A temporary folder that goes with the process, even if its parent is killed."""
        self._log = self.folder / "log"
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gradrail.trainer.results", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
                # An engine would reserve all the memory of every GPU, even beside a job.
                env=trainer_environment(self.folder, {**NO_GPUS, **(variables or {})}, engine),
            )

    @property
    def is_usable(self) -> bool:
        # A temporary-file cleaner may have removed the folder.
        return self._process.poll() is None and self._log.exists()

    def run(self, order: Order) -> Outcome:
        assert self._process.stdin
        assert self._process.stdout
        os.truncate(self._log, 0)
        with suppress(BrokenPipeError):
            self._process.stdin.write(order.model_dump_json().encode() + b"\n")
            self._process.stdin.flush()
        if (line := self._process.stdout.readline()).endswith(b"\n"):
            return Outcome.model_validate_json(line)
        if self._process.wait() == -signal.SIGKILL:
            return Outcome(failure="The model's process was killed, probably for lack of memory.")
        log = self._log.read_text(errors="replace")[-2000:]
        return Outcome(failure=f"The model could not be run:\n{log}")

    def kill(self) -> None:
        """Ends the process and its children. Any thread may call it, to interrupt `run`."""
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._process:  # this closes its pipes, and waits for it
            pass
        self._home.cleanup()
