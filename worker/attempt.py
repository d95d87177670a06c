"""Runs one attempt, relaying messages between the trainer and the server."""

import itertools
import queue
import shutil
import threading
import time
from collections.abc import Callable

from gradrail._protocol import (
    Assignment,
    Block,
    Commands,
    Ended,
    Report,
    Saved,
)
from gradrail._shutdown import Shutdown
from gradrail._spec.job import hang_seconds
from gradrail.errors import ApiError, GradrailError

from . import memory
from .cache import Cache
from .health import SUSPECT, Health
from .inputs import fetch_inputs
from .link import GaveUp, Link
from .outbox import Outbox
from .process import TrainerProcess
from .watchdog import Watchdog

_HEARTBEAT_SECONDS = 0.25
# This many checkpoints may wait on disk for their upload. Beyond that, the trainer waits.
_MAX_WAITING_CHECKPOINTS = 16
# When one host of a gang fails the others do too. They wait before reporting, so that the server
# hears first from the host that failed. That host tests its machine first, which takes longer on a
# GPU.
_PEER_WAIT_SECONDS, _GPU_PEER_WAIT_SECONDS = 1.0, 30.0
# JAX logs this and aborts if the chief's process dies, at times before the trainer can say so.
_JAX_LOST_PEER = "the JAX distributed service detected fatal errors"


class Attempt:
    """One attempt of a job on this worker.

    The calling thread sends reports. Other threads read from the trainer and upload checkpoints, so
    that heartbeats never wait.
    """

    def __init__(
        self,
        link: Link,
        job: Assignment,
        trainer: TrainerProcess,
        shutdown: Shutdown,
        cache: Cache,
        health: Health,
    ) -> None:
        self._link, self._job, self._trainer, self._shutdown = link, job, trainer, shutdown
        self._cache, self._health, self._outbox = cache, health, Outbox()
        self._uploads: queue.Queue[Saved | Ended] = queue.Queue(_MAX_WAITING_CHECKPOINTS)
        self._assigned, self._over = threading.Event(), threading.Event()
        self._trained, self._is_cut_short = threading.Event(), False
        self._sent = Commands()
        self._stop_deadline: float | None = None
        self._hang_seconds = hang_seconds(job.spec["guard"]["stall_seconds"])
        idle_limit = None if job.rank else self._hang_seconds
        self._watchdog = Watchdog(trainer, idle_limit, in_gang=bool(job.gang))
        # This is False while the trainer has no job yet, or is blocked until the server takes its
        # output. Such a wait is not a hang.
        self._is_listening = False
        self._verdict: Ended | None = None
        """The ending to report if this worker has killed the trainer as hung."""
        self._has_lost_peer = False

    def run(self, on_first_step: Callable[[], None]) -> str:
        """Runs the attempt until its trainer is gone, and returns how it ended, in words."""
        threads = [
            threading.Thread(target=work, daemon=True)
            for work in (self._read_log, self._read_messages, self._upload)
        ]
        for thread in threads:
            thread.start()
        try:
            return self._report(threads[0], on_first_step)
        except ApiError as error:
            return f"the server refused its report. {error}"
        except GaveUp:
            return "abandoned, with the server away"
        finally:
            self._over.set()
            self._is_cut_short = True
            self._outbox.put(Ended(outcome="stopped"))  # unblocks a thread waiting on a full outbox
            self._trainer.kill()
            for thread in threads[:2]:
                thread.join(timeout=5)
            self._trainer.close()

    def _report(self, log_reader: threading.Thread, on_first_step: Callable[[], None]) -> str:
        stepped = False
        for number in itertools.count(1):
            messages = self._outbox.take(_HEARTBEAT_SECONDS)
            ended = messages[-1] if messages and isinstance(messages[-1], Ended) else None
            if ended:  # the server hears of an ending only once the process is gone
                self._is_cut_short = True
                self._trainer.kill()
                log_reader.join(timeout=5)
            lines = self._outbox.take_lines(everything=ended is not None)
            report = Report(number=number, messages=messages, log=lines, rank=self._job.rank)
            report.draining = self._shutdown.asked.is_set()
            try:
                commands = self._link.report(self._job, report, self._shutdown.forced)
            except ApiError as error:
                if error.status not in (413, 422):
                    raise
                # The next attempt may well send the same report, so this one must count as lost.
                ended = Ended(outcome="crashed", message=f"The server refused a report. {error}")
                report = Report(number=number, messages=[ended], rank=self._job.rank)
                self._link.report(self._job, report, self._shutdown.forced)
            if ended:
                break
            self._obey(commands)
            self._end_if_hung()
            if not stepped and any(isinstance(message, Block) for message in messages):
                stepped = True
                on_first_step()
        assert ended
        return f"{ended.outcome}. {ended.message}" if ended.message else ended.outcome

    def _obey(self, commands: Commands) -> None:
        # A job that only evaluates has nothing to save, and its one step may take hours.
        is_asked = commands.stop or self._shutdown.asked.is_set()
        is_at_once = commands.stop == "kill" or (is_asked and self._job.spec["eval"].get("only"))
        if is_at_once or self._shutdown.forced.is_set():
            self._outbox.put(Ended(outcome="stopped", message="Its trainer was ended at once."))
            return
        if self._shutdown.asked.is_set():
            commands = Commands(tunings=commands.tunings, stop="save")
        if commands != self._sent and self._assigned.is_set():
            self._trainer.send(commands)
            self._sent = commands

    def _end_if_hung(self) -> None:
        """Kills the trainer if it has hung. The checkpoints that it has made are still uploaded."""
        if self._trained.is_set() or not self._assigned.is_set() or self._verdict:
            return
        if not self._is_listening:
            self._watchdog.reset()
            self._stop_deadline = None
        elif self._sent.stop:
            self._stop_deadline = self._stop_deadline or time.monotonic() + self._hang_seconds
        self._verdict = self._watchdog.check()
        if self._stop_deadline and time.monotonic() > self._stop_deadline:
            message = "The trainer did not save and stop when asked to, and was killed."
            self._verdict = Ended(outcome="interrupted", message=message)
        if self._verdict:
            death = self._trainer.kill()
            # An unkillable trainer keeps its pipe open, so the reader thread will report no ending.
            if self._trainer.is_alive:
                self._outbox.put(self._health.mark_unwell(death))

    def _read_log(self) -> None:
        for line in self._trainer.printed_lines():
            self._has_lost_peer |= _JAX_LOST_PEER in line
            self._outbox.put_line(line)

    def _read_messages(self) -> None:
        try:
            folder = self._trainer.folder
            lost = fetch_inputs(self._job, folder, self._link, self._cache, self._over)
            ending = lost or self._relay()
        except Exception as error:
            ending = self._ending_for(error)
        self._trained.set()
        # An attempt that was cut short has its ending already, and this worker killed the trainer.
        if not self._is_cut_short:
            ending = self._assign_blame(ending)
        if ending.outcome == "stopped" and self._shutdown.asked.is_set():
            ending.message = "Its worker was shut down."
        self._uploads.put(ending)

    def _assign_blame(self, ending: Ended) -> Ended:
        """Returns the ending with the blame placed on the job or on this machine.

        In a gang it may wait first, so that the host that really failed reports before this one.
        """
        on_cpu = self._job.accelerator == "cpu"
        if ending.outcome == "out_of_memory" or (ending.outcome in SUSPECT and not on_cpu):
            self._trainer.kill()  # so that its devices and memory are free to be tested
        if ending.outcome == "out_of_memory":
            ending = memory.refused(self._job, ending.needed_bytes, self._health.offer.memory_bytes)
        ending = self._health.attribute(ending)
        if self._job.gang and ending.outcome == "crashed":
            self._over.wait(_PEER_WAIT_SECONDS)
            if self._has_lost_peer:
                ending = Ended(outcome="interrupted", message="It lost its gang's other hosts.")
        if self._job.gang and ending.outcome == "interrupted" and not self._verdict:
            if self._job.rank:  # the chief may have an error to report, after its checkpoints
                return Ended(outcome="dismissed", message=ending.message)
            self._over.wait(2 * _PEER_WAIT_SECONDS if on_cpu else _GPU_PEER_WAIT_SECONDS)
        return ending

    def _relay(self) -> Ended:
        self._trainer.send(self._job)
        self._is_listening = True
        self._assigned.set()
        for message in self._trainer.messages():
            if isinstance(message, Ended):
                return message
            self._is_listening = False
            if isinstance(message, Saved):
                self._uploads.put(message)
            else:
                self._outbox.put(message)
            self._watchdog.reset()
            self._is_listening = True
        death = self._trainer.kill()
        if self._verdict and (self._trainer.has_begun or self._verdict.outcome != "hung"):
            return self._verdict
        if not self._trainer.has_begun:
            return Ended(outcome="unwell", message=f"Its trainer could not start. {death}")
        if self._trainer.ran_out_of_memory:
            return memory.killed(self._job, self._trainer.peak_bytes)
        return Ended(outcome="crashed", message=death)

    def _upload(self) -> None:
        """Uploads each checkpoint's files before reporting it, and reports the ending last."""
        while True:
            message = self._uploads.get()
            saved = message.checkpoint if isinstance(message, Ended) else message
            try:
                if saved and not self._over.is_set():
                    folder = self._trainer.folder / str(saved.step)
                    for name, info in saved.files.items():
                        self._link.upload(self._job, saved.step, folder / name, info, self._over)
                    shutil.rmtree(folder)
                self._outbox.put(message)
            except Exception as error:
                if not self._is_cut_short:
                    self._is_cut_short = True
                    self._trainer.kill()
                    self._outbox.put(self._health.attribute(self._ending_for(error)))
            if isinstance(message, Ended):
                return

    def _ending_for(self, error: Exception) -> Ended:
        """Returns the ending for an error in fetching or storing the attempt's files."""
        if isinstance(error, ApiError) and error.status == 413:
            return Ended(outcome="error", message=f"{error} Use a smaller model.")
        if isinstance(error, OSError):
            places = f"{self._trainer.folder.parent} and {self._cache.folder}"
            message = f"It cannot keep the job's files in {places} ({error.strerror})."
            return Ended(outcome="unwell", message=message)
        if isinstance(error, GradrailError):
            return Ended(outcome="interrupted", message=str(error))
        return Ended(outcome="crashed", message=f"The worker failed ({error!r:.500}).")
