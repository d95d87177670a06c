"""The trainer process, which a worker starts before it has a job for it.

Its arguments are a file descriptor, its folder and its `WorkerConfig`. Standard input carries an
`Assignment` and then `Commands`, one JSON line each. The trainer writes an empty line to the
descriptor when the job begins, and then its messages. Whatever it prints goes to the job's log.
"""

import gc
import os
import queue
import shutil
import signal
import sys
import threading
from importlib import import_module
from pathlib import Path

from gradrail._protocol import Assignment, Commands, Ended, WorkerConfig

from .engines import load_backend
from .errors import InputError
from .failures import ending_for, summary
from .user_code.mistakes import print_traceback

_SOMETIMES_NEEDED = ("sklearn.datasets", "gradrail._accounting")


def main(descriptor: int, folder: Path, worker_config: WorkerConfig) -> None:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(lines, folder), daemon=True).start()

    terminated = threading.Event()

    def commands() -> Commands:
        wanted = Commands(stop="save" if terminated.is_set() else None)
        while not lines.empty():
            newer = Commands.model_validate_json(lines.get())
            wanted = Commands(
                tunings=wanted.tunings + newer.tunings, stop=wanted.stop or newer.stop
            )
        return wanted

    with os.fdopen(descriptor, "w", buffering=1, encoding="utf-8") as pipe:
        job = None
        try:
            job = _start(lines, worker_config)
            from .loop.train import train

            # A service manager sends SIGTERM to this process too, which must then save and stop.
            signal.signal(signal.SIGTERM, lambda *_: terminated.set())
            print(file=pipe)
            if not (job.rank or job.replay):
                print(_introduction(job))
            for message in train(job, folder, commands, worker_config=worker_config):
                print(message.model_dump_json(), file=pipe)
        except (Exception, SystemExit) as error:
            if not isinstance(error, InputError):
                print_traceback(error)
            if job:
                ending = ending_for(error, folder, in_gang=bool(job.gang))
            else:
                cause = f"Its trainer could not start ({summary(error)})."
                ending = Ended(outcome="unwell", message=cause)
            print(ending.model_dump_json(), file=pipe)
    threading.Event().wait()  # the worker still needs the folder, and will end this process


def _start(lines: "queue.SimpleQueue[bytes]", worker_config: WorkerConfig) -> Assignment:
    """Does the slow imports while it waits for a job, and returns the job."""
    # Imported objects are never garbage, so the garbage collector is kept from scanning them.
    gc.disable()
    if not worker_config.import_takes_device:
        _import_trainer()
    for module in _SOMETIMES_NEEDED:
        if lines.empty():
            import_module(module)
    assignment = Assignment.model_validate_json(lines.get())
    for name, value in worker_config.gang_variables.items() if assignment.gang else ():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    _import_trainer()
    gc.freeze()
    gc.enable()
    return assignment


def _import_trainer() -> None:
    import_module(".loop.train", __package__)
    load_backend()


def _introduction(job: Assignment) -> str:
    hosts = f" on {len(job.gang.addresses)} hosts" if job.gang else ""
    step = job.start.step if job.start else 0
    return f"Attempt {job.attempt}: {job.replicas} x {job.accelerator}{hosts}, from step {step}."


def _listen(lines: "queue.SimpleQueue[bytes]", folder: Path) -> None:
    """Queues the lines of standard input, which closes if the worker dies.

    It then deletes the trainer's folder and kills its process group.
    """
    for line in sys.stdin.buffer:
        lines.put(line)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), WorkerConfig.model_validate_json(sys.argv[3]))
