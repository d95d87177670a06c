"""`gradrail.local()`: a server and a worker that live as long as their client."""

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal

from ._environment import ENGINES, require_trainer
from .client import Client, PathLike
from .errors import GradrailError

# A running job saves its step first, and a large model takes a while to save.
_STOP_SECONDS = 120


class LocalClient(Client):
    """A client that ends its own server and worker when it is closed, or when Python exits."""

    _has_own_worker = True

    def __init__(self, url: str, token: str, process: "subprocess.Popen[bytes]") -> None:
        super().__init__(url, token)
        self._stop = weakref.finalize(self, _stop, process)

    def close(self) -> None:
        super().close()
        self._stop()


def local(
    home: PathLike | None = None,
    *,
    accelerator: Literal["auto", "cpu", "gpu", "tpu"] = "auto",
    engine: Literal["tensorflow", "jax"] | None = None,
    port: int = 0,
    plugins: Iterable[PathLike] = (),
    allow_uri: Iterable[str] = (),
) -> Client:
    """Starts a server and a worker on this machine, and returns a client of them.

    They run until the end of its `with` block, or until `close()`. The dashboard is at its `url`.
    Jobs are kept in `home`, by default `GRADRAIL_HOME` or `.gradrail`, and an unfinished one goes
    on the next time. The worker runs the code that jobs bring.
    """
    if engine not in (None, *ENGINES):
        raise GradrailError(f"The engine {engine!r} is not tensorflow or jax.")
    require_trainer("Training", engine)
    if accelerator not in ("auto", "cpu", "gpu", "tpu"):
        raise GradrailError(f"The accelerator {accelerator!r} is not auto, cpu, gpu or tpu.")
    options = {
        "home": str(Path(home or os.environ.get("GRADRAIL_HOME") or ".gradrail").expanduser()),
        "accelerator": accelerator,
        "engine": engine,
        "port": port,
        "plugins": [*map(str, plugins)],
        "allow_uri": [*allow_uri],
    }
    # In a process of their own they are neither slowed by a busy cell nor hit by its interrupt.
    with TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gradrail._cli.embedded", json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        try:
            return LocalClient(*_address(process, log), process)
        except BaseException:
            _stop(process)
            raise


def _address(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> tuple[str, str]:
    assert process.stdout
    started = json.loads(process.stdout.readline() or "{}")
    if "url" not in started:
        log.seek(0)
        cause = started.get("error") or log.read()[-2000:].decode(errors="replace")
        raise GradrailError(f"The local server and worker could not start. {cause}")
    return started["url"], started["token"]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(b"stop\n", _STOP_SECONDS)
    process.kill()
    process.wait()
