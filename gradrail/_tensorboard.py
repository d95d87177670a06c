"""Mirrors a job's metrics and samples into TensorBoard event files, without superseded steps."""

import io
import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ._connection import PAGE_SIZE
from ._files import make_folder
from ._http import is_transient
from .client import Client
from .errors import ApiError, GradrailError, UnreachableError
from .resources import Checkpoint, Job, Step

_ENDING = ".gradrail"
_POLL_SECONDS = 1.0


class Mirror:
    def __init__(self, client: Client, job: Job, root: Path) -> None:
        self._client, self._job = client, job
        label = re.sub(r"[^\w-]+", "-", job.name or "")[:50].strip("-")
        self.folder = root / "-".join(filter(None, [label, job.id]))
        make_folder(self.folder)
        for earlier in self.folder.glob(f"events.out.tfevents.*{_ENDING}"):
            earlier.unlink()
        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}{_ENDING}"
        self._writer = RecordWriter((self.folder / name).open("wb"))
        self._cursor: str | None = None
        self._step = self._layers_step = 0
        self._samples: dict[str, tuple[int, Any]] = {}  # keyed by checkpoint id
        self._write(file_version="brain.Event:2")
        self._start_over()

    def catch_up(self) -> bool:
        """Writes the new steps and samples. Returns True if the job had ended, so none follow."""
        finished = self._client.show(self._job).finished
        checkpoints = self._client.checkpoints(self._job)
        while True:
            page = self._client.poll(self._job, after=self._cursor)
            self._cursor = page.next
            if page.rewind_to is not None:
                self._samples = {k: v for k, v in self._samples.items() if v[0] <= page.rewind_to}
                self._start_over()
                checkpoints = self._client.checkpoints(self._job)
                continue
            for step in page.items:
                self._write_step(step)
            if len(page.items) < PAGE_SIZE:  # waiting for an empty page could take for ever
                break
        self._write_layers()
        for checkpoint in checkpoints:
            if checkpoint.id not in self._samples and checkpoint.step <= self._step:
                self._write_samples(checkpoint)
        self._writer.flush()
        return finished

    def close(self) -> None:
        self._writer.close()

    def _start_over(self) -> None:
        """Marks a restart, and arranges for the history to be written again from its start.

        One of TensorBoard's readers discards old steps at this mark, and the other when a tag's
        steps run backwards. Rewriting the history satisfies both.
        """
        self._write(step=0, session_log=SessionLog(status=SessionLog.START))
        self._cursor, self._step, self._layers_step = None, 0, 0
        for step, value in self._samples.values():
            self._write(step=step, summary=Summary(value=[value]))

    def _write_step(self, step: Step) -> None:
        self._step = int(step.pop("step"))
        values = [Summary.Value(tag=name, simple_value=value) for name, value in step.items()]
        self._write(step=self._step, summary=Summary(value=values))

    def _write_layers(self) -> None:
        for sample in self._client.layers(self._job, after_step=self._layers_step):
            if sample.step <= self._step:
                values = [
                    Summary.Value(tag=f"layer_{statistic}/{layer}", simple_value=value)
                    for layer, stats in sample.layers.items()
                    for statistic, value in stats
                ]
                self._write(step=sample.step, summary=Summary(value=values))
                self._layers_step = sample.step

    def _write_samples(self, checkpoint: Checkpoint) -> None:
        if "samples.png" not in checkpoint.files:
            return
        with TemporaryDirectory() as folder:
            try:
                [path] = self._client.download(
                    self._job, folder, step=checkpoint.step, names=["samples.png"]
                )
            except GradrailError as error:
                if isinstance(error, ApiError | UnreachableError) and is_transient(error):
                    raise
                return  # the checkpoint has just been deleted or replaced
            content = path.read_bytes()
        width, height = Image.open(io.BytesIO(content)).size
        image = Summary.Image(width=width, height=height, encoded_image_string=content)
        self._samples[checkpoint.id] = checkpoint.step, Summary.Value(tag="samples", image=image)
        self._write(step=checkpoint.step, summary=Summary(value=[self._samples[checkpoint.id][1]]))

    def _write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())


def follow(mirrors: Sequence[Mirror], once: bool) -> None:
    """Updates the mirrors until their jobs end, or just `once`.

    It keeps going through a server restart, and Ctrl-C leaves the files complete.
    """
    pending = list(mirrors)
    try:
        with suppress(KeyboardInterrupt):
            while True:
                try:
                    pending = [mirror for mirror in pending if not mirror.catch_up()]
                except (ApiError, UnreachableError) as error:
                    if once or not is_transient(error):
                        raise
                if once or not pending:
                    return
                time.sleep(_POLL_SECONDS)
    finally:
        for mirror in mirrors:
            mirror.close()
