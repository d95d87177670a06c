"""The model process. It reads an order from each line of standard input, and prints its outcome.

Its argument is its temporary folder. When standard input closes, it removes that and ends.
"""

import itertools
import os
import queue
import shutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from gradrail._orders import ORDER, Order, Outcome, PreviewOrder
from gradrail.errors import GradrailError

from ..failures import summary
from ..user_code import mistakes

_NICENESS = 5


def main(folder: Path) -> None:
    # Whatever else is printed, by Python or by a library, must not be taken for an outcome.
    outcomes = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)
    with suppress(OSError):  # if memory runs out, Linux then kills this and not a job's trainer
        Path("/proc/self/oom_score_adj").write_text("1000")
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(lines, folder), daemon=True).start()
    for number in itertools.count(1):
        print(_outcome(ORDER.validate_json(lines.get())).model_dump_json(), file=outcomes)
        if number == 1:  # now that the slow imports are done, a job's trainer comes first
            os.nice(_NICENESS)


def _outcome(order: Order) -> Outcome:
    try:
        _run(order)
    except GradrailError as error:
        return Outcome(refusal=_printable(str(error)))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        if mistake := mistakes.explain(error):
            return Outcome(refusal=_printable(mistake))
        return Outcome(failure=_printable(f"The model could not be run. {summary(error)}"))
    return Outcome()


def _run(order: Order) -> None:
    """The imports are here, so that a preview does not wait for TensorFlow."""
    if isinstance(order, PreviewOrder):
        from .preview import write_preview

        write_preview(order)
    else:
        from .orders import run_order

        run_order(order, keep_loaded=True)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _listen(lines: "queue.SimpleQueue[bytes]", folder: Path) -> None:
    for line in sys.stdin.buffer:
        lines.put(line)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
